"""OAuth for MCP servers from their URL alone, and the clients that were registered for it, kept in the vault."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import httpx

from onceward.base.errors import ConfigurationError
from onceward.base.extras import require_extra
from onceward.base.redaction import keep_configured
from onceward.base.serialization import fingerprint
from onceward.base.units import Duration, positive_seconds
from onceward.connectors.connector import (
    ClientAuth,
    ClientSettings,
    Connector,
    Credential,
    IssuedCredential,
    IssuerError,
    OAuth,
    OAuthClient,
    scope_list,
)
from onceward.connectors.http import SharedTransport
from onceward.connectors.vault import CredentialStore
from onceward.ledger.grants import Grant, Slot

if TYPE_CHECKING:
    from onceward.connectors.discovery import Discovered

_CLIENTS = ".clients"
"""The pseudo-tenant of the clients, which all tenants share. No real tenant's name starts with a dot."""


class DiscoveredOAuth(Connector):
    """OAuth for the MCP server at `base_url`, which names its own issuer. A client is registered there if need be.

    Args:
        scopes: By default, those that the server asks for.
        client_id, client_secret: Of a client that you registered. By default `ONCEWARD_<NAME>_CLIENT_ID` and
            `ONCEWARD_<NAME>_CLIENT_SECRET`.
        keep_alive: A grant that was not refreshed for this long is refreshed, so that it does not lapse.
    """

    kind = "oauth"

    def __init__(
        self,
        name: str,
        *,
        base_url: str,
        scopes: Sequence[str] = (),
        per_actor: bool = False,
        client_id: str | None = None,
        client_secret: str | None = None,
        keep_alive: Duration | None = "7d",
    ) -> None:
        require_extra("mcp", "mcp", f"The connector {name!r}")
        super().__init__(name, base_url=base_url, per_actor=per_actor)
        self._own_client = ClientSettings(name, base_url, client_id, client_secret, "body")
        self._scopes = scope_list(scopes)
        self._keep_alive = None if keep_alive is None else positive_seconds(keep_alive, "keep_alive")
        self._server = fingerprint(str(httpx.URL(base_url).copy_with(query=None, fragment=None)))

    def _was_issued_for(self, credential: Credential) -> bool:
        return (credential.registration or "").startswith(self._server)


class ImpliedOAuth(DiscoveredOAuth):
    """The connector of a server that was given only its URL, and so may need no OAuth at all."""


@dataclass(frozen=True, repr=False)
class _Registration:
    resource: str
    scope: str | None
    metadata: dict[str, Any]
    auth: ClientAuth
    client_id: str | None = None
    """None for the connector's own client, which stays in the settings."""
    client_secret: str | None = None


class _RegisteredOAuth(OAuth):
    """A discovered connector with its addresses and its client filled in."""

    def __init__(self, connector: DiscoveredOAuth, key: str, registration: _Registration) -> None:
        super().__init__(
            connector.name,
            base_url=connector.base_url,
            authorize_url=registration.metadata["authorization_endpoint"],
            token_url=registration.metadata["token_endpoint"],
            scopes=registration.scope or (),
            params={"resource": registration.resource},
        )
        self._connector, self._key, self._registration = connector, key, registration
        keep_configured(registration.client_secret)

    def _client(self) -> OAuthClient:
        stored = self._registration
        if stored.client_id:
            return OAuthClient(stored.client_id, stored.client_secret, stored.auth)
        own = self._connector._own_client.client()
        if self._key != _own_key(self._connector, own.id):
            raise IssuerError("Its client id has changed.", "grant")
        return replace(own, auth=stored.auth)

    def _exchange_code(
        self, http: httpx.Client, form: dict[str, str], query: Mapping[str, str], last: str | None
    ) -> IssuedCredential:
        from onceward.connectors.discovery import check_response_issuer

        check_response_issuer(query, self._registration.metadata)
        issued = super()._exchange_code(http, form, query, last)
        return replace(issued, credential=replace(issued.credential, registration=self._key))

    def _renew(self, http: httpx.Client, old: Credential) -> IssuedCredential:
        try:
            return super()._renew(http, old)
        except IssuerError as error:
            if error.source == "client" and self._registration.client_id:
                error.source = "grant"  # No setting would fix it, and connecting registers a new client.
            raise

    def _is_forgotten(self, http: httpx.Client, redirect_uri: str) -> bool:
        """Whether the issuer has dropped this client. It tells only the browser, so probe it with a dummy code."""
        form = {"grant_type": "authorization_code", "redirect_uri": redirect_uri}
        try:
            self._request_token(http, form | {"code": "none", "code_verifier": secrets.token_urlsafe(48)})
        except IssuerError as error:
            return error.source == "client"
        return False


