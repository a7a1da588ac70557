"""One worker's leased turn at a run."""

import logging
import threading
import uuid
from collections.abc import Callable
from functools import cached_property
from typing import Any

from onceward.base.debugger import is_debugging
from onceward.base.errors import LedgerError, NotFoundError
from onceward.base.serialization import fingerprint
from onceward.base.threads import time_for_work
from onceward.base.units import spoken
from onceward.definitions.context import Context
from onceward.ledger.commit import RunTransaction
from onceward.state import facts as f
from onceward.state.run import Call
from onceward.telemetry.errors import headline
from onceward.telemetry.tracing import committed
from onceward.worker.runtime import Runtime, ToolResolver, caller_of
from onceward.worker.task import Task

_LONGEST_BACK_OFF = 300
_BEST_EFFORT_SECONDS = 60

logger = logging.getLogger("onceward")


class OutOfTime(Exception):
    """The process would be stopped before a piece of work's own time limit. That work was not begun."""


def idempotency_key(asked: f.CallsAsked, call: Call, args: Any) -> str:
    return str(uuid.UUID(fingerprint(f"{asked.nonce} {call.number}", args), version=4))


class Hop:
    """One unit of a run's work. It is made in the transaction that takes the lease."""

    def __init__(self, runtime: Runtime, run: RunTransaction) -> None:
        self.runtime = runtime
        self.ledger = runtime.ledger
        self.outcome: f.OutcomeReported | f.SenderStopped | None = None
        """A write's outcome, for the inbox if this hop turns out to have lost the run."""
        self.attempt: str | None = None
        """The id of its attempt at a write, which has ended by the time that the hop commits."""
        self._facts: dict[int, Any] = {}
        self._lost = self._stopped = self._ended = False
        self.last, self.row, self.state = run, run.row, run.state
        self._renewed_at = (run.row.lease_until or 0) - self.ledger.timeouts.lease

    @cached_property
    def tools(self) -> ToolResolver:
        tools = self.runtime.tools_of(self.row.agent)
        assert tools, "No work is done for a caller that is not defined."
        return tools

    def tools_for(self, call: Call) -> ToolResolver:
        return self.runtime.tools_of(caller_of(self.row.agent, call.undoes)) or self.tools

    @property
    def now(self) -> float:
        """The database's clock, carried forward from the last transaction."""
        return self.ledger.time_since(self.last)

    def holds(self, run: RunTransaction) -> bool:
        """The fence: the same step can run twice at once, and only one of the two may append."""
        return run.row.lease == self.row.lease and run.row.seq == self.row.seq

    def release(self, run: RunTransaction) -> None:
        """Release this hop's lease, even if the run has moved on under it, as when a commit's answer was lost."""
        if run.row.lease == self.row.lease:
            run.release_lease()

    def fact(self, seq: int) -> Any:
        if seq not in self._facts:
            self._facts[seq] = self.ledger.journal.fact(self.row, seq, warm=True)
        return self._facts[seq]

    def args_of(self, call: Call) -> Any:
        fact = self.fact(call.args_seq)
        return fact.asked(call.number).args if isinstance(fact, f.CallsAsked) else fact.args

    def asked(self, call: Call) -> Any:
        """The arguments as the caller gave them."""
        return self.fact(call.reply_seq).asked(call.number).args

    def origin_of(self, call: Call) -> str:
        """A unique name for the call: no other run, and no restored database, can make the same."""
        return f"{self.fact(call.reply_seq).nonce} {call.number}"

    def context(self, call: Call, args: Any, key: str | None = None) -> Context:
        key = key or idempotency_key(self.fact(call.reply_seq), call, args)
        return self.runtime.context(self.row, self.state, call, key)

    def run_context(self) -> Context:
        """A context for work that belongs to no single call."""
        row, actor, deps = self.row, self.state.actor, self.runtime.deps
        return Context(
            run_id=row.id, agent=row.agent, tenant=row.tenant, actor=actor, call_id="", idempotency_key="", deps=deps
        )

    def retry_at(self, failures: int, retry_after: float | None = None) -> float:
        return self.now + (
            min(0.5 * 2.0 ** min(failures, 20), _LONGEST_BACK_OFF) if retry_after is None else retry_after
        )

    def require_time(self, seconds: float, what: str) -> None:
        """Raise OutOfTime unless that long is left. Call it before starting user code, and before an intent."""
        if seconds > (left := time_for_work()):
            raise OutOfTime(
                f"{what} may take {spoken(seconds)}, and the worker had only {spoken(left)} to give. "
                "Shorten its timeout or lengthen the worker's, then retry the run."
            )

    def may_act(self, run: RunTransaction) -> bool:
        """Nothing irreversible begins unless this worker still has the run, and no signal or timer is unread."""
        return self.holds(run) and not run.has_pending_signals

    def continue_from(self, run: RunTransaction) -> None:
        """Go on from a commit that this hop has made on its way."""
        self.last, self.row, self.state = run, run.row, run.state
        self._renewed_at = run.now
        committed(run.row, run.appended)

    async def wait_for(
        self, task: Task, *, give_up: Callable[[], bool] | None = None, meanwhile: Callable[[], bool] | None = None
    ) -> bool:
        """Wait for user code while keeping the lease. False if it timed out or `give_up` said to stop.

        `meanwhile` is called before each wait, and says whether to call it again soon.
        """
        beat = min(1.0, self.ledger.timeouts.lease / 4)
        while not await task.wait(min(0.25 if meanwhile and meanwhile() else beat, beat, task.remaining)):
            if is_debugging():
                task.restart_clock()
            if not task.remaining:
                return False
            self._heartbeat()
            if self.cancelled_or_fenced():
                task.interrupted.set()
            if (give_up or self.cancelled_or_fenced)():
                return False
        if self.now - self._renewed_at > self.ledger.timeouts.lease / 3:
            self._heartbeat()
        return True

    async def best_effort(self, function: Callable[[], Any]) -> Any:
        """Run an optional function. None if it fails or is slow."""
        task = Task.of(function, _BEST_EFFORT_SECONDS, threading.Event())
        if (await self.wait_for(task) or not task.abandon()) and task.error:
            logger.warning("%s goes on without its catalog's help: %s", self.row.id, headline(task.error))
        return task.value

    def cancelled_or_fenced(self) -> bool:
        """Whether the run was stopped, or has passed to another worker."""
        return self._lost or self._stopped

    def reopened(self) -> bool:
        """Whether the run was stopped, and then reopened by a message."""
        return self._stopped and not self._ended and not self._lost

    def _heartbeat(self) -> None:
        """Renew the lease and look for a stop. It never raises, since a write may be out; the fence covers a miss."""
        try:
            if self.now - self._renewed_at > self.ledger.timeouts.lease / 3:
                self.ledger.commit(self.row.id, lambda run: run.renew_lease() if self.holds(run) else None)
                self._renewed_at = self.now
            row, projected = self.ledger.projected_state(self.row.id)
            self._stopped = any(isinstance(each, f.StopRequested) for each in projected.facts)
            self._ended = bool(projected.state.ended or projected.state.stopping)
            self._lost = row.lease != self.row.lease
        except NotFoundError:
            self._lost = True  # The ledger was restored to before the run began.
        except Exception as error:
            if not isinstance(error, LedgerError):
                logger.warning("A heartbeat of %s failed: %s", self.row.id, headline(error))
