"""Inngest as an engine: the events of one app. They carry ids only, since the content is in the ledger."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from onceward.base.redaction import explain
from onceward.base.serialization import fingerprint
from onceward.engines.segments import Segment, readable_state
from onceward.ledger import outbox
from onceward.ledger.database import Database
from onceward.ledger.kv import recall, remember
from onceward.ledger.outbox import Change, Item, Notice
from onceward.ledger.rows import RunRow
from onceward.ledger.store import Ledger
from onceward.state.decide import decide, is_write
from onceward.state.facts import RunEnded
from onceward.worker.dispatch import deliver_notices

SWEEP_MINUTES = 30
"""The interval of Inngest's own sweeps. Each is billed, and the free plan has 50,000 executions a month."""
_AWAITED, _OFFERS = "awaited", "offers"
_MOST_OFFERS = 200
_REPEAT_AFTER = 1  # Seconds. By then the first wake-up has usually arrived.

logger = logging.getLogger("onceward")


@dataclass(frozen=True)
class Event:
    name: str
    data: dict[str, Any]
    id: str = ""
    """Inngest's deduplication key. An event that ends a wait never has one."""
    delay: float = 0
    """Seconds before the function that it triggers starts."""

    def as_sent(self) -> dict[str, Any]:
        """The event's payload. Its time is fresh, since a wait ignores an event that looks old."""
        sent = {"name": self.name, "data": self.data, "ts": int((time.time() + self.delay) * 1000)}
        return sent | {"id": self.id} if self.id else sent


@dataclass(frozen=True)
class Subscription:
    """A function on one of the user's own events."""

    id: str
    event: str
    receive: Callable[[str, Mapping[str, Any]], Any]
    """Takes the event's id and data, and returns what it did as JSON."""


@dataclass(frozen=True)
class Cron:
    """A function on a timer."""

    id: str
    expression: str
    fire: Callable[[float], Any]
    """Takes the time for which it was set, and returns what it did as JSON."""


@dataclass(frozen=True)
class Events:
    app: str
    agents: frozenset[str]

    @property
    def wake_name(self) -> str:
        return f"onceward/{self.app}.wake"

    @property
    def signal_name(self) -> str:
        return f"onceward/{self.app}.ring"

    @property
    def ended_signal_name(self) -> str:
        return f"onceward/{self.app}.ring-ended"

    @property
    def orphan_name(self) -> str:
        """The event for runs whose agent is no longer defined. They still need a worker, to get stuck or cancelled."""
        return f"onceward/{self.app}.orphan"

    @property
    def notices_name(self) -> str:
        return f"onceward/{self.app}.notices"

    def notices(self, run: str, kind: str) -> Event:
        return Event(self.notices_name, {"run": run, "kind": kind})

    def later_notices(self, run: str, kind: str, at: float, now: float) -> Event:
        """A delayed `notices` event. It is deduplicated by run, kind and time."""
        return replace(self.notices(run, kind), id=fingerprint(run, kind, at), delay=at - now + 1)

    def run_name(self, agent: str) -> str:
        return f"onceward/{self.app}.run.{agent}"

    def segment(self, segment: Segment) -> Event:
        name = self.run_name(segment.agent) if segment.agent in self.agents else self.orphan_name
        data: dict[str, Any] = {"run": segment.run, "agent": segment.agent, "tenant": segment.tenant}
        data |= {"first": segment.first, "priority": segment.priority, "parent": segment.parent}
        # Throttles are keyed on these. Only a run's first segment shares a key with others, so only starts queue.
        later = segment.number > 1 and f"{segment.run} {segment.number}"
        data |= {"start": later or "any", "tenant_start": later or segment.tenant}
        return Event(name, data | {"segment": segment.number, "seq": segment.seq, "onceward": self.app})

    def ended(self, about: dict[str, Any]) -> Event:
        return Event(f"onceward/{self.app}.ended", about, id=f"{about['run']}-ended-{about['seq']}")

    def wake(self, run: str, *, ended: bool = False) -> Event:
        return Event(
            self.wake_name, {"run": run} | ({"ended": True} if ended else {}), delay=0 if ended else _REPEAT_AFTER
        )

    def signal(self, run: str) -> Event:
        return Event(self.signal_name, {"run": run})


Send = Callable[[Sequence[Event]], list[str]]
"""Returns the ids that Inngest gave the events."""


