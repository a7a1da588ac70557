"""Which metadata is believed. The transport is a mock, so no request leaves the process."""

import socket

import httpx
import pytest

from onceward import OncewardError
from onceward.connectors.discovery import MAX_BYTES, discover

SERVER, ISSUER = "https://shop.example/mcp", "https://login.example/acme"
PROTECTED = "https://shop.example/.well-known/oauth-protected-resource/mcp"
METADATA = "https://login.example/.well-known/oauth-authorization-server/acme"


@pytest.fixture(autouse=True)
def _names(monkeypatch):
    """No name server is asked."""
    look_up = socket.getaddrinfo

    def resolve(host, port):
        address = "10.0.0.5" if host == "vault.example" else "1.2.3.4" if host.endswith(".example") else host
        return look_up(address, port, flags=socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)


def protected(**changes):
    return {"resource": SERVER, "authorization_servers": [ISSUER]} | changes


def metadata(**changes):
    endpoints = {f"{each}_endpoint": f"{ISSUER}/{each}" for each in ("authorization", "token", "registration")}
    return {"issuer": ISSUER, "code_challenge_methods_supported": ["S256"], **endpoints} | changes


def challenge(fields):
    return httpx.Response(401, headers={"WWW-Authenticate": f"Bearer {fields}"})


def found(changes, url=SERVER):
    answers = {PROTECTED: protected(), METADATA: metadata()} | changes

    def answer(request):
        assert (request.url.scheme, request.url.host.endswith(".example")) == ("https", True)
        given = answers.get(str(request.url)) or httpx.Response(404)
        return httpx.Response(200, json=given) if isinstance(given, dict) else given

    return discover(httpx.Client(transport=httpx.MockTransport(answer)), url)


@pytest.mark.parametrize(
    "changes",
    [
        {SERVER: challenge(f'resource_metadata="{SERVER}/about"'), f"{SERVER}/about": protected(), PROTECTED: None},
        {PROTECTED: httpx.Response(200, text="<html>"), PROTECTED.removesuffix("/mcp"): protected()},
        {METADATA: None, f"{ISSUER}/.well-known/openid-configuration": metadata()},
        {
            PROTECTED: None,
            "https://shop.example/.well-known/oauth-authorization-server": metadata(issuer="https://shop.example/"),
        },
    ],
    ids=["named by the 401", "at the root", "OpenID Connect", "its own issuer"],
)
def test_metadata_is_found_wherever_the_protocol_allows(changes):
    result = found(changes)
    assert (result.resource, str(result.metadata.token_endpoint)) == (SERVER, f"{ISSUER}/token")


def test_a_default_port_and_a_query_are_no_part_of_the_resource():
    assert found({}, "https://Shop.example:443/mcp?team=1").resource == SERVER


def test_only_the_scopes_that_the_server_names_are_asked_for():
    offered = {METADATA: metadata(scopes_supported=["read", "write", "admin", "offline_access"])}
    assert found(offered).scope is None
    offered[PROTECTED] = protected(scopes_supported=["read", "write"])
    assert found(offered).scope == "read write offline_access"
    assert found(offered | {SERVER: challenge('scope="read"')}).scope == "read offline_access"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({PROTECTED: protected(resource="https://other.example/mcp")}, "for another server"),
        ({PROTECTED: protected(resource=f"{SERVER}-other")}, "for another server"),
        ({METADATA: metadata(issuer="https://login.example/globex")}, "for another issuer"),
        ({SERVER: challenge('resource_metadata="http://shop.example/about"')}, "not an https URL"),
        ({PROTECTED: protected(authorization_servers=["http://login.example/acme"])}, "not an https URL"),
        ({METADATA: metadata(authorization_endpoint="http://login.example/go")}, "not an https URL"),
        ({METADATA: metadata(registration_endpoint="http://login.example/new")}, "not an https URL"),
        ({METADATA: metadata(token_endpoint="http://localhost/token")}, "not an https URL"),
        ({METADATA: metadata(token_endpoint="https://127.0.0.1/token")}, "private address"),
        ({METADATA: metadata(token_endpoint="https://127.1/token")}, "private address"),
        ({METADATA: metadata(token_endpoint="https://vault.example/token")}, "private address"),
        ({METADATA: httpx.Response(302, headers={"Location": "http://login.example/"})}, "publishes no OAuth"),
        ({METADATA: metadata(code_challenge_methods_supported=["plain"])}, "PKCE"),
        ({METADATA: metadata(padding="x" * MAX_BYTES)}, "publishes no OAuth"),
        ({PROTECTED: httpx.Response(503)}, "HTTP 503"),
    ],
)
def test_metadata_that_does_not_match_or_leads_off_https_is_refused(changes, said):
    with pytest.raises(OncewardError, match=said):
        found(changes)
