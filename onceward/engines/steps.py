"""The steps that advance a run, on any engine. Any step may be repeated, run twice at once, or arrive long after."""

import logging
import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NotRequired, TypedDict

from onceward.agents.children import start_children
from onceward.agents.context_window import compact
from onceward.agents.model_call import NoReply
from onceward.agents.runtime import AgentHop, AgentRuntime
from onceward.agents.turn import ask_model
from onceward.base.errors import LedgerError, NotFoundError
from onceward.base.redaction import redact
from onceward.base.serialization import clip
from onceward.base.threads import time_for_work, waited_for
from onceward.definitions.workflow import Workflow
from onceward.effects.call import refresh
from onceward.effects.read import run_reads
from onceward.effects.recovery import recover
from onceward.effects.undo import plan_undo
from onceward.effects.write import run_write
from onceward.engines.events import Segment
from onceward.ledger.commit import RunTransaction
from onceward.ledger.kv import remember
from onceward.ledger.rows import RunRow
from onceward.state import facts as f
from onceward.state.decide import (
    AskModel,
    Compact,
    PlanUndo,
    Recover,
    Refresh,
    RunReads,
    RunWorkflow,
    RunWrite,
    StartChildren,
    Wait,
    Work,
)
from onceward.state.derive import orphaned
from onceward.state.describe import describe_fact
from onceward.telemetry.tracing import committed, hop_span
from onceward.worker.hop import OutOfTime
from onceward.worker.task import retry_commit, run_blocking
from onceward.workflows.hop import Workflows

MAX_STARTS = 5
_SEGMENT_LENGTH = 100  # In steps. Each request from Inngest replays the earlier ones.
_DAY = 86400
_OLDEST_SEGMENT = 6 * _DAY  # With a day's wait on top, still within the smallest plan's limits.
_LONGEST_SLEEP = 10  # Past this a timer is a wait, which a cancel can interrupt.

logger = logging.getLogger("onceward")


class Next(TypedDict):
    """A step's output, from which the next step's id is made. Runs in flight depend on it: the format is frozen."""

    next: Literal["go", "wait", "sleep", "roll", "done"]
    label: NotRequired[str]
    seconds: NotRequired[float]
    seq: NotRequired[int]
    did: NotRequired[str]
    """For the person reading the dashboard."""


@dataclass(frozen=True)
class Step:
    segment: Segment
    owner: str
    """The Inngest run's id."""
    count: int
    """How many steps the segment has had before this one."""


