"""Bearer tokens. Only a digest is stored: the secret is 256 random bits, so a slow hash would add nothing."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import delete, or_, select

from onceward.ledger import schema
from onceward.ledger.database import Database

TokenKind = Literal["api", "link", "session"]

_tokens = schema.tokens.c


@dataclass(frozen=True)
class Token:
    id: str
    kind: TokenKind
    tenant: str
    actor: str
    scopes: frozenset[str]
    created_at: float
    expires_at: float | None


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def issue(
        self,
        kind: TokenKind,
        tenant: str,
        actor: str,
        scopes: Collection[str],
        lifetime: float | None,
        made_from: str | None = None,
    ) -> tuple[Token, str]:
        """The record, and the secret, which cannot be had again. Revoking `made_from` revokes this one too."""
        secret = f"onceward_{secrets.token_urlsafe(32)}"
        with self._database.write() as connection:
            now = self._database.now(connection)
            connection.execute(delete(schema.tokens).where(_tokens.expires_at <= now))
            expires_at = None if lifetime is None else now + lifetime
            token = Token(f"tok_{secrets.token_hex(6)}", kind, tenant, actor, frozenset(scopes), now, expires_at)
            row = vars(token) | {"scopes": " ".join(sorted(scopes)), "digest": _digest(secret), "made_from": made_from}
            connection.execute(schema.tokens.insert(), row)
        return token, secret

    def check(self, secret: str, kind: TokenKind) -> Token | None:
        with self._database.read() as connection:
            query = select(schema.tokens).where(_tokens.digest == _digest(secret), _tokens.kind == kind)
            row = connection.execute(query.where(_alive(self._database.now(connection)))).first()
        return _read(row) if row else None

    def listed(self, tenant: str | None) -> list[Token]:
        with self._database.read() as connection:
            query = select(schema.tokens).where(_tokens.kind == "api", _alive(self._database.now(connection)))
            if tenant is not None:
                query = query.where(_tokens.tenant == tenant)
            return [_read(row) for row in connection.execute(query.order_by(_tokens.created_at))]

    def revoke(self, token_id: str) -> bool:
        """Delete a token and those made from it; False if there is none. Of two concurrent calls, one gets True."""
        if not (token_id.isascii() and token_id.isprintable()):
            return False
        with self._database.write() as connection:
            family = or_(_tokens.id == token_id, _tokens.made_from == token_id)
            return connection.execute(delete(schema.tokens).where(family)).rowcount > 0


def _alive(now: float) -> Any:
    return _tokens.expires_at.is_(None) | (_tokens.expires_at > now)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode("utf-8", "surrogatepass")).hexdigest()


def _read(row: Any) -> Token:
    return Token(row.id, row.kind, row.tenant, row.actor, frozenset(row.scopes.split()), row.created_at, row.expires_at)
