"""Joins an app's connectors to its ledger, its hops and its sweep."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from onceward.app.runtime import Services
from onceward.base.errors import ConfigurationError
from onceward.catalog.mcp.config import expand, may_use_oauth
from onceward.connectors import Connections, Connector
from onceward.connectors.broker import CredentialBroker
from onceward.connectors.http import SharedTransport
from onceward.connectors.refresh import KeepAlive, TokenRefresher
from onceward.connectors.registration import ImpliedOAuth, Registrations
from onceward.connectors.vault import CredentialStore, Vault
from onceward.ledger.grants import Grants


def wire_connectors(services: Services, connectors: Sequence[Connector]) -> Connections:
    by_name, ledger = _by_name(connectors), services.ledger
    by_name |= {each.name: each for each in _implied(services) if each.name not in by_name}
    grants, network = Grants(ledger.database), SharedTransport()
    # With Postgres there may be other machines, and each would make a key of its own.
    vault = Vault(services.settings.home / "vault.key" if ledger.database.sqlite else None)
    store = CredentialStore(grants, vault, services.dispatcher.deliver)
    registrations = Registrations(store, network, services.name)
    if by_name:
        refresher = TokenRefresher(store, registrations, network, ledger.timeouts)
        keep_alive = KeepAlive(by_name, grants, refresher)
        services.runtime.credentials = CredentialBroker(by_name, grants, refresher, registrations, network)
        services.periodic_tasks += [keep_alive.queue, partial(store.wake_stranded, by_name)]
        services.closers += [refresher.finish, network.close_pools]
        ledger.outbox_handlers.append(keep_alive)
    return Connections(by_name, store, registrations, network)


def _implied(services: Services) -> Iterator[Connector]:
    """Yield a connector for each MCP server with only a URL. Two of one name get none: they would share a token."""
    urls = defaultdict[str, set[str]](set)
    for server in (x for each in services.catalogs.values() for x in each.declared.values() if may_use_oauth(x)):
        urls[server.name].add(server.url or "")
    for name, (url, *others) in urls.items():
        with suppress(ConfigurationError):  # Its variable is not set, or no token may be sent there.
            if not others:
                yield ImpliedOAuth(name, base_url=expand(url))


def _by_name(connectors: Iterable[Connector]) -> dict[str, Connector]:
    by_name: dict[str, Connector] = {}
    for each in connectors:
        if not isinstance(each, Connector) or type(each) is Connector:
            raise ConfigurationError(
                f"Onceward(connectors=) was given a {type(each).__name__}. "
                "Use OAuth, ClientCredentials, ApiKey or a preset from onceward.connectors."
            )
        if by_name.setdefault(each.name, each) is not each:
            raise ConfigurationError(f"Two connectors are named {each.name!r}. Rename one.")
    return by_name
