"""An Inngest client whose events go to the emulator."""

import functools
import json
import weakref
from collections.abc import Callable
from contextlib import ExitStack

import inngest
from werkzeug import Request, Response

from tests.support.emulator.encoding import decode
from tests.support.emulator.events import Event, new_id
from tests.support.loopback import serve

_clients = weakref.WeakValueDictionary()
_servers = ExitStack()


@Request.application
def _answer(request):
    key, _, _, event_id, _ = request.path.strip("/").split("/")  # KEY/v1/events/ID/runs
    return Response(json.dumps(_clients[key].runs_of(event_id)), mimetype="application/json")


@functools.cache
def _api():
    """One server answers for every emulator of the process, until it exits."""
    return _servers.enter_context(serve(_answer))


class Client(inngest.Inngest):
    def __init__(
        self, app_id: str, deliver: Callable[[list[Event]], list[str]], runs_of: Callable[[str], dict]
    ) -> None:
        _clients[key := new_id()] = self
        url = f"{_api()}/{key}"
        super().__init__(app_id=app_id, is_production=False, api_base_url=url, event_api_base_url=url)
        self.runs_of = runs_of
        self._deliver = deliver

    def send_sync(self, events: inngest.Event | list[inngest.Event], *, skip_middleware: bool = False) -> list[str]:
        batch = events if isinstance(events, list) else [events]
        return self._deliver(decode(json.dumps([event.model_dump(mode="json") for event in batch]).encode()))

    async def send(self, events: inngest.Event | list[inngest.Event], *, skip_middleware: bool = False) -> list[str]:
        return self.send_sync(events)
