"""The emulator behind Inngest's HTTP interface, for apps in other processes."""

import json
from contextlib import ExitStack

import httpx
from werkzeug import Request, Response

from tests.support.emulator.config import read_config
from tests.support.emulator.endpoint import Endpoint, request_body
from tests.support.emulator.engine import Engine
from tests.support.loopback import serve


class EmulatedServer(ExitStack):
    """Stands in for `inngest dev`, with the methods of `InngestServer` that start, kill and sync it."""

    def __init__(self):
        super().__init__()
        self.synced = []
        self._http = self.enter_context(httpx.Client(timeout=900, trust_env=False))
        self.start()
        self.url = self.enter_context(serve(Request.application(self.answer)))
        self.callback(self.kill)

    def start(self):
        self.engine, self._endpoint = Engine("stand-in"), _HttpEndpoint(self._http, self.headers)

    def kill(self):
        """Everything it knew is lost."""
        self.engine.close(0)

    def sync(self, app_url):
        reply = self._http.put(f"{app_url}/api/inngest")
        assert reply.status_code == 200, reply.text

    def headers(self, body):
        return {"Content-Type": "application/json"}

    def answer(self, request):
        if request.path.startswith("/e/"):
            return as_json({"ids": self.engine.receive(request.json), "status": 200})
        if request.path.startswith("/v1/events/"):
            return as_json(self.engine.cancelled_runs(request.path.split("/")[3]))
        functions, first = request.json["functions"], not self._endpoint.urls
        self._endpoint.urls = {each["id"]: each["steps"]["step"]["runtime"]["url"] for each in functions}
        if first:
            self.engine.serve([read_config(each) for each in functions], self._endpoint)
        self.synced.append(request.json["url"])
        return as_json({"ok": True, "modified": True})


class _HttpEndpoint(Endpoint):
    def __init__(self, http, headers):
        self.urls = {}
        self._http, self._headers = http, headers

    def post(self, run):
        body = request_body(run)
        answer = self._http.post(self.urls[run.config.id], content=body, headers=self._headers(body))
        return answer.status_code, answer.headers, answer.content


def as_json(body, status=200):
    return Response(json.dumps(body), status, mimetype="application/json")
