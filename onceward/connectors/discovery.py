"""Finds an MCP server's authorization server (RFC 9728, RFC 8414 and OpenID Connect), and registers there (RFC 7591).

The `mcp` package knows the addresses and the documents. Its own client is not used: it waits for the person inside a
request, and refreshes without a lease.
"""

import ipaddress
import socket
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
import httpx2
from mcp.client.auth import OAuthFlowError, OAuthRegistrationError, utils
from mcp.client.auth.oauth2 import check_registration_usable
from mcp.shared.auth import (
    DEFAULT_GRANT_TYPES,
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthMetadata,
    ProtectedResourceMetadata,
)
from mcp.shared.auth_utils import check_resource_allowed, resource_url_from_server_url
from pydantic import BaseModel, ValidationError

from onceward.base.redaction import explain, keep_configured
from onceward.connectors.connector import IssuerError, OAuthClient, is_header_value
from onceward.connectors.http import is_loopback, is_secure

MAX_BYTES = 2**18

_TIMEOUT = 10
_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
_AUTH_METHODS = ("client_secret_post", "none", "client_secret_basic")

_Document = TypeVar("_Document", bound=BaseModel)


@dataclass(frozen=True)
class Discovered:
    resource: str
    scope: str | None
    metadata: OAuthMetadata


def discover(http: httpx.Client, url: str, scopes: Sequence[str] = ()) -> Discovered:
    """Find a server's issuer, sending no credential and following no redirect. Its scopes are the default."""
    server = httpx.URL(url)
    canonical = resource_url_from_server_url(str(server.copy_with(query=None)))
    challenge = _challenge(http, url)
    named = utils.extract_resource_metadata_from_www_auth(challenge)
    places = utils.build_protected_resource_metadata_discovery_urls(named and _checked(named, server), url)
    protected = _first(http, places, ProtectedResourceMetadata)
    if protected is None:  # Under the protocol of March 2025, a server is its own issuer.
        resource, listed = canonical, None
    else:
        resource, listed = str(protected.resource), _checked(str(protected.authorization_servers[0]), server)
        if not check_resource_allowed(canonical, resource):
            raise _refusal(f"The OAuth metadata of {server.host} is for another server, {resource:.200}.")
    metadata = _issuer_metadata(http, server, listed)
    scope = " ".join(scopes) or utils.get_client_metadata_scopes(
        utils.extract_scope_from_www_auth(challenge), protected
    )
    # Given no scope, the helper would ask for every one that the issuer has.
    scope = scope and utils.get_client_metadata_scopes(scope, None, metadata, DEFAULT_GRANT_TYPES)
    return Discovered(resource, scope or None, metadata)


def register(http: httpx.Client, found: Discovered, redirect_uri: str, app_name: str) -> OAuthClient:
    """Ask the issuer for a new client."""
    url = str(found.metadata.registration_endpoint)
    offered = found.metadata.token_endpoint_auth_methods_supported or ["client_secret_basic"]
    method = next((each for each in _AUTH_METHODS if each in offered), "none")
    wanted = OAuthClientMetadata.model_validate(
        {
            "client_name": app_name,
            "redirect_uris": [redirect_uri],
            "scope": found.scope,
            "token_endpoint_auth_method": method,
            "application_type": "native" if is_loopback(httpx.URL(redirect_uri).host) else "web",
        }
    )
    status, body = _fetch(http, "POST", url, wanted.model_dump(mode="json", exclude_none=True))
    host = httpx.URL(url).host
    if status not in (200, 201):
        raise _refusal(f"{host} did not register a client (HTTP {status}): {body[:300].decode(errors='replace')}")
    try:
        client = OAuthClientInformationFull.model_validate_json(body)
        keep_configured(client.client_secret)
        check_registration_usable(client)
    except ValidationError:  # Its text would quote the secret.
        raise _refusal(f"{host} answered the registration with no usable client.") from None
    except OAuthRegistrationError as error:
        raise _refusal(f"{error}.") from None
    if not is_header_value(client.client_id):
        raise _refusal(f"{host} answered the registration with no usable client.")
    given = client.token_endpoint_auth_method or method
    secret = None if given == "none" else client.client_secret
    return OAuthClient(client.client_id, secret, "basic" if given == "client_secret_basic" else "body")


