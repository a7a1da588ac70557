"""`app.connections`: connects, disconnects and lists grants."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from onceward.base.errors import (
    ConfigurationError,
    ConflictError,
    InvalidInputError,
    NotAllowedError,
    NotFoundError,
    choices,
)
from onceward.base.names import DEFAULT_TENANT, check_actor, check_tenant
from onceward.base.redaction import keep_secret
from onceward.connectors.connector import (
    Connector,
    Credential,
    IssuedCredential,
    IssuerError,
    Kind,
    OAuth,
    is_header_value,
)
from onceward.connectors.http import SharedTransport
from onceward.connectors.registration import DiscoveredOAuth, ImpliedOAuth, Registrations
from onceward.connectors.vault import CredentialStore
from onceward.ledger import grants
from onceward.ledger.grants import Grant, GrantStatus, LockedGrant, Slot

_SHORTEST, _LONGEST = 8, 16_000
_MAX_PAGE = 1000


@dataclass(frozen=True)
class Connection:
    """The status of one grant. It holds no secret."""

    connector: str
    kind: Kind
    tenant: str
    per_actor: bool
    actor: str | None
    """Whose grant; None for the tenant's."""
    status: GrantStatus
    reason: str | None
    """Why it is dead."""
    account: str | None
    connected_by: str | None
    renewed_at: datetime | None


