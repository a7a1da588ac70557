"""The kinds of connector (OAuth, client credentials and API keys), and their requests for tokens."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import httpx

from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.names import check_name
from onceward.base.redaction import explain, keep_configured, keep_secret, redact
from onceward.base.units import Duration, positive_seconds
from onceward.connectors.http import Hosts, check_url

Kind = Literal["oauth", "client_credentials", "api_key"]
ClientAuth = Literal["basic", "body"]
ErrorSource = Literal["grant", "client", "issuer"]

_AUTH_METHODS = {"basic": "client_secret_basic", "body": "client_secret_post"}
# The codes of OAuth and OpenID Connect, and Slack's, GitHub's and Microsoft's. Any other counts as transient, so it
# never costs a grant.
_ERROR_SOURCES: dict[str, ErrorSource] = {
    **dict.fromkeys(("invalid_grant", "invalid_refresh_token", "token_revoked", "token_expired"), "grant"),
    **dict.fromkeys(("account_inactive", "invalid_code", "bad_refresh_token", "bad_verification_code"), "grant"),
    **dict.fromkeys(("interaction_required", "consent_required", "login_required", "bad_token"), "grant"),
    **dict.fromkeys(("account_selection_required", "access_denied"), "grant"),
    **dict.fromkeys(("invalid_client", "unauthorized_client", "invalid_scope", "unsupported_grant_type"), "client"),
    **dict.fromkeys(("invalid_client_id", "bad_client_secret", "incorrect_client_credentials"), "client"),
    **dict.fromkeys(("invalid_target", "invalid_resource", "pkce_not_allowed"), "client"),
}


@dataclass(frozen=True, repr=False)
class Credential:
    token: str = ""
    refresh_token: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    account: str | None = None
    """The workspace, company or organisation at the provider."""
    registration: str | None = None
    """The key of the client that it was issued to, if the issuer was discovered."""


@dataclass(frozen=True)
class IssuedCredential:
    credential: Credential
    lifetime: float | None = None


def is_header_value(text: object) -> bool:
    """Whether text is valid in a header. An HTTP library would quote a bad one in a form that masking misses."""
    return isinstance(text, str) and text.isascii() and text.isprintable() and bool(text) and text == text.strip()


class IssuerError(OncewardError):
    """No token was issued. `source` says what is at fault: the grant, the client's settings, or the issuer for now."""

    def __init__(self, message: str, source: ErrorSource = "issuer") -> None:
        # It is stored as text, and quotes the issuer's response.
        super().__init__("".join(each if each.isprintable() else " " for each in redact(message, 500)))
        self.source = source


@dataclass(frozen=True, repr=False)
class OAuthClient:
    id: str
    secret: str | None
    auth: ClientAuth


def request_token(http: httpx.Client, url: str, client: OAuthClient, form: Mapping[str, str]) -> dict[str, Any]:
    """Request a token. Authlib only builds the request: its HTTP clients drop the status, which assigns the fault.

    Slack and GitHub refuse under HTTP 200, so the body is read whatever the status.
    """
    # Authlib is slow to import, and most processes never ask for a token.
    from authlib.oauth2 import ClientAuth as Authentication
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    method = _AUTH_METHODS[client.auth] if client.secret else "none"
    _, headers, content = Authentication(client.id, client.secret, method).prepare(
        "POST", url, {"Content-Type": "application/x-www-form-urlencoded"}, prepare_token_request(**form)
    )
    keep_secret(headers.get("Authorization", "").removeprefix("Basic "))
    host = httpx.URL(url).host
    try:
        response = http.post(url, content=content, headers=headers)
    except httpx.HTTPError as error:
        raise IssuerError(f"{host} did not answer: {explain(error)}") from None
    body = json_object(response)
    for name in ("access_token", "refresh_token", "id_token"):
        keep_secret(str(body.get(name) or ""))
    if response.is_success and not body.get("error"):
        return body
    code, status = str(body.get("error") or f"HTTP {response.status_code}"), response.status_code
    source = (
        "issuer"
        if status >= 500 or status == 429
        else _ERROR_SOURCES.get(code, "client" if status == 401 else "issuer")
    )
    raise IssuerError(f"{host} answered {code}. {body.get('error_description') or ''}".strip(), source)


def json_object(response: httpx.Response) -> dict[str, Any]:
    try:
        body = response.json()
    except (ValueError, RecursionError, httpx.DecodingError):
        return {}
    return body if isinstance(body, dict) else {}


