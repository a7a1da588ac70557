"""Commits to a run: the only place where a run changes."""

import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Update, bindparam, cast, delete, insert, literal_column, select, update

from onceward.ledger import approvals, claims, outbox, schema
from onceward.ledger.database import Database, DriverConnection, Prepared
from onceward.ledger.facts import Journal, dump_fact, load_fact
from onceward.ledger.postgres import SYNCED
from onceward.ledger.processes import this_process
from onceward.ledger.rows import RunRow, Timeouts, dump_state
from onceward.state import facts as f
from onceward.state.decide import Decision, Wait, decide, needs_attention, status_of
from onceward.state.derive import Transition, advance, elapsed, signals
from onceward.state.run import State

_COMPARED = {
    name: f"was_{name}"
    for name in ("id", "seq", "unread", "segment", "owner", "lease", "lease_until", "due_at", "needs_indexing")
}
_MOST_IN_ONE_STATEMENT = 4
_OLDEST_TIME = 1.0

_runs = schema.runs.c
_insert_fact = Prepared(schema.facts.insert())

_of_run = schema.inbox.c.run_id == bindparam("of_run")
_read_inbox = select(schema.inbox).where(_of_run).order_by(schema.inbox.c.position)
_empty_inbox = delete(schema.inbox).where(_of_run)


class VersionConflict(Exception):
    """Nothing was written. The change must be made again, under the row's lock."""


