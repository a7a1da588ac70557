"""Calls Slack, and keeps track of the messages that were posted."""

import logging
import secrets
import time
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.parse import urljoin

from onceward.app.notifications import KeyValueStore
from onceward.app.settings import setting
from onceward.base.errors import ConfigurationError, TryLater
from onceward.base.redaction import explain
from onceward.base.serialization import fingerprint
from onceward.slack.blocks import SlackMessage

_TRANSIENT = frozenset({"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"})
# With a bad token no later message could go out either, so waiting holds up nothing.
_BAD_TOKEN = frozenset({"not_authed", "invalid_auth", "token_revoked", "token_expired", "account_inactive"})
_RATE_LIMITED = frozenset({"ratelimited", "rate_limited"})
_MAX_RETRY_DELAY = 3600

LARGEST_FILE = 25 * 2**20
_FILES = "https://files.slack.com/"

_TOPIC = "slack.message"
_EVENT_TYPE = "onceward_message"
_CLOCK_SKEW = 300
_PAGES = 5
_BAD_BLOCKS = frozenset({"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long"})

logger = logging.getLogger("onceward")


class NoResponseError(TryLater):
    """The call may have taken effect."""


class RefusedError(Exception):
    """The call did nothing, and the same call would be refused again."""

    def __init__(self, method: str, code: str) -> None:
        super().__init__(f"Slack refused {method}: {code}")
        self.code = code


class SlackClient:
    def __init__(self, base_url: str | None) -> None:
        self.token = setting("SLACK_BOT_TOKEN")
        self._base_url = base_url or setting("ONCEWARD_SLACK_BASE_URL") or "https://slack.com/api/"
        if not self._base_url.startswith(("https://", "http://")):
            raise ConfigurationError(f"Slack's base URL is {self._base_url!r:.80}. It must start with https://.")

    def call(self, method: str, *, timeout: int = 10, **arguments: Any) -> dict[str, Any]:
        from slack_sdk import WebClient
        from slack_sdk.errors import SlackApiError

        if self.token is None:
            raise TryLater("SLACK_BOT_TOKEN is not set")
        # By default the SDK sends again after a dropped connection, which could post twice.
        client = WebClient(self.token, self._base_url, timeout, retry_handlers=[])
        try:
            answer: dict[str, Any] = getattr(client, method.replace(".", "_"))(**arguments).data
        except SlackApiError as error:
            raise _classify(method, error.response) from None
        except (OSError, HTTPException, ValueError) as error:
            raise NoResponseError(f"Slack did not answer {method}: {explain(error)}") from None
        return answer

    def download(self, url: str) -> bytes | None:
        """Fetch a shared file, or None if Slack refuses, as when the app lacks the scope `files:read`."""
        import httpx

        # The token goes nowhere else. A file that is kept with another service has that service's URL.
        if self.token is None or not url.startswith((_FILES, urljoin(self._base_url, "/"))):
            return None
        try:
            with httpx.stream("GET", url, headers={"Authorization": f"Bearer {self.token}"}, timeout=10) as response:
                if response.status_code == 429 or response.is_server_error:
                    raise TryLater(f"Slack failed to hand over a file, with status {response.status_code}")
                # Slack refuses with its sign-in page, or a redirect to that.
                is_page = "text/html" in response.headers.get("content-type", "")
                if response.status_code != 200 or (is_page and "content-disposition" not in response.headers):
                    return None
                return response.read()
        except httpx.HTTPError as error:
            raise TryLater(f"Slack did not hand over a file: {explain(error)}") from None


def _classify(method: str, response: Any) -> Exception:
    code = str(response.data.get("error") if isinstance(response.data, dict) else None)
    if response.status_code == 429 or code in _RATE_LIMITED:
        asked = next((str(value) for name, value in response.headers.items() if name.lower() == "retry-after"), "")
        pause = min(max(int(asked[:9]), 1), _MAX_RETRY_DELAY) if asked.isdecimal() else None
        return TryLater(f"Slack limits the rate of {method}", pause)
    if code in _BAD_TOKEN:
        return TryLater(f"Slack does not accept SLACK_BOT_TOKEN: {code}")
    # What is not one of Slack's codes is a page from something in between.
    if response.status_code != 200 or code in _TRANSIENT or code == "None" or not code.isidentifier():
        return NoResponseError(f"Slack failed at {method} with status {response.status_code}: {code:.80}")
    return RefusedError(method, code)


