"""Adds up what was used, by day, agent and tenant."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any

from sqlalchemy import Row

from onceward.agents.runtime import AgentRuntime
from onceward.app.views import UsageReport, UsageTotal


def report(runtime: AgentRuntime, days: range, rows: Sequence[Row[Any]]) -> UsageReport:
    def agent_of(row: Row[Any]) -> str:
        """The agent's current name, for a row that may hold an alias."""
        known = runtime.agents.get(row.agent)
        return known.name if known else str(row.agent)

    return UsageReport(
        since=_date(days[0]),
        until=_date(days[-1]),
        total=_total("total", rows),
        by_day=_grouped(rows, lambda row: _date(row.day)),
        by_agent=_grouped(rows, agent_of),
        by_tenant=_grouped(rows, lambda row: row.tenant),
    )


def _date(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=day)).isoformat()


def _grouped(rows: Sequence[Row[Any]], name_of: Callable[[Row[Any]], str]) -> list[UsageTotal]:
    groups = defaultdict(list)
    for row in rows:
        groups[name_of(row)].append(row)
    return [_total(name, groups[name]) for name in sorted(groups)]


def _total(name: str, rows: Sequence[Row[Any]]) -> UsageTotal:
    counted = ("runs", "turns", "input_tokens", "output_tokens", "unpriced", "decisions")
    sums = {column: int(sum(getattr(row, column) for row in rows)) for column in counted}
    decisions = sums["decisions"]
    return UsageTotal(
        name=name,
        **sums,
        dollars=round(sum(row.dollars for row in rows), 9),
        mean_wait=round(sum(row.waited for row in rows) / decisions, 3) if decisions else None,
        longest_wait=round(max(row.longest_wait for row in rows), 3) if decisions else None,
    )