def check_response_issuer(query: Mapping[str, str], metadata: Mapping[str, Any]) -> None:
    """A code from one issuer must not be sent to another (RFC 9207)."""
    try:
        utils.validate_authorization_response_iss(query.get("iss"), OAuthMetadata.model_validate(metadata))
    except OAuthFlowError as error:
        raise _refusal(f"{error}.") from None


def _issuer_metadata(http: httpx.Client, server: httpx.URL, listed: str | None) -> OAuthMetadata:
    issuer = listed or f"{server.scheme}://{server.netloc.decode()}"
    places = utils.build_oauth_authorization_server_metadata_discovery_urls(listed, str(server))
    if (metadata := _first(http, places, OAuthMetadata)) is None:
        raise _refusal(f"{issuer:.200} publishes no OAuth metadata.")
    if not utils.issuers_match(str(metadata.issuer), issuer):
        raise _refusal(f"The OAuth metadata of {issuer:.200} is for another issuer, {metadata.issuer!s:.200}.")
    for endpoint in (metadata.authorization_endpoint, metadata.token_endpoint, metadata.registration_endpoint):
        if endpoint:
            _checked(str(endpoint), httpx.URL(issuer))
    if "S256" not in (metadata.code_challenge_methods_supported or ()):
        raise _refusal(f"{issuer:.200} does not offer PKCE with S256, which MCP requires.")
    return metadata


def _checked(text: str, source: httpx.URL) -> str:
    """Check a URL that `source` gave: it may be neither less secure than `source` nor in a more private network."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not is_secure(url) or url.userinfo or (source.scheme, url.scheme) == ("https", "http"):
        raise _refusal(f"{source.host} names {text:.200} for OAuth, which is not an https URL without a password.")
    near = url.host == source.host or (is_loopback(source.host) and is_loopback(url.host))
    if not near and (_is_local(url.host) or (_is_private(url.host) and not _is_private(source.host))):
        raise _refusal(f"{source.host} names the private address {url.host} for OAuth.")
    return text


def _is_private(host: str) -> bool:
    return not all(each.is_global for each in _addresses(host))


def _is_local(host: str) -> bool:
    return any(each.is_loopback or each.is_link_local or each.is_unspecified for each in _addresses(host))


def _addresses(host: str) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    try:
        return [ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):
        return []  # No request will reach it either.


def _challenge(http: httpx.Client, url: str) -> httpx2.Response:
    """How the server answers a request without a token, in the type that the helpers take."""
    accept = {"Accept": "application/json, text/event-stream"}
    try:
        with http.stream("POST", url, json=_PING, headers=accept, timeout=_TIMEOUT) as response:
            return httpx2.Response(response.status_code, headers=response.headers.raw)
    except httpx.HTTPError as error:
        raise IssuerError(f"{httpx.URL(url).host} did not answer: {explain(error)}") from None


def _first(http: httpx.Client, urls: Iterable[str], kind: type[_Document]) -> _Document | None:
    for url in dict.fromkeys(urls):
        status, body = _fetch(http, "GET", url)
        try:
            if status == 200:
                return kind.model_validate_json(body)
        except ValidationError:
            continue  # Many sites answer every path with their front page.
    return None


def _fetch(http: httpx.Client, method: str, url: str, json: Any = None) -> tuple[int, bytes]:
    host, body, deadline = httpx.URL(url).host, b"", time.monotonic() + _TIMEOUT
    try:
        with http.stream(method, url, json=json, headers={"Accept-Encoding": "identity"}, timeout=_TIMEOUT) as response:
            if response.status_code >= 500 or response.status_code == 429:
                raise IssuerError(f"{host} answered HTTP {response.status_code}. Try again later.")
            for piece in response.iter_bytes():
                if len(body := body + piece) > MAX_BYTES:
                    return response.status_code, b""
                if time.monotonic() > deadline:
                    raise IssuerError(f"{host} did not answer in time.")
    except httpx.HTTPError as error:
        raise IssuerError(f"{host} did not answer: {explain(error)}") from None
    return response.status_code, body


def _refusal(message: str) -> IssuerError:
    return IssuerError(message, "client")