class Connections:
    """Manages grants. `actor` says who acts and, for a `per_actor` connector, whose grant is meant."""

    def __init__(
        self,
        connectors: Mapping[str, Connector],
        store: CredentialStore,
        registrations: Registrations,
        network: SharedTransport,
    ) -> None:
        self._registrations = registrations
        self._connectors = connectors
        self._store = store
        self._grants, self._vault = store.grants, store.vault
        self._network = network

    def all(self, *, tenant: str = DEFAULT_TENANT) -> list[Connection]:
        """Each connector, with one entry for each of its grants."""
        stored = self._grants.listed(check_tenant(tenant))
        return [
            self._describe(grant)
            for name, connector in self._in_use().items()
            for grant in [each for each in stored if each.connector == name and bool(each.actor) == connector.per_actor]
            or [Grant(tenant, name, "")]
        ]

    def get(self, name: str, *, actor: str, tenant: str = DEFAULT_TENANT) -> Connection:
        return self._describe(self._grants.read(self._slot(name, tenant, actor))[0])

    def connect(
        self, name: str, secret: str, *, actor: str, tenant: str = DEFAULT_TENANT, client_id: str | None = None
    ) -> Connection:
        """Store an `ApiKey`'s key, or a `client_id` and its secret, which are tried first."""
        slot, connector = self._slot(name, tenant, actor), self._connectors[name]
        if connector.kind == "oauth":
            raise InvalidInputError(
                f"{name} needs a person's consent.", hint=f"Use `onceward connect {name}`, or the console."
            )
        if not (is_header_value(secret) and _SHORTEST <= len(secret) <= _LONGEST):
            raise InvalidInputError(f"A secret is {_SHORTEST} to {_LONGEST:,} printable ASCII characters on one line.")
        wanted = connector.kind == "client_credentials"
        if not (is_header_value(client_id) if wanted else client_id is None):
            raise InvalidInputError(f"{name} takes {'a client id and its secret' if wanted else 'only a key'}.")
        keep_secret(secret, tenant)
        self._prepare(slot)
        if not wanted:
            return self._save(slot, IssuedCredential(Credential(secret)), actor)
        given = Credential(client_id=client_id, client_secret=secret)
        return self._save(slot, connector._renew(self._network.client(), given), actor)

    def begin(self, name: str, redirect_uri: str, *, actor: str, tenant: str = DEFAULT_TENANT) -> str:
        """The URL of the provider's consent page. It is good for ten minutes, once, and for this actor only."""
        slot, connector = self._slot(name, tenant, actor), self._find(name)
        state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
        keep_secret(verifier)
        form = {"code_verifier": verifier, "redirect_uri": redirect_uri}
        self._prepare(slot)
        if isinstance(connector, DiscoveredOAuth):
            form["registration"] = self._registrations.register(connector, redirect_uri)
        url = self._oauth(name, form.get("registration"))._consent_url(redirect_uri, state, verifier)
        sealed = self._vault.seal(form, (tenant, name, actor, "consent"))
        grants.save_oauth_state(self._grants.database, state, tenant, actor, name, sealed)
        return url

    def finish(self, query: Mapping[str, str], *, actor: str, tenant: str = DEFAULT_TENANT) -> Connection:
        """Complete an OAuth consent. `query` holds the parameters of the provider's redirect."""
        begun = grants.take_oauth_state(
            self._grants.database, query.get("state", ""), check_tenant(tenant), check_actor(actor)
        )
        if begun is None:
            raise NotAllowedError(
                "This authorization has expired, was used, or was begun by someone else. Begin again."
            )
        name, sealed = begun
        slot, code = self._slot(name, tenant, actor), query.get("code", "")
        if query.get("error") == "access_denied":
            raise IssuerError(f"{name} was not connected: consent was refused at the provider (access_denied).")
        if "error" in query or not is_header_value(code):
            raise IssuerError(f"{name} was not connected: the provider answered {query.get('error', 'no code'):.100}.")
        form = self._vault.open(sealed, (tenant, name, actor, "consent")) | {"code": code}
        keep_secret(code, tenant)
        keep_secret(form["code_verifier"])
        last = self._grants.read(slot)[0].account
        oauth = self._oauth(name, form.pop("registration", None))
        return self._save(slot, oauth._exchange_code(self._network.client(), form, query, last), actor)

    def disconnect(self, name: str, *, actor: str, tenant: str = DEFAULT_TENANT) -> Connection:
        """Erase the secrets. The provider is not told."""
        with self._grants.lock(self._slot(name, tenant, actor)) as grant:
            if grant.row.sealed:
                grant.record("disconnected", actor)
            vars(grant.row).update(vars(Grant(*grant.row.slot, version=grant.row.version + 1)))
        if isinstance(connector := self._connectors[name], DiscoveredOAuth):
            self._registrations.erase_unused(connector)
        return self._describe(grant.row)

    def trail(
        self,
        name: str,
        *,
        tenant: str = DEFAULT_TENANT,
        owner: str | None = None,
        before: int | None = None,
        limit: int = 50,
    ) -> list[grants.GrantEvent]:
        """Each use, refresh and change, newest first.

        `owner` keeps to one person's grant. `before` is the id of the last entry of the previous page.
        """
        self._find(name)
        if not 0 < limit <= _MAX_PAGE or not 0 <= (before or 0) < 2**63:
            raise InvalidInputError(f"Ask for 1 to {_MAX_PAGE:,} at a time, before the id of an entry.")
        with self._grants.database.read() as connection:
            return grants.event_page(
                connection, check_tenant(tenant), name, owner and check_actor(owner), before, limit
            )

    def reencrypt(self) -> int:
        """Seal every tenant's grants with the first key, and return how many changed."""
        changed, faults = 0, []
        for seen in self._grants.listed(None):
            try:
                with self._grants.lock(seen.slot) as grant:
                    if (sealed := grant.row.sealed) and not self._vault.is_current(sealed):
                        grant.row.sealed = self._vault.seal(self._vault.open(sealed, seen.slot), seen.slot)
                        grant.record("reencrypted", None)
                        changed += 1
            except ConfigurationError as error:
                faults.append(error)
        if faults:
            raise ConfigurationError(f"{changed} re-encrypted, and {len(faults)} could not be. The first: {faults[0]}")
        return changed

    def _begun(self, query: Mapping[str, str], *, actor: str, tenant: str) -> str | None:
        """The connector that `finish` would connect."""
        return grants.connector_of_oauth_state(self._grants.database, query.get("state", ""), tenant, actor)

    def _waiters(self, name: str, limit: int, *, actor: str, tenant: str) -> list[str]:
        return self._grants.waiters(self._slot(name, tenant, actor), limit)

    def _prepare(self, slot: Slot) -> None:
        """Check the vault's key, so that a process with the wrong one cannot store a grant that workers cannot open."""
        self._store.open(self._grants.read(slot)[0])
        self._vault.prepare()

    def _save(self, slot: Slot, issued: IssuedCredential, actor: str) -> Connection:
        account = issued.credential.account

        def accept(grant: LockedGrant) -> bool:
            # What was approved, or is being looked up, was meant for the account that was connected then.
            if grant.row.account not in (None, account):
                raise ConflictError(
                    f"{slot.connector} belongs to the account {grant.row.account}, and this is {account}. "
                    "Choose the same one, or disconnect it first."
                )
            grant.row.connected_by = actor
            grant.record("connected", actor, account or "")
            return True

        self._store.save(self._connectors[slot.connector], slot, issued, accept, actor)
        return self._describe(self._grants.read(slot)[0])

    def _find(self, name: str) -> Connector:
        if name not in self._connectors:
            raise NotFoundError(f"There is no connector {name!r:.80}. {choices(str(name), self._connectors)}")
        return self._connectors[name]

    def _in_use(self) -> dict[str, Connector]:
        """Return the connectors, without those of MCP servers that have never asked for OAuth."""
        known = self._registrations.discovered()
        return {name: x for name, x in self._connectors.items() if name in known or not isinstance(x, ImpliedOAuth)}

    def _oauth(self, name: str, registration: str | None) -> OAuth:
        if not isinstance(connector := self._registrations.resolve(self._find(name), registration), OAuth):
            raise InvalidInputError(
                f"{name} has no consent page.", hint=f"Give it its secret with `onceward connect {name}`."
            )
        return connector

    def _slot(self, name: str, tenant: str, actor: str) -> Slot:
        check_actor(actor)
        return Slot(check_tenant(tenant), name, actor if self._find(name).per_actor else "")

    def _describe(self, grant: Grant) -> Connection:
        connector = self._connectors[grant.connector]
        return Connection(
            connector=grant.connector,
            kind=connector.kind,
            tenant=grant.tenant,
            per_actor=connector.per_actor,
            actor=grant.actor or None,
            status="connected" if grant.status == "missing" and connector._uses_app_credentials() else grant.status,
            reason=grant.reason,
            account=grant.account,
            connected_by=grant.connected_by,
            renewed_at=None if grant.renewed_at is None else datetime.fromtimestamp(round(grant.renewed_at, 3), UTC),
        )