def parse_tokens(body: Mapping[str, Any]) -> tuple[str, str | None, float | None]:
    """The access token, the refresh token and the seconds that the first will last."""
    token, refresh_token = body.get("access_token"), body.get("refresh_token")
    if not is_header_value(token):
        raise IssuerError("The issuer's answer holds no usable access token.")
    try:
        lifetime = float(body["expires_in"])
    except (KeyError, TypeError, ValueError, OverflowError):
        lifetime = math.inf
    return str(token), str(refresh_token) if refresh_token else None, lifetime if 0 < lifetime < 1e10 else None


class Connector:
    """What `OAuth`, `ClientCredentials` and `ApiKey` share.

    Args:
        name: What `ctx.connector(name)` and `onceward connect NAME` call it.
        base_url: What relative URLs start from. The token may go to its host.
        hosts: Other hosts that the token may go to.
        per_actor: Each person connects an account of their own, and a run uses its starter's.
    """

    kind: ClassVar[Kind]
    _keep_alive: float | None = None

    def __init__(self, name: str, *, base_url: str, hosts: Collection[str] = (), per_actor: bool = False) -> None:
        self.name = check_name("a connector", name)
        self.base_url = check_url(f"The base_url of {name!r}", base_url)
        self.per_actor = per_actor
        self._hosts = Hosts(base_url, hosts)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _headers(self, credential: Credential) -> dict[str, str]:
        return {"Authorization": f"Bearer {credential.token}"}

    def _unless_rejected(self, response: httpx.Response) -> httpx.Response | None:
        """None if the response says that the token was not accepted."""
        return None if response.status_code == 401 else response

    def _uses_app_credentials(self) -> bool:
        return False

    def _was_issued_for(self, credential: Credential) -> bool:
        return credential.registration is None

    def _renew(self, http: httpx.Client, old: Credential) -> IssuedCredential:
        raise IssuerError("The key was refused.", "grant")


class ApiKey(Connector):
    """A static key, sent as `header: prefix + key`. The prefix is `Bearer ` in `Authorization`, and else empty."""

    kind = "api_key"

    def __init__(
        self,
        name: str,
        *,
        base_url: str,
        hosts: Collection[str] = (),
        per_actor: bool = False,
        header: str = "Authorization",
        prefix: str | None = None,
    ) -> None:
        super().__init__(name, base_url=base_url, hosts=hosts, per_actor=per_actor)
        self._header = header
        self._prefix = ("Bearer " if header.lower() == "authorization" else "") if prefix is None else prefix
        if not re.fullmatch(r"[A-Za-z0-9_-]+", header) or not is_header_value(f"{self._prefix}key"):
            raise ConfigurationError(f"The header and prefix of {name!r} do not make an HTTP header.")

    def _headers(self, credential: Credential) -> dict[str, str]:
        return {self._header: self._prefix + credential.token}