class InngestEngine:
    def __init__(self, ledger: Ledger, events: Events, send: Send, *, sweeps: bool) -> None:
        self.events = events
        self.send = send
        self.sweeps = sweeps
        """Whether Inngest runs the sweep and keeps every timer, because no outside scheduler does."""
        self._ledger = ledger

    def start(self, runs: Sequence[RunRow]) -> None:
        with _reachable():
            self._offer(runs)

    def wake(self, run: RunRow) -> None:
        """Ends the wait, and has the function `wake` repeat that until the inbox has been read."""
        with _reachable():
            self.send([self.events.signal(run.id), self.events.wake(run.id)])

    def dismiss(self, run: RunRow) -> None:
        with _reachable():
            self.send([self.events.signal(run.id)])

    def deliver(self, queues: Sequence[tuple[str, str]]) -> None:
        with _reachable():
            if others := [self.events.notices(*each) for each in queues if each[1] != EndingOutboxHandler.kind]:
                self.send(others)
            # An "ended" notice goes to Inngest itself, so a function to send it would only add an execution.
            for run_id, kind in queues:
                if kind == EndingOutboxHandler.kind and not deliver_notices(self._ledger, run_id, kind):
                    self.deliver_later([(run_id, kind)])

    def deliver_later(self, queues: Sequence[tuple[str, str]] | None = None) -> None:
        """Set a timer for each queue, of these or of all, that falls due before the next sweep."""
        if not self.sweeps:
            return
        with self._ledger.database.read() as connection:
            now = self._ledger.database.now(connection)
            coming = outbox.coming(connection, now + 60 * SWEEP_MINUTES, queues)
        if coming:
            self.send([self.events.later_notices(*queue, at, now) for queue, at in coming.items()])

    def holds(self, run_id: str) -> bool:
        return False

    def roll(self, segment: Segment) -> None:
        """Offer the segment after this one, unless it has begun."""
        if (run := self._ledger.row(segment.run)).segment == segment.number:
            self._offer([run])

    def earlier_offers(self, segment: Segment, event_id: str) -> list[tuple[str, Segment]]:
        """The other events whose functions hold the run or could claim it, each with its id."""
        with self._ledger.database.read() as connection:
            offers = recall(connection, segment.tenant, _OFFERS, segment.run) or []
        if not any(each[0] == event_id for each in offers):  # Its sender has died, or has yet to record it.
            self._record([(event_id, segment)])
        return [
            (sent, replace(segment, number=number, seq=seq))
            for sent, number, seq in offers
            if sent != event_id and number >= segment.number - 1
        ]

    def offers_above_a_write(self, segment: Segment) -> list[tuple[str, Segment]]:
        """The events of a child's ancestors, if it may be about to write. Inngest's cancel does not reach children."""
        if segment.parent is None:
            return []
        run = self._ledger.row(segment.run)
        if not (run.unread or is_write(decide(readable_state(run)))):
            return []
        with self._ledger.database.read() as connection:
            return [
                (sent, replace(segment, run=ancestor, number=number, seq=seq))
                for ancestor in run.path.split("/")[:-1]
                for sent, number, seq in recall(connection, run.tenant, _OFFERS, ancestor) or []
            ]

    def wake_again(self, run_id: str) -> bool:
        """Repeat the wake-up while the inbox is unread, and say whether it was."""
        run, now = self._ledger.row_and_time(run_id)
        if run.unread:
            # Past the due time, the waiting segment is gone, as after a wipe, so a new one is needed.
            unattended = run.owner is None or (
                (run.due_at or now) < now and not run.is_leased(now, self._ledger.timeouts)
            )
            if unattended:
                self._offer([run])
            else:
                self.send([self.events.signal(run.id)])
        return bool(run.unread)

    def wake_ended(self, run_id: str) -> bool:
        """Wake users' functions that wait for the run's end. They give no answer, so this is repeated every time."""
        self.send([Event(self.events.ended_signal_name, {"run": run_id})])
        return True

    def _offer(self, runs: Sequence[RunRow]) -> None:
        segments = [Segment.offered(run) for run in runs]
        self._record(list(zip(self.send([self.events.segment(each) for each in segments]), segments, strict=False)))

    def _record(self, offers: Sequence[tuple[str, Segment]]) -> None:
        """Store the events' ids, which are needed to ask Inngest whether their functions were cancelled."""
        with self._ledger.database.write() as connection:
            for event_id, segment in sorted(offers, key=lambda each: each[1].run):  # In order, so none deadlock.
                tenant, run = segment.tenant, segment.run
                remember(connection, tenant, _OFFERS, run, [], run_id=run, replace=False)
                known = recall(connection, tenant, _OFFERS, run, lock=True)
                kept = [each for each in known if each[1] >= segment.number - 1 and each[0] != event_id]
                kept.append([event_id, segment.number, segment.seq])
                del kept[_MOST_OFFERS // 2 : -_MOST_OFFERS // 2]
                remember(connection, tenant, _OFFERS, run, kept, run_id=run)


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("Inngest could not be reached (%s). Nothing is lost: the sweep will offer it.", explain(error))


def was_offered_lately(database: Database, run: RunRow) -> bool:
    """Whether another event for a queued run would be too soon. The pause doubles with each one, from a second."""
    with database.read() as connection:
        offers = recall(connection, run.tenant, _OFFERS, run.id)
        return bool(offers) and database.now(connection) < run.created_at + 2.0 ** (len(offers) - 1)


def mark_awaited(database: Database, run: RunRow) -> None:
    """Ask for an event at the run's end. Call it before reading the run, so that the end cannot be missed."""
    with database.write() as connection:
        remember(connection, run.tenant, _AWAITED, run.id, True, run_id=run.id, replace=False)


class EndingOutboxHandler:
    """Tells Inngest that a run has ended, for functions that are triggered by that or wait for it."""

    kind = "ended"

    def __init__(self, database: Database, engine: InngestEngine | None) -> None:
        """With no engine, it drops the items that are left from when the app ran on Inngest."""
        self._database = database
        self._engine = engine

    def notices(self, change: Change) -> Iterator[Notice]:
        run = change.run
        for seq, fact in enumerate(change.facts, change.before.seq + 1):
            if self._engine and isinstance(fact, RunEnded):
                about = {"run": run.id, "agent": run.agent, "tenant": run.tenant, "parent": run.parent_id}
                yield Notice(about | {"status": fact.status, "seq": seq})

    def deliver(self, item: Item) -> None:
        if self._engine is None:
            return
        with self._database.read() as connection:
            awaited = recall(connection, item.tenant, _AWAITED, item.run_id)
        events = self._engine.events
        self._engine.send([events.ended(item.body), *([events.wake(item.run_id, ended=True)] if awaited else [])])