class Steps:
    def __init__(self, runtime: AgentRuntime, *, summaries: bool) -> None:
        self._runtime = runtime
        self._ledger = runtime.ledger
        self._dispatcher = runtime.dispatcher
        self._length = _SEGMENT_LENGTH
        self._summaries = summaries
        self.workflows = Workflows()
        self.draining = False
        """The process is about to stop, so bursts end early."""

    def claim(self, step: Step) -> Next:
        """Take the segment, unless it is stale, and read the inbox."""
        return self._claim(step.segment.run, lambda _: step)[1]

    def take_over(self, run_id: str, owner: str) -> tuple[Step | None, Next]:
        """As `claim`, of whichever segment is next."""
        return self._claim(run_id, lambda row: Step(Segment.after(row), owner, count=0))

    def read_inbox(self, step: Step) -> Next:
        return self._finish(*self._ledger.commit(step.segment.run, lambda run: (run, self._read_inbox(run, step))))

    def hop(self, step: Step, label: str) -> Next:
        """As one step of Inngest's: `hops` on the calling thread, for as long as the agent's burst."""
        agent = self._runtime.agents.get(step.segment.agent)
        burst_ends = time.monotonic() + (agent.burst if agent else 0)
        following = run_blocking(self.hops(step, label, lambda: time.monotonic() < burst_ends))
        if self._runtime.credentials:
            self._runtime.credentials.finish(step.segment.run)  # Once the step returns, the process may be frozen.
        return {**following, "did": _NOTHING_NEW} if self._summaries and not following.get("did") else following

    async def hops(self, step: Step, label: str, goes_on: Callable[[], bool]) -> Next:
        """Do the work that `label` names, and more while `goes_on`. If the ledger is past it, say what is next."""

        def begin(run: RunTransaction) -> tuple[RunTransaction, AgentHop | None, Next]:
            following = self._read_inbox(run, step, may_roll=False)
            if following.get("label") == label and following["next"] == "go" and run.row.starts >= MAX_STARTS:
                run.row.starts = 0
                run.commit([f.RunStuck(reason=_never_commits(label))])
                following = self._plan(run, step)
            goes = following.get("label") == label and following["next"] == "go"
            return run, self._begin(run) if goes else None, following

        run, hop, following = self._ledger.commit(step.segment.run, begin)
        following = self._finish(run, following)
        done: list[f.Fact] = []
        first = hop
        # A process that waited only for the tool would exit between its answer and the commit.
        with waited_for("hop"):
            while hop:
                with hop_span(hop.row):
                    finished, hop, following = await self._take(hop, step, goes_on, first=hop is first)
                done = [*done[-20:], *finished]
        return self._summarized(following, done)

    def cancelled(self, segment: Segment, owner: str) -> bool:
        """A segment was cancelled in the dashboard. That cancels the run if it was, or could have become, its own."""
        try:
            with self._ledger.lock(segment.run) as run:
                holds = run.row.segment == segment.number and (run.row.owner == owner or _is_rolling(run.row))
                if not (holds or _could_claim(run.row, segment)) or run.projected_state().state.ended:
                    return False
                # The event arrives twice. With the segment used up, the second finds nothing to cancel.
                run.row.segment, run.row.owner, run.row.claimed_at = segment.number, None, None
                run.send_signal(f.StopRequested(status="cancelled", reason="Cancelled in the Inngest dashboard."))
        except NotFoundError:
            return False
        self._dispatcher.notify(run.row)
        return True

    def _begin(self, run: RunTransaction) -> AgentHop:
        run.row.starts += 1
        # The engine has come to the run, so the sweep need not back off if this worker dies.
        run.row.offers = 0
        run.expect_a_step()
        if run.row.lease is None:
            run.take_lease()
        elif (run.row.lease_until or 0) - run.now < self._ledger.timeouts.lease * 2 / 3:
            run.renew_lease()
        return AgentHop(self._runtime, run)

    def _claim(self, run_id: str, step_for: Callable[[RunRow], Step]) -> tuple[Step | None, Next]:
        def claim(run: RunTransaction) -> tuple[RunTransaction, Step, str | None, Next]:
            step, replaced = step_for(run.row), run.row.owner
            if _could_claim(run.row, step.segment) and (replaced is None or not run.leased):
                run.row.segment, run.row.owner, run.row.claimed_at = step.segment.number, step.owner, run.now
                if not self._ledger.timeouts.one_machine:
                    name = [run.row.id, run.row.segment]
                    remember(run.connection, run.row.tenant, "segment", name, step.owner, run_id=run.row.id)
            return run, step, replaced, self._read_inbox(run, step)

        try:
            run, step, replaced, following = self._ledger.commit(run_id, claim)
        except NotFoundError:
            return None, {"next": "done", "did": "This ledger has no such run."}
        if replaced not in (None, run.row.owner):
            self._dispatcher.engine.dismiss(run.row)
        return step, self._finish(run, following)

    async def _take(
        self, hop: AgentHop, step: Step, goes_on: Callable[[], bool], *, first: bool
    ) -> tuple[list[f.Fact], AgentHop | None, Next]:
        """One hop and its commit. If the step goes on, that commit also begins the next hop."""
        work = hop.last.decision
        assert not isinstance(work, Wait)
        try:
            facts, more = await _perform(hop, work, self.workflows), goes_on() and not self.draining
        except OutOfTime as lack:
            # Later in a burst, the next step brings more time. The first hop of a step had all that there is.
            facts, more = [f.RunStuck(reason=str(lack))] if first else [], False
        except Exception:
            await self._release(hop)
            raise
        try:
            return await retry_commit(lambda: self._commit(hop, facts, step, more), hop.row.id, hop.outcome)
        except Exception as error:
            if not (hop.outcome and isinstance(error, LedgerError)):  # That one has been retried already.
                await self._release(hop)
            if hop.attempt:
                self._ledger.senders.record_end(hop.row, hop.attempt)
            raise

    def _commit(
        self, hop: AgentHop, facts: list[f.Fact], step: Step, more: bool
    ) -> tuple[list[f.Fact], AgentHop | None, Next]:
        is_out_of_time = not time_for_work()

        def end(run: RunTransaction) -> tuple[RunTransaction, AgentHop | None, Next]:
            if hop.holds(run):
                run.row.starts = 0
                run.commit(facts, ends_hop=True)
                following = self._plan(run, step) if _owns(run.row, step) else _STALE
                # A workflow's own code is quick and does nothing outside, so it is not worth a step of its own.
                goes_on = more or (isinstance(run.decision, RunWorkflow) and not (self.draining or is_out_of_time))
                if goes_on and following["next"] == "go":
                    return run, self._begin(run), following
                run.release_lease()
                return run, None, following
            hop.release(run)
            if hop.outcome:
                run.send_signal(hop.outcome)
            return run, None, self._read_inbox(run, step)

        if hop.outcome:  # A write's outcome settles its claims, which needs the lock.
            with self._ledger.lock(hop.row.id) as locked:
                run, next_hop, following = end(locked)
        else:
            run, next_hop, following = self._ledger.commit(hop.row.id, end, hop.last)
        if run.row.unread:
            self._dispatcher.notify(run.row)
        self._follow_up(run)
        return run.appended, next_hop, following

    async def _release(self, hop: AgentHop) -> None:
        """So that the engine's retry need not wait out the lease, and finds a write's outcome in the inbox."""
        if hop.outcome:
            with suppress(LedgerError):  # `retry_commit` has logged it.
                await retry_commit(
                    partial(self._dispatcher.send_signal, hop.row.id, hop.outcome), hop.row.id, hop.outcome
                )
        try:
            self._ledger.commit(hop.row.id, hop.release)
        except LedgerError:
            logger.warning("The lease on %s could not be released, and will run out.", hop.row.id)

    def _read_inbox(self, run: RunTransaction, step: Step, *, may_roll: bool = True) -> Next:
        if run.row.segment == step.segment.number and run.row.owner is None:
            # The answer that ended this segment was lost on its way to the engine.
            return {"next": "roll", "seq": run.row.seq} if run.row.due_at or run.row.status == "waiting" else _STALE
        if not _owns(run.row, step):
            return _STALE
        if run.leased:
            if step.count + 2 >= self._length:
                return self._roll(run)
            pause = min(max((run.row.lease_until or 0) - run.now, 0.1), 2)
            return {"next": "sleep", "label": f"{run.row.hops + 1} busy", "seconds": round(pause, 3)}
        run.release_lease()
        run.commit(orphaned(run.state, run.now))
        return self._plan(run, step, may_roll=may_roll)

    def _plan(self, run: RunTransaction, step: Step, *, may_roll: bool = True) -> Next:
        decision, number = run.decision, run.row.hops + 1
        if isinstance(decision, Wait) and decision.until is None and run.row.status != "waiting":
            run.row.owner = run.row.claimed_at = None
            return {"next": "done"}
        full = step.count + 2 >= self._length or run.now - (run.row.claimed_at or run.now) > _OLDEST_SEGMENT
        if full and (may_roll or step.count > 2 * self._length):
            return self._roll(run)
        if not isinstance(decision, Wait):
            return {"next": "go", "label": _label(run.row, decision)}
        span = _DAY if decision.until is None else min(max(decision.until - run.now, 0), _DAY)
        if span <= _LONGEST_SLEEP and decision.reasons in ((), ("timer",)):
            return {"next": "sleep", "label": f"{number} back off", "seconds": round(span + 0.002, 3)}
        label = f"{number} wait for {', '.join(decision.reasons) or 'timer'}"
        return {"next": "wait", "label": label, "seconds": max(1, math.ceil(span))}

    def _roll(self, run: RunTransaction) -> Next:
        run.row.owner = None
        return {"next": "roll", "seq": run.row.seq}

    def _finish(self, run: RunTransaction, following: Next) -> Next:
        self._follow_up(run)
        return self._summarized(following, run.appended)

    def _follow_up(self, run: RunTransaction) -> None:
        """Once the transaction has committed."""
        committed(run.row, run.appended)
        if run.outbox_items:
            self._dispatcher.deliver(run.outbox_items)

    def _summarized(self, following: Next, facts: list[f.Fact]) -> Next:
        if not (self._summaries and facts):
            return following
        # Redacted before it is cut short: half a secret is no longer recognized.
        lines = (redact(line, 120) for fact in facts[-6:] if (line := describe_fact(fact, 1000)))
        return {**following, "did": _printable(clip("; ".join(lines), 300))}