class Registrations:
    """The registered OAuth clients, stored as grant rows so that they are sealed and re-encrypted with the grants.

    A client is never replaced, since grants may depend on it: a new one takes the next number.
    """

    def __init__(self, store: CredentialStore, network: SharedTransport, app_name: str) -> None:
        self._grants, self._vault = store.grants, store.vault
        self._network = network
        self._app_name = app_name

    def discover(self, connector: DiscoveredOAuth) -> "Discovered":
        from onceward.connectors.discovery import discover  # It loads the `mcp` package.

        found = discover(self._network.client(), connector.base_url, connector._scopes)
        with self._grants.lock(Slot(_CLIENTS, connector.name, "")):  # The empty row says that it uses OAuth.
            return found

    def discovered(self) -> set[str]:
        """The connectors whose servers were found to use OAuth."""
        return {each.connector for each in self._grants.listed(_CLIENTS)}

    def register(self, connector: DiscoveredOAuth, redirect_uri: str) -> str:
        """The key of a client that may use this redirect URI. The issuer is asked for one only if there is none."""
        found = self.discover(connector)
        metadata = found.metadata.model_dump(mode="json", exclude_none=True)
        posts = "client_secret_post" in (found.metadata.token_endpoint_auth_methods_supported or ())
        latest = _Registration(found.resource, found.scope, metadata, "body" if posts else "basic")
        if (own := connector._own_client).is_set:
            return self._save(connector, _own_key(connector, own.client().id), latest)
        if not found.metadata.registration_endpoint:
            raise ConfigurationError(
                f"{metadata['issuer']:.200} does not register clients by itself. Register one there with the redirect "
                f"URI {redirect_uri}, and set {own.prefix}ID and {own.prefix}SECRET."
            )
        stem = f"{connector._server} {fingerprint(metadata['issuer'], found.resource, found.scope, redirect_uri)} "
        rows = {each.actor: each for each in self._rows(connector) if each.actor.startswith(stem)}
        http, key = self._network.client(), f"{stem}{len(rows)}"
        if rows and rows[key].sealed:
            kept = replace(self._load(connector, key), metadata=metadata)
            if not _RegisteredOAuth(connector, key, kept)._is_forgotten(http, redirect_uri):
                return self._save(connector, key, kept)
        from onceward.connectors.discovery import register

        client = register(http, found, redirect_uri, self._app_name)
        new = replace(latest, auth=client.auth, client_id=client.id, client_secret=client.secret)
        return self._save(connector, f"{stem}{len(rows) + 1}", new)

    def resolve(self, connector: Connector, key: str | None) -> Connector:
        """Return the connector that requests tokens for a grant made under this registration."""
        if not connector._was_issued_for(Credential(registration=key)):
            raise connected_elsewhere(connector)
        if key is None or not isinstance(connector, DiscoveredOAuth):
            return connector
        return _RegisteredOAuth(connector, key, self._load(connector, key))

    def erase_unused(self, connector: DiscoveredOAuth) -> None:
        """Erase a connector's clients once its last grant is gone."""
        if not any(
            x.sealed for x in self._grants.listed(None) if x.connector == connector.name and x.tenant != _CLIENTS
        ):
            for row in self._rows(connector):
                with self._grants.lock(row.slot) as grant:
                    grant.row.sealed = None

    def _rows(self, connector: DiscoveredOAuth) -> list[Grant]:
        return [each for each in self._grants.listed(_CLIENTS) if each.connector == connector.name]

    def _load(self, connector: DiscoveredOAuth, key: str) -> _Registration:
        slot = Slot(_CLIENTS, connector.name, key)
        if (sealed := self._grants.read(slot)[0].sealed) is None:
            raise ConfigurationError(f"The client of {connector.name} is not in the vault. Connect it again.")
        return _Registration(**self._vault.open(sealed, slot))

    def _save(self, connector: DiscoveredOAuth, key: str, latest: _Registration) -> str:
        """Store a registration, or update its endpoints. If two workers register at once, the first's client wins."""
        with self._grants.lock(slot := Slot(_CLIENTS, connector.name, key)) as grant:
            kept = _Registration(**self._vault.open(grant.row.sealed, slot)) if grant.row.sealed else latest
            if (issuer := kept.metadata["issuer"]) != latest.metadata["issuer"]:
                raise ConfigurationError(
                    f"The client of {connector.name} belongs to {issuer:.200}, and the server now names "
                    f"{latest.metadata['issuer']:.200}. If that is right, disconnect it everywhere first."
                )
            current = replace(kept, metadata=latest.metadata) if kept.client_id else latest
            grant.row.sealed = self._vault.seal(vars(current), slot)
        return key


def connected_elsewhere(connector: Connector) -> ConfigurationError:
    return ConfigurationError(
        f"{connector.name} was connected to another server than it names now, so its token was not sent. "
        f"Run `onceward connect {connector.name}`."
    )


def _own_key(connector: DiscoveredOAuth, client_id: str) -> str:
    return f"{connector._server} own {fingerprint(client_id)}"
