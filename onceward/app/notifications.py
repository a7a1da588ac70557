"""What a front that posts messages, such as Slack, is told about runs, and where it keeps its own records."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from onceward.app.runtime import Services
from onceward.app.snapshot import find_needs, outcome_is_unknown
from onceward.ledger import kv, outbox
from onceward.ledger.outbox import Change, Item, Notice
from onceward.ledger.rows import approval_id
from onceward.state import facts as f
from onceward.state.run import State


@dataclass(frozen=True)
class Notification:
    """An outbox item for a front. It holds ids only: the front reads the current views, so a repeat is harmless.

    By `about`, the body has:
    - approval, reminder, escalation: `request`, for `approval_id`;
    - holdup, release: `holdup`, the `alert` of a `Need` that has arisen (at the fact `seq`) or gone;
    - contradiction: the fact's `seq`;
    - start: nothing more;
    - ending: `seq`, `status`, and `reply`, the fact that holds the output;
    - anything else: what the front gave to `enqueue`.
    """

    tenant: str
    run_id: str
    """Or the name of the queue that was given to `enqueue`."""
    body: dict[str, Any]
    attempts: int

    @property
    def about(self) -> str:
        return str(self.body["about"])

    @property
    def approval_id(self) -> str:
        return approval_id(self.run_id, self.body["request"])


class Notifier:
    """One front's part of the outbox, for one tenant: delivered at least once, and in order for each run.

    If `deliver` raises, it is called again with back-off, or when `TryLater` says. `follows(agent, has_key)` says
    whether the front also wants the start and the end of such a top-level run. It runs inside a commit: no I/O.
    """

    def __init__(
        self,
        services: Services,
        kind: str,
        tenant: str,
        *,
        deliver: Callable[[Notification], None],
        follows: Callable[[str, bool], bool],
    ) -> None:
        self.kind = kind
        self._services = services
        self._tenant = tenant
        self._deliver = deliver
        self._follows = follows
        services.ledger.outbox_handlers.append(self)

    def enqueue(self, queue: str, body: dict[str, Any], *, not_before: float = 0, once: str | None = None) -> None:
        """Add a notification of the front's own. `queue` is a run's id, or any other name to keep order under."""
        ledger, tenant = self._services.ledger, self._tenant
        with ledger.database.write() as connection:
            if once and not kv.remember(
                connection, tenant, f"{self.kind}.reply", once, True, run_id=None, replace=False
            ):
                return
            notice, now = Notice(body, not_before), ledger.database.now(connection)
            item = outbox.add(connection, tenant, queue, self.kind, notice, now, ledger.timeouts.grace)
        if not not_before:
            self._services.dispatcher.deliver([item])

    def now(self) -> float:
        """The current time, by the clock that `not_before` is compared with."""
        return self._services.ledger.now()

    def notices(self, change: Change) -> Iterable[Notice]:
        run = change.run
        if run.tenant != self._tenant:
            return ()
        return _notices(change, followed=run.parent_id is None and self._follows(run.agent, run.key_digest is not None))

    def deliver(self, item: Item) -> None:
        # A deploy may have given the front to another tenant since the item was written.
        if item.tenant == self._tenant:
            self._deliver(Notification(item.tenant, item.run_id, item.body, item.attempts))


def _notices(change: Change, *, followed: bool) -> Iterator[Notice]:
    # A new fork starts from an empty state here, since the requests and needs that it inherits belong to its origin.
    before = State() if any(isinstance(fact, f.RunForked) for fact in change.facts) else change.before
    touched = _open_requests(before) - _open_requests(change.after)
    touched |= {x.request for x in change.facts if isinstance(x, f.ApprovalRequested | f.ApprovalAnswered)}
    touched |= {number for number, _ in _approved(before).items() - _approved(change.after).items()}
    for number in sorted(touched):
        yield Notice({"about": "approval", "request": number})
    for seq, fact in enumerate(change.facts, change.before.seq + 1):
        match fact:
            case f.ApprovalRequested():
                for about, due in (("reminder", fact.remind_at), ("escalation", fact.escalate_at)):
                    if due is not None:
                        yield Notice({"about": about, "request": fact.request}, not_before=due)
            case f.OutcomeContradicted():
                yield Notice({"about": "contradiction", "seq": seq})
            case f.RunStarted() if followed:
                yield Notice({"about": "start"})
            case f.RunEnded() if followed:
                ending = {"status": fact.status, "reply": change.after.reply_seq}
                yield Notice({"about": "ending", "seq": seq} | ending)
    was, now = _alerts(before), _alerts(change.after)
    for alert in was:
        if alert not in now:
            yield Notice({"about": "release", "holdup": alert})
    for alert in now:
        if alert not in was:
            yield Notice({"about": "holdup", "holdup": alert, "seq": change.after.seq})


def _alerts(state: State) -> list[dict[str, Any]]:
    return [alert for _, _, alert in find_needs(state) if alert]


def _approved(state: State) -> dict[int, bool]:
    """The approved requests whose calls go on, each with whether its outcome is unknown."""
    return {
        call.request.number: outcome_is_unknown(call)
        for call in state.calls.values()
        if call.request and call.request.answer == "approved"
    }


def _open_requests(state: State) -> set[int]:
    return {call.open_request.number for call in state.calls.values() if call.open_request}


class KeyValueStore:
    """A tenant's small records. Keys and values are JSON. A record with a `run_id` is erased with that run."""

    def __init__(self, services: Services, tenant: str) -> None:
        self._database = services.ledger.database
        self._tenant = tenant

    def get(self, topic: str, key: Any) -> Any:
        """Read a record's value, or None if there is no such record."""
        with self._database.read() as connection:
            return kv.recall(connection, self._tenant, topic, key)

    def put(self, topic: str, key: Any, value: Any, *, run_id: str | None = None) -> None:
        with self._database.write() as connection:
            kv.remember(connection, self._tenant, topic, key, value, run_id=run_id)

    def add(self, *records: tuple[str, Any, Any], run_id: str | None = None) -> None:
        """Store each (topic, key, value) that is not there yet, in one commit."""
        with self._database.write() as connection:
            for topic, key, value in records:
                kv.remember(connection, self._tenant, topic, key, value, run_id=run_id, replace=False)
