"""Asks Inngest which functions were cancelled. The event that says so is lost if the app is away for long."""

import hashlib
from urllib.parse import quote

import httpx
import inngest

from onceward.base.errors import OncewardError
from onceward.base.redaction import explain, redact

_SECONDS = 10


def cancelled_runs(client: inngest.Inngest, event_id: str) -> list[str]:
    """The ids of the cancelled runs among those that an event began. A server that was wiped knows of none.

    Any other lack of an answer raises, so the step is tried again and the run does not go on unchecked.
    """
    url = f"{client.api_origin.rstrip('/')}/v1/events/{quote(event_id, safe='')}/runs"
    failure = "Inngest could not say whether this run was cancelled, so it waits"
    try:
        for key in dict.fromkeys([client.signing_key, client.signing_key_fallback or client.signing_key]):
            answer = httpx.get(url, headers=_headers(key, client.env), timeout=_SECONDS)
            if answer.status_code not in (401, 403):
                break
    except httpx.HTTPError as error:
        raise OncewardError(f"{failure}: {explain(error)}") from None
    if answer.status_code == 404:
        return []
    if not answer.is_success:
        raise OncewardError(f"{failure}: {redact(url)} answered {answer.status_code}: {redact(answer.text, 200)}")
    return [run["run_id"] for run in answer.json().get("data") or () if run["status"] == "Cancelled"]


def _headers(signing_key: str | None, environment: str | None) -> dict[str, str]:
    headers = {"X-Inngest-Env": environment} if environment else {}
    if signing_key:  # As the SDK does, so that the key itself never travels.
        digest = hashlib.sha256(bytes.fromhex(signing_key.rpartition("-")[2])).hexdigest()
        headers["Authorization"] = f"Bearer {digest}"
    return headers
