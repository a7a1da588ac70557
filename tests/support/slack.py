"""Slack on the loopback interface: its Web API for the real SDK to call, and the signed requests that it sends."""

import hashlib
import hmac
import json
import socket
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from importlib.resources import files
from urllib.parse import urlencode

from werkzeug import Request, Response

from tests.support.block_kit import Invalid, check_message, check_view, texts
from tests.support.loopback import eventually, serve

TOKEN, SECRET, BOT = "xoxb-stand-in", "stand-in-signing-secret", "UBOT"
MANIFEST = json.loads(files("onceward.slack").joinpath("manifest.json").read_text())

_SCOPES = {"chat": "chat:write", "conversations": "channels:history"}


class Refusal(Exception):
    pass


class StandIn(ExitStack):
    def __init__(self):
        super().__init__()
        self.channels = {"CMAIN", "CCFO", "CTALK"}
        """Those that the bot is in."""
        self.scopes = set(MANIFEST["oauth_config"]["scopes"]["bot"])
        self.messages, self.whispers, self.views, self.calls = [], [], [], []
        self.invalid = []
        """Each rule of Block Kit that a call broke."""
        self.files = {}
        """By their path under /files-pri/."""
        self.down = False
        self.faults = defaultdict(list)
        """For each coming call of a method: an error code, the seconds of a 429, or "drop" to act and hang up."""
        self._lock = threading.Lock()
        self._last_ts = 0
        self.url = self.enter_context(serve(Request.application(self._answer)))

    @property
    def environment(self):
        return {"SLACK_BOT_TOKEN": TOKEN, "SLACK_SIGNING_SECRET": SECRET, "ONCEWARD_SLACK_BASE_URL": self.url}

    def showing(self, words):
        return [message for message in self.messages if words in shown(message)]

    def shows(self, words, timeout=30):
        """Wait for the one message with these words."""
        (message,) = eventually(lambda: self.showing(words), timeout)
        return message

    def new_ts(self):
        self._last_ts = max(self._last_ts + 1, time.time_ns() // 1000)
        return f"{self._last_ts // 10**6}.{self._last_ts % 10**6:06}"

    def _answer(self, request):
        method = request.path.strip("/")
        arguments = request.get_json() if request.is_json else request.values.to_dict()
        with self._lock:
            self.calls.append(method)
            fault = self.faults[method].pop(0) if self.faults[method] else None
            if self.down:
                return Response("<h1>Down</h1>", 503)
            if method.startswith("files-pri/"):
                if request.headers.get("Authorization") != f"Bearer {TOKEN}" or "files:read" not in self.scopes:
                    return Response("<h1>Sign in</h1>", mimetype="text/html")
                return Response(self.files[method.removeprefix("files-pri/")], mimetype="application/octet-stream")
            if isinstance(fault, int):
                return _json({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": str(fault)})
            try:
                if request.headers.get("Authorization") != f"Bearer {TOKEN}":
                    raise Refusal("invalid_auth")
                if fault not in (None, "drop"):
                    raise Refusal(fault)
                if (scope := _SCOPES.get(method.split(".")[0])) and scope not in self.scopes:
                    raise Refusal("missing_scope")
                if scope and arguments["channel"] not in self.channels:
                    raise Refusal("not_in_channel")
                answer = getattr(self, "_" + method.replace(".", "_").lower())(arguments)
            except Refusal as error:
                return _json({"ok": False, "error": str(error)})
            except Invalid as error:
                self.invalid.append(str(error))
                return _json({"ok": False, "error": "invalid_blocks"})
        if fault == "drop":
            request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return _json({"ok": True, **answer})

    def _chat_postmessage(self, arguments):
        check_message(arguments)
        message = {"thread_ts": None, **arguments, "ts": self.new_ts()}
        self.messages.append(message)
        return {"channel": message["channel"], "ts": message["ts"]}

    def _chat_update(self, arguments):
        check_message(arguments)
        for message in self.messages:
            if (message["channel"], message["ts"]) == (arguments["channel"], arguments["ts"]):
                message.update(arguments)
                return {}
        raise Refusal("message_not_found")

    def _chat_postephemeral(self, arguments):
        check_message(arguments)
        self.whispers.append(arguments)
        return {}

    def _views_open(self, arguments):
        check_view(arguments["view"])
        self.views.append(arguments["view"])
        return {}

    def _conversations_history(self, arguments):
        """One message to a page, as Slack is free to give."""
        found = [
            {key: value for key, value in each.items() if key != "metadata" or arguments.get("include_all_metadata")}
            for each in reversed(self.messages)
            if (each["channel"], each["thread_ts"]) == (arguments["channel"], arguments.get("ts"))
            and float(arguments["oldest"]) < float(each["ts"]) < float(arguments["latest"])
        ]
        at = int(arguments.get("cursor", 0))
        cursor = str(at + 1) if at + 1 < len(found) else ""
        return {"messages": found[at : at + 1], "response_metadata": {"next_cursor": cursor}}

    _conversations_replies = _conversations_history


def shown(message):
    return "\n".join(texts(message["blocks"]))


def buttons(message):
    rows = [block["elements"] for block in message["blocks"] if block["type"] == "actions"]
    return {button["text"]["text"]: button for row in rows for button in row}


def signed(body, *, secret=SECRET, age=0):
    """The headers for a body."""
    timestamp = str(int(time.time()) - age)
    digest = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, hashlib.sha256).hexdigest()
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={digest}"}


def interaction(payload):
    """A path, a body and headers, as each of the functions below returns."""
    body = urlencode({"payload": json.dumps(payload)}).encode()
    return "/slack/interactions", body, signed(body) | {"Content-Type": "application/x-www-form-urlencoded"}


def click(user, message, words):
    button = buttons(message)[words]
    action = {"type": "button", "action_id": button["action_id"], "value": button["value"]}
    where = {"channel": {"id": message["channel"]}, "container": {"type": "message", "message_ts": message["ts"]}}
    return interaction(
        {"type": "block_actions", "user": {"id": user}, "trigger_id": "1.2", "actions": [action]} | where
    )


def submit(user, view, typed):
    """`typed` is by label. Every other input comes back as it was shown."""
    values = {}
    for block in (each for each in view["blocks"] if each["type"] == "input"):
        value = typed.get(block["label"]["text"], block["element"].get("initial_value"))
        values[block["block_id"]] = {
            block["element"]["action_id"]: {"type": "plain_text_input", "value": value or None}
        }
    return interaction({"type": "view_submission", "user": {"id": user}, "view": view | {"state": {"values": values}}})


def event(kind, user, text, ts, **more):
    said = {"type": kind, "user": user, "text": text, "ts": ts, "channel": "CTALK", **more}
    payload = {"type": "event_callback", "event_id": f"Ev{kind}{ts}", "event": said}
    body = json.dumps(payload | {"authorizations": [{"user_id": BOT, "is_bot": True}]}).encode()
    return "/slack/events", body, signed(body) | {"Content-Type": "application/json"}


def _json(body, status=200, headers=None):
    return Response(json.dumps(body), status, headers, mimetype="application/json")