class RunTransaction:
    """Changes to `row`, and new facts, are written when the transaction ends."""

    def __init__(
        self,
        connection: Connection | None,
        row: RunRow,
        now: float,
        journal: Journal,
        timeouts: Timeouts,
        outbox_handlers: Sequence[outbox.OutboxHandler],
        state: State | None = None,
    ) -> None:
        self._outbox_handlers = outbox_handlers
        self._connection = connection
        self.row = row
        self.now = now
        self.appended: list[f.Fact] = []
        self.unstored: list[dict[str, Any]] = []
        self.clock_offset = 0.0
        """Once it is written: the database's time, less the stopwatch's and the skew."""
        self.outbox_items: list[outbox.Item] = []
        self._journal = journal
        self._timeouts = timeouts
        self._state = state
        self._inbox: list[f.Fact] = []
        self._decided: tuple[State, Decision] | None = None

    @property
    def connection(self) -> Connection:
        """The connection, for other tables such as the claims and the outbox. They need the row's lock."""
        if self._connection is None:
            raise VersionConflict
        return self._connection

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = self._journal.state(self.row)
        return self._state

    @property
    def decision(self) -> Decision:
        return self._decide(self.state)

    @property
    def inbox(self) -> list[f.Fact]:
        if len(self._inbox) != self.row.unread:
            rows = self.connection.execute(_read_inbox, {"of_run": self.row.id})
            self._inbox = [load_fact(row.kind, row.version, row.body) for row in rows]
        return self._inbox

    @property
    def leased(self) -> bool:
        return self.row.is_leased(self.now, self._timeouts)

    @property
    def has_pending_signals(self) -> bool:
        """Whether a signal or a timer is waiting to be read, so that nothing irreversible may start."""
        return bool(self.row.unread) or any(elapsed(self.state, self.now))

    def projected_state(self) -> Transition:
        """Where the run will stand once a worker has read the inbox. Senders are answered from this."""
        return advance(self.state, (), self.inbox, self.now)

    def send_signal(self, signal: f.Fact) -> Transition:
        """Put a signal in the inbox, and return where the run will then stand."""
        if self.row.erased_at:
            return self.projected_state()  # A late answer must not bring content back.
        if isinstance(signal, f.Act):
            signal = signal.model_copy(update={"accepted_at": round(self.now, 3)})
        self.inbox.append(signal)
        self.row.unread += 1
        if isinstance(signal, f.MessageReceived) and signal.attached:
            self.row.format = schema.FORMAT  # An older worker would read the message, and lose its files.
        row = {"run_id": self.row.id, "position": self.row.unread, "tenant": self.row.tenant, "at": self.now}
        row |= {"kind": signal.kind, "version": signal.version, "body": dump_fact(signal)}
        self.connection.execute(schema.inbox.insert(), row)
        soon = self.now + self._timeouts.grace
        self.row.due_at, self.row.offers = min(soon, self.row.due_at or soon), 0
        projected_state = self.projected_state()
        self._update_listing(projected_state)
        return projected_state

    def commit(self, own: Sequence[f.Fact] = (), *, ends_hop: bool = False) -> None:
        """Append a worker's facts, then the inbox, and everything that follows from them."""
        hop = self.row.hops + 1
        self.row.hops += ends_hop
        transition = advance(self.state, own, self.inbox, self.now)
        if self.row.unread:
            self.connection.execute(_empty_inbox, {"of_run": self.row.id})
            self.row.unread, self._inbox = 0, []
        if transition.facts:
            # A signal belongs to the hop that will act on it, so "as of hop N" never includes what came after.
            mine = len(transition.facts) if transition.first_signal is None else transition.first_signal
            numbered = [(hop if i < mine else self.row.hops + 1, fact) for i, fact in enumerate(transition.facts)]
            self.unstored += self._journal.chain(self.row, numbered, self.now)
            self._settle_claims(transition)
            for run_id, signal in signals(self.state, transition):
                self.enqueue(outbox.SIGNAL, outbox.signal(run_id, signal))
            self._update_listing(transition)
            change = outbox.Change(self.row, self.state, transition.facts, transition.state, self.now)
            for handler in self._outbox_handlers:
                for notice in handler.notices(change):
                    self.enqueue(handler.kind, notice)
            self._state, self.row.checkpoint = transition.state, dump_state(transition.state)
            self.row.offers, self.row.format = 0, schema.FORMAT
            self.appended += transition.facts
        decision = self.decision
        if isinstance(decision, Wait):
            self.row.due_at = None if decision.until is None else decision.until + self._timeouts.grace
        else:
            self.expect_a_step()

    def expect_a_step(self) -> None:
        # Rounded, so that most hops leave it as it is, and their commit touches no index of the run row.
        tick = min(self._timeouts.patience / 5, 60)
        self.row.due_at = (self.now + backed_off(self._timeouts.patience, self.row.offers)) // tick * tick

    def enqueue(self, kind: str, notice: outbox.Notice) -> None:
        item = outbox.add(self.connection, self.row.tenant, self.row.id, kind, notice, self.now, self._timeouts.grace)
        if notice.not_before <= self.now:
            self.outbox_items.append(item)

    def take_lease(self) -> None:
        self.row.lease, self.row.lease_holder = secrets.token_hex(8), this_process()
        self.renew_lease()

    def renew_lease(self) -> None:
        self.row.lease_until = self.now + self._timeouts.lease

    def release_lease(self) -> None:
        self.row.lease = self.row.lease_holder = self.row.lease_until = None

    def _decide(self, state: State) -> Decision:
        if self._decided is None or self._decided[0] is not state:
            self._decided = state, decide(state)
        return self._decided[1]

    def _update_listing(self, transition: Transition) -> None:
        """Update what lists are read from."""
        self.row.status, reasons = status_of(transition.state, self._decide(transition.state))
        self.row.waiting_for, self.row.updated_at = " ".join(reasons), self.now
        self.row.needs_person, self.row.needs_indexing = needs_attention(transition.state), True
        if transition.state.limits is not self.state.limits or not self.row.segment:
            self.row.limits = transition.state.limits.model_dump_json(exclude_none=True)
        vars(self.row).update(vars(transition.state.usage))
        if approvals.are_changed(self.state, transition.state):
            approvals.project(self.connection, self.row, self.state, transition.facts, transition.state, self.now)

    def _settle_claims(self, transition: Transition) -> None:
        sent = {call.number for call in self.state.calls.values() if call.intent_seq}
        for seq, fact in enumerate(transition.facts, self.state.seq + 1):
            match fact:
                case f.CallSettled() if fact.call in sent and fact.status != "unknown":
                    result_seq = seq if fact.status == "done" else None
                case f.DoubtCleared() | f.OutcomeContradicted(happened=True):
                    result_seq = seq if fact.happened else None
                case _:
                    continue
            for run_id, call in claims.settle(self.connection, self.row.id, fact.call, result_seq):
                self.enqueue(outbox.SIGNAL, outbox.signal(run_id, f.TimerFired(call=call)))


