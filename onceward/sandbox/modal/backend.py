"""The Modal back end: its options, and deadlines for the calls of its client."""

import asyncio
import os
import re
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, TypeVar

from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.extras import require_extra
from onceward.base.redaction import explain
from onceward.definitions.effects import ToolError
from onceward.sandbox.backend import Backend, Output, SandboxJob, SandboxOutcome

if TYPE_CHECKING:
    import modal


_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = rf"(\*\.)?({_LABEL}\.)+(?!\d+$){_LABEL}"

T = TypeVar("T")
_TICK = 0.025

_OPTIONS = {
    "app": (r"[A-Za-z0-9._-]{1,64}", "onceward-sandboxes"),
    "image": (r"\w[\w.:/@-]*", "python:3.13-slim"),
    "region": (r"[a-z][a-z0-9-]*", "eu"),
}


def split_hosts(hosts: tuple[str, ...]) -> tuple[list[str], list[IPv4Address]]:
    domains = [each for each in hosts if re.fullmatch(_DOMAIN, each)]
    return domains, [_address(each) for each in hosts if each not in domains]


def _address(host: str) -> IPv4Address:
    try:
        return IPv4Address(host)
    except ValueError:
        raise ConfigurationError(
            f"Modal cannot allow the host {host!r}. Give a name like 'api.example.com' or '*.example.com', "
            "or an IPv4 address."
        ) from None


class CallFailedError(OncewardError):
    """A call to Modal failed. Its cause is what the client raised."""


class DeadlineError(CallFailedError):
    """The deadline passed."""


class CancelledCallError(OncewardError):
    """The tool call was cancelled."""


class DeadlineRunner:
    """Modal's client retries some calls without end, so each is made under a deadline, and can be cancelled."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.set_deadline(0)

    def set_deadline(self, seconds: float, unless: threading.Event | None = None) -> None:
        """Set one deadline for all the calls that follow."""
        self._deadline, self._interrupted = time.monotonic() + seconds, unless or threading.Event()

    def __call__(self, call: Awaitable[T]) -> T:
        return self._runner.run(self._await(call))

    def close(self) -> None:
        self._runner.close()

    async def _await(self, call: Awaitable[T]) -> T:
        task = asyncio.ensure_future(call)
        while not task.done():
            if self._interrupted.is_set() or time.monotonic() > self._deadline:
                task.cancel()
                await asyncio.wait([task], timeout=1)
                raise (
                    CancelledCallError if self._interrupted.is_set() else DeadlineError("Modal did not answer in time.")
                )
            await asyncio.wait([task], timeout=_TICK)
        try:
            return task.result()
        except Exception as error:  # Besides its own errors, the client lets those of gRPC and sockets through.
            raise CallFailedError(explain(error)) from error


class Modal(Backend):
    """Runs code in a Modal sandbox. What is not given here comes from ONCEWARD_MODAL_IMAGE, _APP and _REGION.

    Args:
        image: A name in a public registry, or a `modal.Image`. It needs `python`, `sh`, `tar` and coreutils.
            The sandbox's packages are added to it with pip.
        app: The Modal app that the sandboxes belong to. It is created on first use.
        region: Where they run. By default anywhere.
    """

    def __init__(
        self, *, image: "str | modal.Image | None" = None, app: str | None = None, region: str | None = None
    ) -> None:
        require_extra("modal", "modal", "A sandbox on Modal")
        self._given = {"image": image, "app": app, "region": region}
        self._image: modal.Image | None = None
        # Whoever has an Image has imported the client.
        if "modal" in sys.modules and isinstance(image, sys.modules["modal"].Image):
            self._image, self._given["image"] = image, None
        self.check((), ())

    def check(self, hosts: tuple[str, ...], packages: tuple[str, ...]) -> None:
        split_hosts(hosts)
        for name in _OPTIONS:
            self._option(name)

    @contextmanager
    def run(self, job: SandboxJob) -> Iterator[SandboxOutcome]:
        from onceward.sandbox.modal.client import ModalApp, SupervisorChannel

        image = self._image or self._option("image") or _OPTIONS["image"][1]
        with closing(DeadlineRunner()) as wait, ExitStack() as stack:
            try:
                sandbox = stack.enter_context(ModalApp(self._app, wait).sandbox(job, image, self._option("region")))
                channel = stack.enter_context(closing(SupervisorChannel(sandbox, job, wait)))
                channel.load()
            except CancelledCallError:
                outcome = SandboxOutcome(stdout=Output(), stderr=Output(), exit_code=None, stopped="interrupted")
            except CallFailedError as error:
                raise ToolError(f"Modal could not start a sandbox, so nothing ran. {error}", retry=True) from error
            else:
                outcome = channel.run()
            yield outcome

    def end_orphans(self, orphaned: Callable[[str, str], bool]) -> None:
        from onceward.sandbox.modal.client import ModalApp

        with closing(DeadlineRunner()) as wait:
            ModalApp(self._app, wait).end_orphans(orphaned)

    @property
    def _app(self) -> str:
        return self._option("app") or _OPTIONS["app"][1]

    def _option(self, name: str) -> str | None:
        """Read at each use, since `.env` is loaded after a sandbox is declared."""
        source, value = f"Modal's {name}", self._given[name]
        if value is None:
            source = f"ONCEWARD_MODAL_{name.upper()}"
            if not (value := os.environ.get(source, "").strip()):
                return None
        pattern, example = _OPTIONS[name]
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ConfigurationError(f"{source} is {value!r:.80}. Give a name like {example!r}.")
        return value
