"""A private Inngest dev server, read and steered through the API that its dashboard uses."""

import json
import os
import shutil
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from tests.support.loopback import HOST, eventually, free_port

_AUXILIARY_PORTS = ["connect-gateway", "connect-gateway-grpc", "connect-executor-grpc", "debug-api"]

_APPS = "{ apps { id name } }"
_RUNS = """query($app: UUID!, $after: String) {
  runs(first: 100, after: $after, preview: true, orderBy: [{field: QUEUED_AT, direction: ASC}],
       filter: {from: "2020-01-01T00:00:00Z", appIDs: [$app]}) {
    edges { node { id status function { slug } } }
    pageInfo { hasNextPage endCursor }
  }
}"""
_STEPS = """query($run: String!) {
  run(runID: $run) { trace(preview: true) { childrenSpans { name stepID stepOp status outputID queuedAt startedAt } } }
}"""
_OUTPUT = "query($id: String!) { runTraceSpanOutputByID(outputID: $id) { data } }"
_CANCEL = "mutation($run: ULID!) { cancelRun(runID: $run) { id } }"
_RERUN = "mutation($run: ULID!) { rerun(runID: $run) }"
_INVOKE = "mutation($slug: String!, $data: Map) { invokeFunction(functionSlug: $slug, data: $data) }"
_ERROR = "query($id: String!) { runTraceSpanOutputByID(outputID: $id) { error { message } } }"
_RESULT = "query($run: String!) { run(runID: $run) { trace(preview: true) { outputID } } }"


class Run(NamedTuple):
    id: str
    function: str  # With the app's id in front, as `Function.id` has it.
    status: str  # QUEUED, RUNNING, COMPLETED, FAILED, CANCELLED or SKIPPED.


class Step(NamedTuple):
    label: str
    output: Any


def find_binary():
    """The server named by INNGEST_BIN, else the one on PATH, else None."""
    named = os.environ.get("INNGEST_BIN")
    found = shutil.which(named or "inngest")
    if named and not found:
        raise RuntimeError(f"INNGEST_BIN is {named!r}, which is not an executable file.")
    return Path(found).absolute() if found else None


class InngestServer:
    """The dashboard's data trails the runs a little, so read `runs` and `steps` through `eventually`."""

    def __init__(self, binary=None, keys=None, stores=list):
        """With `keys`, the signing key and the event key, it is `inngest start`, which signs.

        `stores()` gives, for each start, the options that name a Redis and a Postgres.
        """
        self._stores = stores
        self._keys = keys
        self._binary = binary or find_binary()
        if self._binary is None:
            raise RuntimeError("No Inngest server was found. Put `inngest` on PATH or set INNGEST_BIN.")
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self._home = self._process = self._http = None

    def start(self):
        """Start an empty server, always on the same port."""
        self._home = Path(tempfile.mkdtemp(prefix="onceward-inngest-"))
        self._http = httpx.Client(trust_env=False, timeout=30)
        command = [self._binary, "dev", f"--host={HOST}", f"--port={self.port}", "--no-discovery", "--no-poll"]
        command += ["--tick=10", "--retry-interval=1", *(f"--{name}-port={free_port()}" for name in _AUXILIARY_PORTS)]
        if self._keys:
            command = [each for each in command if not str(each).startswith(("--no-", "--debug-api"))]
            command[1:2] = ["start", f"--signing-key={self._keys[0]}", f"--event-key={self._keys[1]}", *self._stores()]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self._home), "DO_NOT_TRACK": "1"}
        with (self._home / "log").open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=self._home, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            eventually(self._is_ready, timeout=60)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        """SIGKILL the server. Everything it knew is lost."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._http.close()
            shutil.rmtree(self._home)
        self._home = self._process = self._http = None

    stop = kill

    def log(self):
        return (self._home / "log").read_text(errors="replace")

    def sync(self, app_url):
        """Have an app register its functions. A URL with no path gets the SDK's default, /api/inngest."""
        url = httpx.URL(app_url)
        reply = self._http.put(url.copy_with(path="/api/inngest") if url.path == "/" else url)
        # The SDK answers 200 even when the server rejects the functions.
        if reply.status_code != 200 or not reply.json().get("ok"):
            raise RuntimeError(f"The sync of {app_url} failed with {reply.status_code}: {reply.text}")

    def apps(self):
        return {each["name"]: each["id"] for each in self._ask(_APPS)["apps"]}

    def runs(self, app_id):
        """The runs of one app, oldest first."""
        app = self.apps().get(app_id)
        found, after = [], None
        while app is not None:
            page = self._ask(_RUNS, app=app, after=after)["runs"]
            nodes = [edge["node"] for edge in page["edges"]]
            found += [Run(node["id"], node["function"]["slug"], node["status"]) for node in nodes]
            if not page["pageInfo"]["hasNextPage"]:
                break
            after = page["pageInfo"]["endCursor"]
        return found

    def steps(self, run_id):
        """The steps, sleeps and waits of one run, in order. The output is None while there is none."""
        try:
            trace = self._ask(_STEPS, run=run_id)["run"]["trace"]
        except RuntimeError as error:
            # A new run is listed a moment before its trace is stored.
            if "no rows in result set" not in str(error):
                raise
            return []
        spans = sorted((span for span in (trace or {}).get("childrenSpans", []) if span["stepOp"]), key=_began)
        # The trace has several spans for one step, in no order. The latest that completed tells how it ended.
        by_step = {}
        for span in spans:
            shown = by_step.pop(span["stepID"], span)
            by_step[span["stepID"]] = shown if shown["status"] == "COMPLETED" != span["status"] else span
        return [Step(span["name"], self._output(span["outputID"])) for span in by_step.values()]

    def cancel(self, run_id):
        self._ask(_CANCEL, run=run_id)

    def rerun(self, run_id):
        """Run the function again on the same event, and return the new run's id."""
        return self._ask(_RERUN, run=run_id)["rerun"]

    def invoke(self, function_id, data):
        self._ask(_INVOKE, slug=function_id, data=data)

    def error(self, run_id):
        """The message with which a run failed."""
        try:
            output_id = self._ask(_RESULT, run=run_id)["run"]["trace"]["outputID"]
        except RuntimeError:  # Its trace is not stored yet.
            return None
        error = output_id and self._ask(_ERROR, id=output_id)["runTraceSpanOutputByID"]["error"]
        return error and error["message"]

    def _output(self, output_id):
        data = output_id and self._ask(_OUTPUT, id=output_id)["runTraceSpanOutputByID"]["data"]
        return json.loads(data) if data else None

    def _ask(self, query, **variables):
        reply = self._http.post(f"{self.url}/v0/gql", json={"query": query, "variables": variables})
        if reply.status_code != 200 or reply.json().get("errors"):
            raise RuntimeError(f"The Inngest server answered {reply.status_code}: {reply.text}")
        return reply.json()["data"]

    def _is_ready(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"The Inngest server exited at start:\n{self.log()[-4000:]}")
        try:
            return "apps" in self._ask(_APPS)
        except (httpx.TransportError, RuntimeError):
            return False


def _began(span):
    return datetime.fromisoformat(span["startedAt"] or span["queuedAt"])
