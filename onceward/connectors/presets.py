"""`OAuth` for particular providers. Each takes its options, so any URL can be replaced."""

import base64
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import httpx

from onceward.base.redaction import explain, keep_secret
from onceward.base.units import Duration
from onceward.connectors.connector import ClientAuth, Credential, IssuerError, OAuth, json_object

ACCOUNT = "{account}"
"""Stands in a base URL for the account that was connected."""

_SLACK_REJECTIONS = ("invalid_auth", "token_expired", "token_revoked", "account_inactive")


class Options(TypedDict, total=False):
    base_url: str
    authorize_url: str
    token_url: str
    scopes: Sequence[str]
    hosts: Collection[str]
    per_actor: bool
    client_id: str | None
    client_secret: str | None
    client_auth: ClientAuth
    params: Mapping[str, str] | None
    keep_alive: Duration | None


def _merged(given: Options, **usual: Unpack[Options]) -> Any:
    if "base_url" in given:
        usual.pop("hosts", None)  # The token is then for another server, and must not reach the provider.
    return {**usual, **given, "params": {**(usual.get("params") or {}), **(given.get("params") or {})}}


def _identifier(value: object, what: str) -> str:
    """Validate an account's id, which goes into URLs and headers."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9-]{1,100}", value):
        raise IssuerError(f"The provider named no {what}.")
    return value


class Slack(OAuth):
    """A bot token, or with `per_actor=True` a user token. Works with token rotation on or off."""

    def __init__(self, name: str = "slack", **options: Unpack[Options]) -> None:
        merged = _merged(
            options,
            base_url="https://slack.com/api/",
            authorize_url="https://slack.com/oauth/v2/authorize",
            token_url="https://slack.com/api/oauth.v2.access",
            hosts=["files.slack.com"],
        )
        super().__init__(name, **merged)

    def _uses_pkce(self) -> bool:
        """Slack refuses PKCE unless the app has opted in, which makes it a public client for good."""
        return self._client().secret is None

    def _scope_params(self) -> dict[str, str]:
        return {"user_scope" if self.per_actor else "scope": ",".join(self._scopes)}

    def _select_tokens(self, body: dict[str, Any]) -> dict[str, Any]:
        user = body["authed_user"] if isinstance(body.get("authed_user"), dict) else {}
        for name in ("access_token", "refresh_token"):
            keep_secret(str(user.get(name) or ""))
        return user if self.per_actor else body

    def _account(
        self, http: httpx.Client, body: dict[str, Any], query: Mapping[str, str], last: str | None
    ) -> str | None:
        place = body.get("team") or body.get("enterprise")
        return _identifier(place.get("id"), "workspace") if isinstance(place, dict) else None

    def _unless_rejected(self, response: httpx.Response) -> httpx.Response | None:
        """Slack refuses a token under HTTP 200."""
        if response.status_code != 200 or "json" not in response.headers.get("Content-Type", ""):
            return super()._unless_rejected(response)
        raw = b"".join(response.iter_raw())
        probe, unread = (
            httpx.Response(200, headers=response.headers, stream=httpx.ByteStream(raw), extensions=response.extensions)
            for _ in range(2)
        )
        probe.read()
        body = json_object(probe)
        return None if body.get("ok") is False and body.get("error") in _SLACK_REJECTIONS else unread


class Google(OAuth):
    """Asks for offline access and for consent each time, without which Google gives no refresh token."""

    def __init__(self, name: str = "google", **options: Unpack[Options]) -> None:
        merged = _merged(
            options,
            base_url="https://www.googleapis.com/",
            authorize_url="https://accounts.google.com/o/oauth2/v2/auth",
            token_url="https://oauth2.googleapis.com/token",
            hosts=["*.googleapis.com"],
            client_auth="body",
            params={"access_type": "offline", "prompt": "consent"},
            keep_alive="30d",
        )
        super().__init__(name, **merged)


class GitHub(OAuth):
    """The user token of a GitHub App or of an OAuth app, whether it expires or not."""

    def __init__(self, name: str = "github", **options: Unpack[Options]) -> None:
        merged = _merged(
            options,
            base_url="https://api.github.com/",
            authorize_url="https://github.com/login/oauth/authorize",
            token_url="https://github.com/login/oauth/access_token",
            hosts=["uploads.github.com"],
            client_auth="body",
            keep_alive="30d",
        )
        super().__init__(name, **merged)


class QuickBooks(OAuth):
    """QuickBooks Online. The base URL ends in the company that was connected."""

    def __init__(self, name: str = "quickbooks", *, sandbox: bool = False, **options: Unpack[Options]) -> None:
        merged = _merged(
            options,
            base_url=f"https://{'sandbox-' if sandbox else ''}quickbooks.api.intuit.com/v3/company/{ACCOUNT}/",
            authorize_url="https://appcenter.intuit.com/connect/oauth2",
            token_url="https://oauth.platform.intuit.com/oauth2/v1/tokens/bearer",
            scopes=["com.intuit.quickbooks.accounting"],
        )
        super().__init__(name, **merged)

    def _account(self, http: httpx.Client, body: dict[str, Any], query: Mapping[str, str], last: str | None) -> str:
        return _identifier(query.get("realmId"), "company (realmId)")


class Xero(OAuth):
    """Always asks for `offline_access`, and names the organisation in each request."""

    def __init__(self, name: str = "xero", **options: Unpack[Options]) -> None:
        merged = _merged(
            options,
            base_url="https://api.xero.com/api.xro/2.0/",
            authorize_url="https://login.xero.com/identity/connect/authorize",
            token_url="https://identity.xero.com/connect/token",
        )
        super().__init__(name, **merged)
        self._scopes = list(dict.fromkeys([*self._scopes, "offline_access"]))

    def _headers(self, credential: Credential) -> dict[str, str]:
        return super()._headers(credential) | {"Xero-Tenant-Id": credential.account or ""}

    def _account(self, http: httpx.Client, body: dict[str, Any], query: Mapping[str, str], last: str | None) -> str:
        """A token reaches each organisation its user ever connected. Take the last one, or else the one just chosen."""
        token = body["access_token"]
        try:
            url = httpx.URL(self.base_url).join("/connections")
            listed = http.get(url, headers={"Authorization": f"Bearer {token}"}).raise_for_status().json()
            events = {each["tenantId"]: each.get("authEventId") for each in listed}
        except (httpx.HTTPError, ValueError, TypeError, KeyError) as error:
            raise IssuerError(f"Xero did not list the organisations: {explain(error)}") from None
        chosen = [each for each, event in events.items() if event and event == _authentication_event(token)]
        found = [last] if last in events else chosen or list(events)
        if len(found) != 1:
            raise IssuerError(f"Xero gave access to {len(found)} organisations. Connect again, and choose one.")
        return _identifier(found[0], "organisation")


def _authentication_event(token: str) -> object:
    """Read the token's event id. The signature is not checked, since the token came straight from its issuer."""
    try:
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["authentication_event_id"]
    except (IndexError, KeyError, TypeError, ValueError):
        return None