@dataclass(frozen=True)
class Destination:
    channel: str
    thread: str | None = None


class MessageTracker:
    """The messages about one run, each under a name.

    A memo is written before a post, with a mark that the post carries as metadata. If the memo never got the
    message's id, the post may have happened, and the channel's history is searched for the mark.
    """

    def __init__(self, client: SlackClient, store: KeyValueStore, run_id: str) -> None:
        self._client = client
        self._store = store
        self._run_id = run_id

    def post(
        self, name: str, destination: Destination, message: SlackMessage, *, broadcast: bool = False
    ) -> Destination:
        """Post a message unless one with this name is there already, and return the message's own thread."""
        memo = self._locate(name) or self._post(name, destination, message, broadcast)
        return Destination(memo["channel"], memo["ts"])

    def update(self, name: str, message: SlackMessage, *, check: bool = False) -> bool:
        """Update a message; False if there is none. `check` asks Slack even if the message would not change."""
        if (memo := self._locate(name)) is None:
            return False
        if check or memo["shows"] != _digest(message):
            try:
                self._send("chat.update", message, channel=memo["channel"], ts=memo["ts"])
            except RefusedError as error:
                if error.code != "message_not_found":
                    raise
                self.forget(name)
                return False
            self._remember(name, memo | {"shows": _digest(message)})
        return True

    def forget(self, name: str) -> None:
        self._remember(name, None)

    def _post(self, name: str, destination: Destination, message: SlackMessage, broadcast: bool) -> dict[str, Any]:
        memo: dict[str, Any] = {"channel": destination.channel, "thread": destination.thread, "shows": _digest(message)}
        memo |= {"mark": secrets.token_hex(12), "at": time.time()}
        self._remember(name, memo)
        try:
            answer = self._send(
                "chat.postMessage",
                message,
                channel=destination.channel,
                thread_ts=destination.thread,
                reply_broadcast=broadcast or None,
                metadata=_metadata(memo),
                mrkdwn=False,
                unfurl_links=False,
                unfurl_media=False,
            )
        except (RefusedError, TryLater) as error:
            if not isinstance(error, NoResponseError):
                self.forget(name)
            raise
        return self._remember(name, memo | {"ts": answer["ts"]})

    def _send(self, method: str, message: SlackMessage, **arguments: Any) -> dict[str, Any]:
        try:
            return self._client.call(method, **arguments, **message.arguments())
        except RefusedError as error:
            if error.code not in _BAD_BLOCKS:
                raise
            logger.error("%s. A message about %s goes without its details.", error, self._run_id)
            return self._client.call(method, **arguments, **message.bare().arguments())

    def _locate(self, name: str) -> dict[str, Any] | None:
        memo: dict[str, Any] | None = self._store.get(_TOPIC, [self._run_id, name])
        if memo is None or "ts" in memo:
            return memo
        try:
            ts = self._search(memo)
        except RefusedError as error:
            logger.warning("%s. A message about %s may appear twice.", error, self._run_id)
            ts = None
        if ts is None:
            self.forget(name)
            return None
        return self._remember(name, memo | {"ts": ts})

    def _search(self, memo: dict[str, Any]) -> str | None:
        method = "conversations.replies" if memo["thread"] else "conversations.history"
        query = {"channel": memo["channel"], "include_all_metadata": True, "limit": 200}
        query |= {"oldest": f"{memo['at'] - _CLOCK_SKEW:.6f}", "latest": f"{memo['at'] + _CLOCK_SKEW:.6f}"}
        query |= {"ts": memo["thread"]} if memo["thread"] else {}
        for _ in range(_PAGES):
            page = self._client.call(method, **query)
            for message in page.get("messages", []):
                if message.get("metadata", {}).get("event_payload", {}).get("mark") == memo["mark"]:
                    return str(message["ts"])
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                break
            query["cursor"] = cursor
        return None

    def _remember(self, name: str, memo: dict[str, Any] | None) -> dict[str, Any]:
        self._store.put(_TOPIC, [self._run_id, name], memo, run_id=self._run_id)
        return memo or {}


def _metadata(memo: dict[str, Any]) -> dict[str, Any]:
    return {"event_type": _EVENT_TYPE, "event_payload": {"mark": memo["mark"]}}


def _digest(message: SlackMessage) -> str:
    return fingerprint(message.arguments())