_NOTHING_NEW = "Nothing new: an earlier try took this hop, or it gave way. The run's own history has the rest."
_STALE: Next = {"next": "done", "did": "Another segment has this run, or it has ended."}


def _owns(run: RunRow, step: Step) -> bool:
    return run.segment == step.segment.number and run.owner == step.owner


def _is_rolling(run: RunRow) -> bool:
    """The last segment was full and has let go, and the next has not yet claimed the run."""
    return run.owner is None and run.claimed_at is not None


def _could_claim(run: RunRow, segment: Segment) -> bool:
    return segment.number == run.segment + 1 and (run.owner is None or segment.seq == run.seq)


def _label(run: RunRow, work: Work) -> str:
    return f"{run.hops + 1} {_printable(work.name)}"


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)


def _never_commits(label: str) -> str:
    return (
        f"Hop {label!r} started {MAX_STARTS} times and never committed: it may be crashing the worker, "
        "or running out of memory or time. Check the worker's logs, then retry the run."
    )


async def _perform(hop: AgentHop, work: Work, workflows: Workflows) -> list[f.Fact]:
    """Expected failures come back as facts. Only a fault of the ledger raises, and `OutOfTime`."""
    agent = hop.runtime.agents.get(hop.row.agent)
    if agent is None:
        reason = (
            f"The agent {hop.row.agent!r} is no longer defined. Restore it, or add aliases=[{hop.row.agent!r}] "
            "to the agent that replaced it, and retry the run."
        )
        return [f.RunStuck(reason=reason)]
    if isinstance(agent, Workflow) and (facts := await workflows.advance(hop, agent, work)) is not None:
        return facts
    try:
        match work:
            case RunWorkflow():
                reason = f"This run began as a workflow, and {agent.name!r} no longer is one. Restore it, then retry."
                return [f.RunStuck(reason=reason)]
            case AskModel():
                return await ask_model(hop, agent)
            case RunReads(calls):
                return await run_reads(hop, calls)
            case RunWrite(call):
                return await run_write(hop, call)
            case Recover(call):
                return await recover(hop, call)
            case PlanUndo(call):
                return plan_undo(hop, call)
            case Refresh(calls):
                return await refresh(hop, calls)
            case Compact():
                return await compact(hop, agent)
            case StartChildren(calls):
                return start_children(hop, agent, calls)
    except NoReply as outcome:
        return outcome.facts
