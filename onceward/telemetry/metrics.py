"""The numbers that should page someone, over all tenants, and their Prometheus and CloudWatch formats.

Ended runs are not read, however many there are.
"""

import json
import time
from dataclasses import dataclass

from sqlalchemy import Connection, case, func, select, true

from onceward.ledger import schema
from onceward.ledger.rows import load_state
from onceward.ledger.store import Ledger
from onceward.state.decide import Wait, decide

PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"

_MEANINGS = {
    "overdue_runs": "Runs that have work to do which no worker has taken in time.",
    "oldest_overdue_run_seconds": "How long the oldest of them has had that work.",
    "stuck_runs": "Runs that go on only when a person retries them.",
    "unknown_outcomes": "Writes that wait for a person to say whether they happened.",
    "outbox_items": "Messages that are due and not delivered.",
    "outbox_lag_seconds": "How long the oldest of them has been due.",
}

_runs, _outbox = schema.runs.c, schema.outbox.c


@dataclass(frozen=True)
class Metrics:
    overdue_runs: int
    oldest_overdue_run_seconds: float
    stuck_runs: int
    unknown_outcomes: int
    outbox_items: int
    outbox_lag_seconds: float


def read_metrics(ledger: Ledger) -> Metrics:
    with ledger.database.read() as connection:
        now = ledger.database.now(connection)
        overdue, overdue_since = _overdue(connection, now)
        stuck, unknown = _stuck_and_unknown(connection)
        # Not by `due_at`, which every failed try puts off.
        due = case((_outbox.not_before > _outbox.created_at, _outbox.not_before), else_=_outbox.created_at)
        undelivered, due_since = connection.execute(select(func.count(), func.min(due)).where(due <= now)).one()
    return Metrics(overdue, _age(overdue_since, now), stuck, unknown, undelivered, _age(due_since, now))


def for_prometheus(metrics: Metrics) -> str:
    return "".join(
        f"# HELP onceward_{name} {_MEANINGS[name]}\n# TYPE onceward_{name} gauge\nonceward_{name} {value}\n"
        for name, value in vars(metrics).items()
    )


def for_cloudwatch(metrics: Metrics, app: str) -> str:
    """A log line in the embedded metric format, from which CloudWatch makes metrics with no call and no permission."""
    units = [{"Name": name, "Unit": "Seconds" if name.endswith("_seconds") else "Count"} for name in vars(metrics)]
    directive = {"Namespace": "Onceward", "Dimensions": [["app"]], "Metrics": units}
    header = {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": [directive]}
    return json.dumps({"_aws": header, "app": app, **vars(metrics)})


def _overdue(connection: Connection, now: float) -> tuple[int, float | None]:
    """Count the overdue runs, and date the oldest. The sweep puts off `due_at`, so one enqueued in vain counts too."""
    unattended = (
        _runs.due_at > 0,
        (_runs.due_at <= now) | (_runs.offers > 0),
        _runs.lease_until.is_(None) | (_runs.lease_until <= now),
    )
    has_work = (_runs.status == "running") | (_runs.unread > 0)
    busy = select(func.count(), func.min(_runs.updated_at)).where(*unattended, has_work)
    count, since = connection.execute(busy).one()
    # The rest were waiting for a timer, and are late by that, not by when they last changed.
    for checkpoint, updated_at in connection.execute(
        select(_runs.checkpoint, _runs.updated_at).where(*unattended, ~has_work)
    ):
        decision = decide(load_state(checkpoint))
        ready_at = decision.until if isinstance(decision, Wait) else updated_at
        if ready_at is not None and ready_at <= now:
            count, since = count + 1, min(ready_at, since or ready_at)
    return count, since


def _stuck_and_unknown(connection: Connection) -> tuple[int, int]:
    # The index starts with the tenant, so step through the tenants instead of reading all of it.
    tenants = select(func.min(_runs.tenant).label("name")).cte("tenants", recursive=True)
    following = select(func.min(_runs.tenant)).where(_runs.tenant > tenants.c.name).scalar_subquery()
    tenants = tenants.union_all(select(following).where(tenants.c.name.is_not(None)))
    query = select(_runs.status, _runs.checkpoint).where(
        _runs.tenant.in_(select(tenants.c.name)),
        _runs.needs_person == true(),
        (_runs.status != "waiting") | _runs.waiting_for.contains("unknown_outcome"),
    )
    stuck = unknown = 0
    for status, checkpoint in connection.execute(query):
        stuck += status == "stuck"
        unknown += sum(call.hold in ("unknown_outcome", "sender") for call in load_state(checkpoint).calls.values())
    return stuck, unknown


def _age(since: float | None, now: float) -> float:
    return 0.0 if since is None else round(max(now - since, 0.0), 3)
