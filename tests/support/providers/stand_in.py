"""The server behind every stand-in."""

import json
import select
import threading
import uuid
from contextlib import ExitStack
from dataclasses import replace

from werkzeug import wrappers

from onceward.models import Usage
from tests.support.loopback import serve
from tests.support.providers import rules
from tests.support.providers.chat import Chat
from tests.support.providers.files import take_files
from tests.support.providers.messages import Bedrock, Messages
from tests.support.providers.responses import Responses
from tests.support.providers.script import BrokenRuleError, Fail, Rejection, Say, require

_WIRES = {"anthropic": Messages, "bedrock": Bedrock, "openai": Responses, "compatible": Chat}
KINDS = tuple(_WIRES)


class StandIn(ExitStack):
    """`with StandIn("anthropic", lambda request: Say("Hello")) as provider: provider.model().reply(turn)`

    An exception in `respond` is raised again when the block ends.
    """

    def __init__(self, kind, respond=lambda request: Say("Done"), *, context_tokens=200_000):
        super().__init__()
        self.kind = kind
        self.respond = respond
        self.context_tokens = context_tokens
        self.key = "stand-in-key-0123456789"
        self.organization = "first"
        """Reasoning is valid only in the organization that it was written in."""
        self.overflow_wording = None
        """In place of the provider's usual error for a request that is too long."""
        self.requests = []
        """Those that kept the rules, and so reached `respond`."""
        self.rejections = []
        self.hung_up = threading.Event()
        """Set when a client leaves a stalled stream."""
        self._wire = _WIRES[kind]()
        self._issued = {}
        self._errors = []
        self._closing = threading.Event()

    def __enter__(self):
        self.url = self.enter_context(serve(self._serve)) + self._wire.base_path
        self.callback(self._closing.set)
        return self

    def __exit__(self, *error):
        super().__exit__(*error)
        if self._errors:
            raise self._errors[0]

    def model(self, id=None, **options):
        defaults = {"base_url": self.url, "api_key": self.key, "context_window": self.context_tokens}
        return self._wire.model(id or self._wire.model_id, **defaults | options)

    @property
    def name(self):
        """The model's name, which leads here once `environment` is set."""
        return f"{self.kind}:{self._wire.model_id}"

    @property
    def environment(self):
        return self._wire.environment(self.url, self.key)

    def _serve(self, environ, start_response):
        try:
            response = self._answer(wrappers.Request(environ))
        except Exception as error:
            self._errors.append(error)
            response = self._failure(Fail("bad_request"), f"The stand-in raised {error!r}")
        return response(environ, start_response)

    def _answer(self, http):
        try:
            request = self._admit(http)
        except BrokenRuleError as broken:
            rule, detail = broken.rejection
            self.rejections.append(Rejection(rule, detail))
            if rule == "context" and self.overflow_wording:
                return self._failure(Fail("bad_request"), self.overflow_wording)
            if (rule, self.kind) == ("thinking", "openai"):
                return self._failure(Fail("reasoning"))
            kind = {"key": "bad_key", "context": "overflow"}.get(rule)
            return self._failure(Fail(kind)) if kind else self._failure(Fail("bad_request"), detail)
        self.requests.append(request)
        answer = self.respond(request)
        if isinstance(answer, Fail):
            return self._failure(answer)
        return self._streamed(self._frames(request, answer, http.environ["werkzeug.socket"]))

    def _admit(self, http):
        given = http.headers.get("Authorization") or f"Bearer {http.headers.get('X-Api-Key')}"
        signed = self.kind == "bedrock" and given.startswith(f"AWS4-HMAC-SHA256 Credential={self.key}/")
        require(signed or given == f"Bearer {self.key}", "key", "the key is wrong")
        body, files = take_files(self.kind, json.loads(http.get_data()))
        request = self._wire.read(http.path, body)
        request.files = files
        request.headers = {name.lower(): value for name, value in http.headers}
        rules.check(request)
        if self._wire.signs:
            rules.check_thinking(request, self._issued, self.organization)
        require(request.tokens <= self.context_tokens, "context", f"{request.tokens} > {self.context_tokens} tokens")
        return request

    def _failure(self, fail, detail=None):
        status, body, headers = self._wire.error(fail.kind, detail or fail.detail)
        if fail.in_stream:
            return self._streamed([self._wire.error_frame(body, headers)])
        if fail.retry_after is not None:
            headers["retry-after"] = str(fail.retry_after)
        return wrappers.Response(json.dumps(body), status, headers | fail.headers, mimetype="application/json")

    def _streamed(self, frames):
        return wrappers.Response(frames, mimetype=self._wire.mimetype)

    def _frames(self, request, say, connection):
        # A reply that resumes a paused one is bound to what came before both.
        position = len(request.messages) - (request.messages[-1].role == "assistant")
        bound = self.organization + rules.prefix(request, position)
        signatures = [rules.sign(bound, thought) for thought in say.thinking]
        calls = [
            replace(
                call,
                id=call.id or f"{self._wire.call_prefix}{uuid.uuid4().hex[:20]}",
                args=call.args if isinstance(call.args, str) else json.dumps(call.args),
            )
            for call in say.calls
        ]
        if signatures and request.messages[-1].role == "user":
            for call in calls:
                self._issued.setdefault(call.id, {})[bound] = signatures
        written = len(say.text) + sum(len(call.args) for call in calls)
        usage = say.usage or Usage(input_tokens=request.tokens, output_tokens=1 + written // 4)
        content, closing = self._wire.events(replace(say, calls=calls, usage=usage), signatures)
        frames = b"".join(map(self._wire.frame, content if say.ending else content + closing))
        return self._send(frames, say.ending, connection)

    def _send(self, frames, ending, connection):
        yield frames
        while ending == "stalled" and not self._closing.is_set():
            if select.select([connection], [], [], 0.02)[0]:
                self.hung_up.set()
                break
        if ending in ("dropped", "stalled"):
            raise ConnectionResetError
