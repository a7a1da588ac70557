"""Tells the engine that a run has work, and delivers the outbox.

The ledger is written first, so the engine may lose any request: the sweep makes it again.
"""

import logging
from collections.abc import Sequence
from typing import Protocol

from onceward.base.errors import LedgerError, TryLater
from onceward.base.redaction import explain
from onceward.base.threads import time_left
from onceward.ledger import outbox
from onceward.ledger.rows import RunRow
from onceward.ledger.store import Ledger
from onceward.state.decide import ENDED, Wait, decide
from onceward.state.facts import KINDS, Fact, Reconnected, TimerFired, WriteUndone
from onceward.telemetry.tracing import committed

DELIVERIES_AT_ONCE = 4
"""How many deliveries may be under way to each receiver."""
_HOLD = 120  # Longer than any one delivery takes.
_LONGEST_BACK_OFF = 300
_PER_STEP = 50
_SWEEP_BATCH = 200

logger = logging.getLogger("onceward")


class Engine(Protocol):
    """What takes a run's steps. It may lose any of these requests, and none of them raises."""

    def start(self, runs: Sequence[RunRow]) -> None:
        """Begin a segment of each run."""

    def wake(self, run: RunRow) -> None:
        """Wake the run's segment, which has a signal to read."""

    def dismiss(self, run: RunRow) -> None:
        """Wake a segment that has been replaced, so that it ends."""

    def deliver(self, queues: Sequence[tuple[str, str]]) -> None:
        """Drain the outbox for each run and kind."""

    def holds(self, run_id: str) -> bool:
        """Whether the engine has this run queued for certain, so that the sweep can skip it."""


class Dispatcher:
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        self.engine = engine
        self._ledger = ledger

    def send_signal(self, run_id: str, signal: Fact) -> None:
        with self._ledger.lock(run_id) as run:
            run.send_signal(signal)
        self.notify(run.row)

    def notify(self, run: RunRow) -> None:
        if run.owner is None:
            self.enqueue([run])
        else:
            self.engine.wake(run)

    def enqueue(self, runs: Sequence[RunRow]) -> None:
        if runs:
            self.engine.start(runs)

    def deliver(self, items: Sequence[outbox.Item]) -> None:
        if queues := dict.fromkeys((item.run_id, item.kind) for item in items if item.kind != outbox.SIGNAL):
            self.engine.deliver(list(queues))
        for item in (each for each in items if each.kind == outbox.SIGNAL):
            try:
                self._deliver_signal(item)
            except LedgerError as error:
                logger.warning("Outbox item %s of %s stays for the sweep: %s", item.id, item.run_id, error)

    def sweep(self) -> dict[str, int]:
        """Enqueue every overdue run, and drain the outbox. It fences nobody: a claim may still lose."""
        if not self._ledger.has_overdue():
            return {"offered": 0, "outbox": 0}
        offered = 0
        while runs := self._ledger.take_overdue(_SWEEP_BATCH, self.engine.holds):
            self.enqueue(runs)
            offered += len(runs)
            if len(runs) < _SWEEP_BATCH or offered >= 50 * _SWEEP_BATCH:
                break
        with self._ledger.database.read() as connection:
            now = self._ledger.database.now(connection)
            items = outbox.overdue(connection, now, 5 * _SWEEP_BATCH)
        if items:
            with self._ledger.database.write() as connection:
                outbox.postpone(connection, items, now + self._ledger.timeouts.patience)
            self.deliver(items)
        return {"offered": offered, "outbox": len(items)}

    def _deliver_signal(self, item: outbox.Item) -> None:
        if item.body["kind"] not in KINDS:
            return  # A newer version wrote it, and will deliver it.
        with self._ledger.lock(item.body["to"]) as run:
            # Taken out and put in by one transaction, so it arrives exactly once.
            if not outbox.remove(run.connection, item):
                return
            signal = KINDS[item.body["kind"]].model_validate(item.body["fact"])
            if run.row.status in ENDED and not isinstance(signal, TimerFired | Reconnected | WriteUndone):
                return  # A parent's or a child's signal comes too late to matter.
            before = run.decision
            after = decide(run.send_signal(signal).state)
            # As when one child of many ends. Waking the run would cost the engine three executions, to wait again.
            if only_waits := isinstance(before, Wait) and after == before and not run.leased:
                run.commit()
        if only_waits:
            committed(run.row, run.appended)
            self.deliver(run.outbox_items)
        else:
            self.notify(run.row)


def deliver_notices(ledger: Ledger, run_id: str, kind: str) -> int:
    """Deliver a run's notices in order, up to the first that fails. Returns how many were delivered."""
    handler, database = next((each for each in ledger.outbox_handlers if each.kind == kind), None), ledger.database
    for delivered in range(_PER_STEP):
        if delivered and time_left() < _HOLD:
            return delivered  # The sweep finds the rest.
        with database.write() as connection:
            now = database.now(connection)
            item = outbox.take_next(connection, run_id, kind, now, now + _HOLD, ledger.timeouts)
        if item is None:
            return delivered
        try:
            if handler is None:
                raise TryLater("it is no longer configured", 3600)
            handler.deliver(item)
        except Exception as error:
            asked = error.seconds if isinstance(error, TryLater) else None
            pause = min(2.0 ** min(item.attempts, 20), _LONGEST_BACK_OFF) if asked is None else asked
            logger.warning("A notice of %s for %s waits %.0f s: %s", run_id, kind, pause, explain(error))
            with database.write() as connection:
                outbox.put_back(connection, item, database.now(connection) + pause)
            return delivered
        with database.write() as connection:
            outbox.remove(connection, item)
    return _PER_STEP
