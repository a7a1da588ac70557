"""Has a served app register its functions with Inngest, and checks that they were accepted."""

import hmac
import time
from typing import Any

import httpx

from onceward.app.production import key_material
from onceward.app.settings import setting
from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.redaction import explain, redact

_PATH = "/api/inngest"
_SECONDS = 60  # A cold start, and the 30 s that the SDK gives Inngest.


def sync(address: str) -> str:
    """Sync the app served at `address`, and return its endpoint. An address with no path gets the default one."""
    url = _endpoint(address)
    failure = f"The sync of {redact(str(url))} failed"
    try:
        answer = httpx.put(url, headers=_signature(), timeout=_SECONDS)
    except httpx.HTTPError as error:
        raise OncewardError(f"{failure}: {explain(error)}. Check that the app is served there.") from None
    if answer.status_code == 401:
        raise OncewardError(f"{failure}: the signature was refused. Use the app's own INNGEST_SIGNING_KEY.")
    if answer.status_code != 200:
        raise OncewardError(f"{failure} with {answer.status_code}: {redact(answer.text, 500)}. See the app's logs.")
    # The SDK answers 200 even when Inngest rejects the functions.
    if not isinstance(verdict := _json(answer), dict) or verdict.get("ok") is not True:
        raise OncewardError(f"{failure}. Inngest did not accept the functions: {redact(answer.text, 500)}")
    return str(url)


def _endpoint(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigurationError(f"{redact(address, 200)!r} is not an http or https address.")
    return url.copy_with(path=setting("INNGEST_SERVE_PATH") or _PATH) if url.path == "/" else url


def _signature() -> dict[str, str]:
    """The header with which Inngest would sign a request that has no body."""
    if (key := setting("INNGEST_SIGNING_KEY")) is None:
        return {}
    now = str(int(time.time()))
    digest = hmac.digest(key_material(key).encode(), now.encode(), "sha256").hex()
    return {"X-Inngest-Signature": f"t={now}&s={digest}"}


def _json(answer: httpx.Response) -> Any:
    try:
        return answer.json()
    except ValueError:
        return None
