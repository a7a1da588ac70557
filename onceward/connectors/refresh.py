"""Refreshes tokens before they are needed, with one refresher at a time across processes.

A refresh token may be good for one use, and a second use may revoke the grant. So the refresher takes a lease in one
short transaction, asks the issuer with no lock held, and commits in another. Everyone else waits, and reads again.
"""

import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from onceward.base.errors import ConfigurationError, LedgerError, OncewardError
from onceward.base.threads import spawn
from onceward.connectors.connector import Connector, Credential, IssuerError
from onceward.connectors.http import SharedTransport
from onceward.connectors.registration import Registrations
from onceward.connectors.vault import CredentialStore
from onceward.definitions.toolbox import ReconnectError
from onceward.ledger.grants import KEEP_ALIVE, Grant, Grants, LockedGrant, Slot
from onceward.ledger.outbox import Change, Item, Notice
from onceward.ledger.processes import is_dead, this_process
from onceward.ledger.rows import Timeouts

_WAIT_TIMEOUT = 90
_MAX_POLL_INTERVAL = 0.5
# Short, because some issuers honour a spent token for half a minute in case their answer was lost.
_RETRY_DELAY = 15
_KEEP_ALIVE_RETRY = 3600

logger = logging.getLogger("onceward")


class TokenRefresher:
    def __init__(
        self, store: CredentialStore, registrations: Registrations, network: SharedTransport, timeouts: Timeouts
    ) -> None:
        self._registrations = registrations
        self._store = store
        self._grants = store.grants
        self._network = network
        self._timeouts = timeouts
        self._in_flight: Counter[str] = Counter()
        self._changed = threading.Condition()

    def fresh(
        self, connector: Connector, slot: Slot, *, run_id: str = "", by: str | None = None, spent: int | None = None
    ) -> tuple[Credential, int]:
        """A committed credential, and its version. The version `spent` is renewed however fresh it looks.

        Raises ReconnectError, having put `run_id` among the waiters; IssuerError; or ConfigurationError.
        """
        first: int | None = None
        deadline, pause = time.monotonic() + _WAIT_TIMEOUT, 0.01
        while True:
            row, now = self._grants.read(slot)
            first = row.version if first is None else first
            if row.status == "connected":
                # One that is newer than this request is as fresh as can be had, however short its life.
                if row.version != first or (row.version != spent and (row.stale_at is None or now < row.stale_at)):
                    return self._store.open(row), row.version
            elif row.status == "dead" or not connector._uses_app_credentials():
                self._require_reconnect(connector, row, run_id)
                continue
            if self._is_leased(row, now):
                if time.monotonic() > deadline:
                    raise IssuerError("Another worker has been refreshing it for too long.")
                time.sleep(pause := min(pause * 1.5, _MAX_POLL_INTERVAL))
                continue
            try:
                with self._tracked(run_id):
                    self._refresh(connector, row, by)
            except (IssuerError, ConfigurationError):
                if row.version == spent or row.expires_at is None or self._grants.read(slot)[1] >= row.expires_at:
                    raise
                return self._store.open(row), row.version

    def finish(self, run_id: str | None = None) -> None:
        """Wait for the refreshes that this process has begun, for one run or for any.

        A call that was cancelled or timed out leaves its own on a thread, which an exit or a freeze would cut off.
        """
        with self._changed:
            self._changed.wait_for(
                lambda: not (self._in_flight if run_id is None else self._in_flight[run_id]), _WAIT_TIMEOUT
            )

    @contextmanager
    def _tracked(self, run_id: str) -> Iterator[None]:
        with self._changed:
            self._in_flight[run_id] += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= Counter([run_id])
                self._changed.notify_all()

    def _require_reconnect(self, connector: Connector, seen: Grant, run_id: str) -> None:
        """Add a waiter and raise, unless the grant changed. Connecting takes the same lock, so it misses no waiter."""
        with self._grants.lock(seen.slot) as grant:
            if grant.row.version != seen.version:
                return
            if run_id:
                grant.add_waiter(run_id)
        whose = f" for {seen.actor}" if seen.actor else ""
        state = f"must be connected again{whose}. {seen.reason}" if seen.reason else f"is not connected{whose}."
        raise ReconnectError(f"{connector.name} {state}", connector.name)

    def _refresh(self, connector: Connector, seen: Grant, by: str | None) -> None:
        """Refresh under a lease, unless another worker has. Afterwards the grant is newer or dead, or this raises."""
        old = self._store.open(seen)
        self._store.vault.prepare()
        lease = secrets.token_hex(8)
        with self._grants.lock(seen.slot) as grant:
            row = grant.row
            if (row.version, row.status) != (seen.version, seen.status) or self._is_leased(row, grant.now):
                return
            row.lease, row.lease_holder, row.lease_until = lease, this_process(), grant.now + self._timeouts.lease

        def accept(grant: LockedGrant) -> bool:
            # By version and not by lease: a refresher that was thought dead may hold the only token that works.
            if ours := grant.row.version == seen.version:
                grant.record("refreshed", by)
            return ours

        with self._heartbeat(seen.slot, lease):
            try:
                issued = self._registrations.resolve(connector, old.registration)._renew(self._network.client(), old)
            except (IssuerError, ConfigurationError) as error:
                if not self._record_failure(seen, lease, error, by):
                    raise
            else:
                self._store.save(connector, seen.slot, issued, accept, None)

    def _record_failure(self, seen: Grant, lease: str, error: Exception, by: str | None) -> bool:
        """Record a failed refresh, and return whether the grant is now dead or newer. A newer token is not touched."""
        with self._grants.lock(seen.slot) as grant:
            row = grant.row
            if row.lease == lease:
                row.release_lease()
            dead = row.version == seen.version and isinstance(error, IssuerError) and error.source == "grant"
            if dead:
                row.status, row.reason, row.keep_alive_at = "dead", str(error), None
            elif row.version == seen.version and row.stale_at is not None and row.expires_at is not None:
                # While the token lasts, not every request should wait on an issuer that is down.
                row.stale_at = min(max(row.stale_at, grant.now + _RETRY_DELAY), row.expires_at)
            grant.record("died" if dead else "refresh_failed", by, str(error))
            return dead or row.version != seen.version

    @contextmanager
    def _heartbeat(self, slot: Slot, lease: str) -> Iterator[None]:
        """Renews the lease, so that a slow issuer is not taken for a dead refresher."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(self._timeouts.lease / 3):
                with suppress(LedgerError), self._grants.lock(slot) as grant:
                    if grant.row.lease == lease:
                        grant.row.lease_until = grant.now + self._timeouts.lease

        spawn("grant", beat)
        try:
            yield
        finally:
            done.set()

    def _is_leased(self, row: Grant, now: float) -> bool:
        if row.lease_holder is None or row.lease_until is None or row.lease_until <= now:
            return False
        return not (self._timeouts.one_machine and is_dead(row.lease_holder))


class KeepAlive:
    """Refreshes idle grants, so that they do not lapse.

    The sweep only queues them. As an outbox handler the refresh runs in a step of its own, so a slow issuer holds up
    nothing, and no thread is left to be frozen with a rotated token when a serverless invocation returns.
    """

    kind = KEEP_ALIVE

    def __init__(self, connectors: Mapping[str, Connector], grants: Grants, refresher: TokenRefresher) -> None:
        self._connectors = connectors
        self._grants = grants
        self._refresher = refresher

    def queue(self) -> None:
        self._grants.queue_idle(
            [name for name, each in self._connectors.items() if each._keep_alive], _KEEP_ALIVE_RETRY
        )

    def notices(self, change: Change) -> Iterable[Notice]:
        return ()

    def deliver(self, item: Item) -> None:
        slot = Slot(*item.body["slot"])
        if connector := self._connectors.get(slot.connector):
            try:
                self._refresher.fresh(connector, slot, by=KEEP_ALIVE, spent=item.body["version"])
            except OncewardError as error:  # Unless it is dead, it is queued again in an hour.
                logger.warning("%s of the tenant %s was not kept alive: %s", slot.connector, slot.tenant, error)