class ClientCredentials(Connector):
    """OAuth without a person. A tenant uses the id and secret that it was connected with, or else the app's.

    Args:
        client_id, client_secret: By default `ONCEWARD_<NAME>_CLIENT_ID` and `ONCEWARD_<NAME>_CLIENT_SECRET`.
        client_auth: Whether they go in a Basic header or in the body.
        params: More fields for the request, such as `audience`.
    """

    kind = "client_credentials"

    def __init__(
        self,
        name: str,
        *,
        base_url: str,
        token_url: str,
        scopes: Sequence[str] = (),
        hosts: Collection[str] = (),
        per_actor: bool = False,
        client_id: str | None = None,
        client_secret: str | None = None,
        client_auth: ClientAuth = "basic",
        params: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(name, base_url=base_url, hosts=hosts, per_actor=per_actor)
        self._app = ClientSettings(name, token_url, client_id, client_secret, client_auth)
        scope = {"scope": " ".join(scope_list(scopes))} if scopes else {}
        self._form = {**scope, **(params or {}), "grant_type": "client_credentials"}

    def _uses_app_credentials(self) -> bool:
        return not self.per_actor and self._app.is_set

    def _renew(self, http: httpx.Client, old: Credential) -> IssuedCredential:
        client = OAuthClient(old.client_id, old.client_secret, self._app.auth) if old.client_id else self._app.client()
        try:
            token, _, lifetime = parse_tokens(request_token(http, self._app.token_url, client, self._form))
        except IssuerError as error:
            if error.source != "issuer":
                error.source = "grant" if old.client_id else "client"
            raise
        return IssuedCredential(replace(old, token=token), lifetime)


class OAuth(Connector):
    """The authorization-code flow, with PKCE.

    Args:
        client_id, client_secret: By default `ONCEWARD_<NAME>_CLIENT_ID` and `ONCEWARD_<NAME>_CLIENT_SECRET`.
            A public client has no secret.
        client_auth: Whether they go in a Basic header or in the body.
        params: More parameters for the consent page. A `resource` also goes in each request for a token.
        keep_alive: A grant that was not refreshed for this long is refreshed, so that it does not lapse.
    """

    kind = "oauth"

    def __init__(
        self,
        name: str,
        *,
        base_url: str,
        authorize_url: str,
        token_url: str,
        scopes: Sequence[str] = (),
        hosts: Collection[str] = (),
        per_actor: bool = False,
        client_id: str | None = None,
        client_secret: str | None = None,
        client_auth: ClientAuth = "basic",
        params: Mapping[str, str] | None = None,
        keep_alive: Duration | None = "7d",
    ) -> None:
        super().__init__(name, base_url=base_url, hosts=hosts, per_actor=per_actor)
        self._app = ClientSettings(name, token_url, client_id, client_secret, client_auth)
        self._authorize_url = check_url(f"The authorize_url of {name!r}", authorize_url)
        self._scopes = scope_list(scopes)
        self._params = dict(params or {})
        self._keep_alive = None if keep_alive is None else positive_seconds(keep_alive, "keep_alive")

    def _consent_url(self, redirect_uri: str, state: str, verifier: str) -> str:
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        params = self._scope_params() | self._params | {"response_type": "code", "client_id": self._client().id}
        params |= {"redirect_uri": redirect_uri, "state": state}
        if self._uses_pkce():
            params |= {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        return prepare_grant_uri(self._authorize_url, **params)

    def _uses_pkce(self) -> bool:
        return True

    def _client(self) -> OAuthClient:
        return self._app.client()

    def _request_token(self, http: httpx.Client, form: Mapping[str, str]) -> dict[str, Any]:
        resource = {"resource": self._params["resource"]} if "resource" in self._params else {}
        return request_token(http, self._app.token_url, self._client(), {**form, **resource})

    def _scope_params(self) -> dict[str, str]:
        return {"scope": " ".join(self._scopes)} if self._scopes else {}

    def _exchange_code(
        self, http: httpx.Client, form: dict[str, str], query: Mapping[str, str], last: str | None
    ) -> IssuedCredential:
        """Exchange a code for tokens. `query` is the redirect's, and `last` the account that was connected before."""
        if not self._uses_pkce():
            form = {name: value for name, value in form.items() if name != "code_verifier"}
        body = self._request_token(http, form | {"grant_type": "authorization_code"})
        token, refresh_token, lifetime = parse_tokens(self._select_tokens(body))
        credential = Credential(token, refresh_token)
        return IssuedCredential(replace(credential, account=self._account(http, body, query, last)), lifetime)

    def _select_tokens(self, body: dict[str, Any]) -> dict[str, Any]:
        return body

    def _account(
        self, http: httpx.Client, body: dict[str, Any], query: Mapping[str, str], last: str | None
    ) -> str | None:
        return None

    def _renew(self, http: httpx.Client, old: Credential) -> IssuedCredential:
        if old.refresh_token is None:
            raise IssuerError("The token has run out or was refused, and came without a refresh token.", "grant")
        form = {"grant_type": "refresh_token", "refresh_token": old.refresh_token}
        token, refresh_token, lifetime = parse_tokens(self._request_token(http, form))
        return IssuedCredential(replace(old, token=token, refresh_token=refresh_token or old.refresh_token), lifetime)


class ClientSettings:
    """The app as the issuer knows it. Settings are read on use, because `.env` loads after connectors are declared."""

    def __init__(self, name: str, token_url: str, client_id: str | None, secret: str | None, auth: ClientAuth) -> None:
        if auth not in ("basic", "body"):
            raise ConfigurationError(f"The client_auth of {name!r} is {auth!r}. Use 'basic' or 'body'.")
        self.token_url = check_url(f"The token_url of {name!r}", token_url)
        self.auth = auth
        self._name, self._id, self._secret = name, client_id, secret
        self.prefix = f"ONCEWARD_{name.upper().replace('-', '_')}_CLIENT_"
        keep_configured(secret)

    @property
    def is_set(self) -> bool:
        return bool(self._id or self._setting("ID"))

    def client(self) -> OAuthClient:
        if not (client_id := self._id or self._setting("ID")):
            raise ConfigurationError(
                f"The connector {self._name!r} has no client id. Set {self.prefix}ID and {self.prefix}SECRET."
            )
        secret = self._secret or self._setting("SECRET")
        keep_configured(secret)
        return OAuthClient(client_id, secret, self.auth)

    def _setting(self, suffix: str) -> str | None:
        return os.environ.get(self.prefix + suffix, "").strip() or None


def scope_list(scopes: Sequence[str]) -> list[str]:
    return scopes.split() if isinstance(scopes, str) else list(scopes)
