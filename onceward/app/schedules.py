"""Starts a run for each tick of each schedule. The last tick is in the ledger, so no restart or wipe loses one."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from onceward.base.errors import ConflictError, LedgerError
from onceward.base.serialization import fingerprint
from onceward.base.units import seconds
from onceward.definitions.agent import Agent, Schedule
from onceward.engines.events import Cron
from onceward.ledger.kv import last_tick, record_tick
from onceward.ledger.store import Ledger
from onceward.telemetry.errors import report

_TICKS_PER_SWEEP = 100
_PAUSE_AFTER_A_FAULT = 60

logger = logging.getLogger("onceward")


class ScheduleRunner:
    def __init__(self, ledger: Ledger, agents: Sequence[Agent], start: Callable[..., object]) -> None:
        self._ledger = ledger
        self._start = start
        self._schedules = [(agent, schedule) for agent in agents for schedule in agent.schedules]
        self._next = [0.0] * len(self._schedules)

    def crons(self) -> list[Cron]:
        """Inngest crons by time of day only, since Inngest reads the other three fields differently. `tick` filters."""
        times = {" ".join([f"TZ={x.timezone}", *x.cron.split()[:2], "* * *"]) for _, x in self._schedules}
        return [Cron(f"onceward-schedule-{fingerprint(each)[:8]}", each, self.tick) for each in sorted(times)]

    def tick(self, due: float | None = None) -> None:
        """Start the runs that are due. `due` is the time of Inngest's cron, and counts even before the first sweep."""
        now = max(self._ledger.now(), due or 0) if self._schedules else 0
        since = now if due is None else due // 60 * 60 - 1
        for index, (agent, schedule) in enumerate(self._schedules):
            if self._next[index] <= now:
                try:
                    self._next[index] = self._catch_up(agent, schedule, since, now)
                except LedgerError:
                    raise
                except Exception as error:
                    report(
                        "The schedule %r of %s cannot start.", schedule.label, agent.name, error=error, agent=agent.name
                    )
                    self._next[index] = now + _PAUSE_AFTER_A_FAULT

    def _catch_up(self, agent: Agent, schedule: Schedule, since: float, now: float) -> float:
        """Start a run for each tick that is due, and return when to check again."""
        database, names = self._ledger.database, [f"{name} {schedule.label}" for name in agent.names]
        last, oldest = last_tick(database, schedule.tenant, names, since), now - seconds(schedule.catch_up)
        if next(schedule.ticks_after(last)).timestamp() <= oldest:
            logger.warning("The schedule %r of %s skips the ticks older than its catch_up.", schedule.label, agent.name)
            record_tick(database, schedule.tenant, names[0], last := oldest)
        for tick in islice(schedule.ticks_after(last), _TICKS_PER_SWEEP):
            if tick.timestamp() > now:
                return tick.timestamp()
            key = f"schedule {schedule.label} {tick.isoformat()}"
            with suppress(ConflictError):  # Started already, with an input that has changed since.
                self._start(agent, schedule.input_for(tick), key=key, tenant=schedule.tenant)
            record_tick(database, schedule.tenant, names[0], tick.timestamp())
        return now