def insert_facts(connection: Connection | DriverConnection, facts: Sequence[Mapping[str, Any]]) -> None:
    for fact in facts:
        _insert_fact.run(connection, fact)


class Committer:
    """Writes a run's row and its new facts, provided that the row is still as it was read.

    So a worker need not lock and read a row that it has just written. Every signal changes the row, so none is missed.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._statement = lru_cache(256)(self._build)

    def write(
        self,
        before: Mapping[str, Any],
        after: Mapping[str, Any],
        facts: Sequence[Mapping[str, Any]],
        now: float,
        locked: Connection | None,
    ) -> float | None:
        """Returns the database's time, or None if nothing has changed.

        Without the lock, it also fails if `now` is stale, since a deadline may have passed.
        """
        changed = {name: value for name, value in after.items() if value != before[name]}
        if not changed:
            return None
        database = self._database
        # Postgres takes the facts in the same statement, which is one round trip and a transaction by itself.
        together = len(facts) if not database.sqlite and len(facts) <= _MOST_IN_ONE_STATEMENT else 0
        statement = self._statement(tuple(changed), together, bool(facts), locked is None)
        values = changed | {parameter: before[name] for name, parameter in _COMPARED.items()}
        values["was_now"] = now - database.skew
        for number, fact in enumerate(facts[:together]):
            values |= {f"{name}_of_{number}": value for name, value in fact.items()}

        def execute(connection: Connection | DriverConnection) -> float:
            if not (found := statement.run(connection, values).fetchall()):
                raise VersionConflict
            insert_facts(connection, facts[together:])
            return float(found[0][0]) + database.skew

        if locked:
            return execute(locked)
        if together < len(facts) and not database.sqlite:
            raise VersionConflict
        return database.write_directly(execute, synced=bool(facts))

    def _build(self, columns: tuple[str, ...], facts: int, synced: bool, timed: bool) -> Prepared:
        clock = self._database.clock
        moved: Update = (
            update(schema.runs)
            .where(_runs.id == bindparam("was_id"))
            .where(
                *(_runs[name].is_not_distinct_from(bindparam(was)) for name, was in _COMPARED.items() if name != "id")
            )
            .values({name: bindparam(name) for name in columns})
            .returning(clock.label("now"))
        )
        if timed:
            age = clock - bindparam("was_now")
            moved = moved.where(age.between(literal_column("0"), literal_column(str(_OLDEST_TIME))))
        if self._database.sqlite:
            return Prepared(moved)
        row = moved.cte("moved")
        statement = select(row.c.now, *([SYNCED] if synced else self._database.unsynced() if timed else []))
        for number in range(facts):
            fact = select(*(cast(bindparam(f"{each.name}_of_{number}"), each.type) for each in schema.facts.c))
            added = insert(schema.facts).from_select(schema.facts.c.keys(), fact.select_from(row))
            statement = statement.add_cte(added.cte(f"fact_{number}"))
        return Prepared(statement)


def backed_off(delay: float, offers: int) -> float:
    """The delay, doubled for each time that the sweep has enqueued the run in vain, up to an hour."""
    return min(delay * 2.0 ** min(offers, 20), 3600)
