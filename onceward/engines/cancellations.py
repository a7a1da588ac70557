"""Asks Inngest which functions were cancelled. The event that says so is lost if the app is away for long."""

import hashlib
import uuid
from functools import cache
from typing import Any
from urllib.parse import quote

import httpx
import inngest

from onceward.base.errors import OncewardError
from onceward.base.redaction import explain, redact

_SECONDS = 10


def cancelled_runs(client: inngest.Inngest, event_id: str, *, needs_trace: bool = True) -> list[str]:
    """The ids of the cancelled runs among those that an event began. A server that was wiped knows of none.

    Any other lack of an answer raises, so the step is tried again and the run does not go on unchecked.
    An answer without data means that a trace could not be read. A trace that stays unreadable was never stored, so its
    run is not in the dashboard and cannot have been cancelled. The last tries therefore pass `needs_trace=False`.
    """
    runs = _get(client, f"events/{quote(event_id, safe='')}/runs", required=needs_trace) or []
    return [run["run_id"] for run in runs if _was_cancelled(client, run)]


def _was_cancelled(client: inngest.Inngest, listed: dict[str, Any]) -> bool:
    """Asks about an ended run by itself, since the list's status can show a cancelled run as scheduled or completed."""
    if listed["status"] != "Cancelled" and listed.get("ended_at"):
        listed = _get(client, f"runs/{quote(listed['run_id'], safe='')}", required=True) or listed
    return bool(listed["status"] == "Cancelled")


def _get(client: inngest.Inngest, path: str, *, required: bool) -> Any:
    url = f"{client.api_origin.rstrip('/')}/v1/{path}"
    fresh = {"fresh": uuid.uuid4().hex}  # The server caches each address for some seconds.
    failure = "Inngest could not say whether this run was cancelled, so it waits"
    try:
        for key in dict.fromkeys([client.signing_key, client.signing_key_fallback or client.signing_key]):
            answer = _http().get(url, params=fresh, headers=_headers(key, client.env))
            if answer.status_code not in (401, 403):
                break
    except httpx.HTTPError as error:
        raise OncewardError(f"{failure}: {explain(error)}") from None
    if answer.status_code == 404:
        return None
    if not answer.is_success or (required and "data" not in answer.json()):
        raise OncewardError(f"{failure}: {redact(url)} answered {answer.status_code}: {redact(answer.text, 200)}")
    return answer.json().get("data")


@cache
def _http() -> httpx.Client:
    """One client for the process, since each new one builds an SSL context. No step queues for a connection."""
    return httpx.Client(timeout=_SECONDS, limits=httpx.Limits(max_connections=None, max_keepalive_connections=20))


def _headers(signing_key: str | None, environment: str | None) -> dict[str, str]:
    headers = {"X-Inngest-Env": environment} if environment else {}
    if signing_key:  # As the SDK does, so that the key itself never travels.
        digest = hashlib.sha256(bytes.fromhex(signing_key.rpartition("-")[2])).hexdigest()
        headers["Authorization"] = f"Bearer {digest}"
    return headers
