"""Finds out who a request is from. Without a token, or an answer from the user's own function, it is nobody."""

from collections.abc import Callable

import flask

from onceward.app.tokens import Token, Tokens
from onceward.base.errors import ConfigurationError
from onceward.definitions.approval import Principal

Authenticate = Callable[[flask.Request], Principal | None]


class Access:
    def __init__(self, tokens: Tokens, authenticate: Authenticate | None) -> None:
        self.tokens = tokens
        self._authenticate = authenticate

    def by_bearer(self, request: flask.Request) -> Principal | None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        token = self.tokens.check(secret.strip(), "api") if scheme.lower() == "bearer" else None
        return principal_of(token) if token else None

    def by_host(self, request: flask.Request) -> Principal | None:
        """Identify by the user's `authenticate`. That may read a cookie, so callers must guard against CSRF."""
        found = self._authenticate(request) if self._authenticate else None
        if not isinstance(found, Principal | None):
            raise ConfigurationError("Onceward(authenticate=) must return a Principal, or None to refuse.")
        return found


def principal_of(token: Token) -> Principal:
    return Principal(token.actor, token.tenant, token.scopes)
