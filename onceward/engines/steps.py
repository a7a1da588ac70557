"""The steps that advance a run, on any engine. Any step may be repeated, run twice at once, or arrive long after."""

import logging
import math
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
from onceward.base.serialization import as_json, clip
from onceward.base.threads import time_for_work, waited_for
from onceward.definitions.workflow import Workflow
from onceward.effects.call import refresh
from onceward.effects.read import run_reads
from onceward.effects.recovery import recover
from onceward.effects.undo import plan_undo
from onceward.effects.write import run_write
from onceward.engines.segments import Segment, label_of, printable
from onceward.ledger.commit import RunTransaction
from onceward.ledger.kv import first_time, recall, remember
from onceward.ledger.rows import RunRow
from onceward.state import facts as f
from onceward.state.decide import (
    AskModel,
    Compact,
    Decision,
    PlanUndo,
    Recover,
    Refresh,
    RunReads,
    RunWorkflow,
    RunWrite,
    StartChildren,
    Wait,
    Work,
    is_write,
)
from onceward.state.derive import PARENT_STOPPED, orphaned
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

GoesOn = Callable[[Work, Work], bool]
"""Whether the next work keeps the lease of the work just done. It is called inside a commit, with both."""


class Next(TypedDict):
    """A step's output, from which the next step's id is made. Runs in flight depend on it, so keys are only added."""

    next: Literal["go", "wait", "sleep", "roll", "done"]
    label: NotRequired[str]
    seconds: NotRequired[float]
    seq: NotRequired[int]
    failed: NotRequired[str]
    """Why the segment is to end as failed."""
    input: NotRequired[str]
    did: NotRequired[str]
    children: NotRequired[list[str]]
    """`input`, `did` and `children` are only shown in the dashboard."""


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
        """Claim whichever segment is next."""
        return self._claim(run_id, lambda row: Step(Segment.after(row), owner, count=0))

    def read_inbox(self, step: Step) -> Next:
        return self._finish(*self._ledger.commit(step.segment.run, lambda run: (run, self._read_inbox(run, step))))

    def hop(self, step: Step, label: str) -> Next:
        """Run `hops` on the calling thread as one Inngest step, for as long as the agent's burst."""
        return self._never_blank(self._burst(step, label))

    def claim_and_hop(self, step: Step) -> Next:
        """A segment's first step on Inngest. It also takes the hop that it is named after, if that is still next."""
        claimed = self.claim(step)
        if claimed["next"] == "go" and claimed["label"] == step.segment.first:
            claimed = _joined(claimed, self._burst(step, claimed["label"]))
        return self._never_blank(claimed) if step.segment.first else claimed

    def resume(self, step: Step) -> Next:
        """The step after a wait on Inngest. It reads the inbox, and takes any hops that need no step of their own."""
        run, read = self._ledger.commit(step.segment.run, lambda run: (run, self._read_inbox(run, step)))
        read = self._finish(run, read)
        if read["next"] == "go" and _shares_a_step(run.decision, self._burst_of(step) > 0):
            return _joined(read, self._burst(step, read["label"]))
        return read

    async def hops(self, step: Step, label: str, goes_on: GoesOn) -> Next:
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
                    finished, next_hop, following = await self._take(hop, step, goes_on, first=hop is first)
                if self._summaries:
                    started = (each for each in hop.last.appended if isinstance(each, f.ChildStarted))
                    done = [*done[-20:], *started, *finished]
                hop = next_hop
        following = self._summarized(following, done)
        return {**following, "input": _input_of(first, run)} if first and self._summaries else following

    def cancelled(self, segment: Segment, owner: str) -> bool:
        """A segment was cancelled in the dashboard. That cancels the run if it was, or could have become, its own."""
        try:
            with self._ledger.lock(segment.run) as run:
                tenant, could_claim = run.row.tenant, _could_claim(run.row, segment)
                # It counts even if it has been replaced since, because the cancel event may have been delayed.
                held = recall(run.connection, tenant, "segment", [segment.run, segment.number]) == owner
                is_news = first_time(run.connection, tenant, segment.run, f"cancel of {owner}")
                if not (is_news and (held or could_claim)) or run.projected_state().state.ended:
                    return False
                if could_claim or run.row.segment == segment.number:  # Nothing will come to read the inbox.
                    run.row.segment, run.row.owner, run.row.claimed_at = segment.number, None, None
                children = _children_of(run)
                run.send_signal(f.StopRequested(status="cancelled", reason="Cancelled in the Inngest dashboard."))
        except NotFoundError:
            return False
        stopped = []  # From the top down, and before the parent is woken, which may start children to clean up.
        for child_id in children:
            with suppress(NotFoundError), self._ledger.lock(child_id) as child:
                if not child.projected_state().state.ended:
                    children += _children_of(child)
                    child.send_signal(PARENT_STOPPED)
                    stopped.append(child)
        for each in (run, *stopped):
            self._dispatcher.notify(each.row)
        return True

    def _never_blank(self, output: Next) -> Next:
        """A step that is named after a hop has a summary, even if an earlier try recorded that hop."""
        return {**output, "did": _NOTHING_NEW} if self._summaries and not output.get("did") else output

    def _burst_of(self, step: Step) -> float:
        agent = self._runtime.agents.get(step.segment.agent)
        return agent.burst if agent else 0

    def _burst(self, step: Step, label: str) -> Next:
        ends, has_written = time.monotonic() + self._burst_of(step), False

        def goes_on(done: Work, following: Work) -> bool:
            nonlocal has_written
            if ends == math.inf:  # In a harness, where a burst stands for the local engine's lease.
                return True
            has_written = has_written or is_write(done)
            may_follow = not has_written or isinstance(following, RunReads)
            return _shares_a_step(following, may_follow and time.monotonic() < ends)

        following = run_blocking(self.hops(step, label, goes_on))
        if self._runtime.credentials:
            self._runtime.credentials.finish(step.segment.run)  # Once the step returns, the process may be frozen.
        return following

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
        self, hop: AgentHop, step: Step, goes_on: GoesOn, *, first: bool
    ) -> tuple[list[f.Fact], AgentHop | None, Next]:
        """One hop and its commit. If the step goes on, that commit also begins the next hop."""
        work = hop.last.decision
        assert not isinstance(work, Wait)
        try:
            facts = await _perform(hop, work, self.workflows)
        except OutOfTime as lack:
            # Later in a burst, the next step brings more time. The first hop of a step had all that there is.
            facts, goes_on = [f.RunStuck(reason=str(lack))] if first else [], lambda *_: False
        except Exception:
            await self._release(hop)
            raise
        try:
            return await retry_commit(
                lambda: self._commit(hop, facts, step, partial(goes_on, work)), hop.row.id, hop.outcome
            )
        except Exception as error:
            if not (hop.outcome and isinstance(error, LedgerError)):  # That one has been retried already.
                await self._release(hop)
            if hop.attempt:
                self._ledger.senders.record_end(hop.row, hop.attempt)
            raise

    def _commit(
        self, hop: AgentHop, facts: list[f.Fact], step: Step, goes_on: Callable[[Work], bool]
    ) -> tuple[list[f.Fact], AgentHop | None, Next]:
        def end(run: RunTransaction) -> tuple[RunTransaction, AgentHop | None, Next]:
            if hop.holds(run):
                run.row.starts = 0
                run.commit(facts, ends_hop=True)
                following = self._plan(run, step) if _owns(run.row, step) else _STALE
                work = run.decision
                if following["next"] == "go" and not (self.draining or isinstance(work, Wait)) and goes_on(work):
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
        """Put a write's outcome in the inbox and release the lease, so that the engine's retry need not wait."""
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
            # Or this is a rerun from the dashboard.
            rolled = run.row.due_at or run.row.status == "waiting"
            return self._with_failure(run, {"next": "roll", "seq": run.row.seq} if rolled else _STALE)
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
            return self._with_failure(run, {"next": "done"})
        if run.row.status == "stuck" and any(isinstance(fact, f.RunStuck) for fact in run.appended):
            return self._with_failure(run, self._roll(run))  # The next segment keeps its timer.
        full = step.count + 2 >= self._length or run.now - (run.row.claimed_at or run.now) > _OLDEST_SEGMENT
        if full and (may_roll or step.count > 2 * self._length):
            return self._roll(run)
        if not isinstance(decision, Wait):
            return {"next": "go", "label": label_of(run.row, decision)}
        span = _DAY if decision.until is None else min(max(decision.until - run.now, 0), _DAY)
        if span <= _LONGEST_SLEEP and decision.reasons in ((), ("timer",)):
            return {"next": "sleep", "label": f"{number} back off", "seconds": round(span + 0.002, 3)}
        label = f"{number} wait for {', '.join(decision.reasons) or 'timer'}"
        return {"next": "wait", "label": label, "seconds": max(1, math.ceil(span))}

    def _roll(self, run: RunTransaction) -> Next:
        run.row.owner = None
        return {"next": "roll", "seq": run.row.seq}

    def _with_failure(self, run: RunTransaction, following: Next) -> Next:
        """Mark the segment as failed if the run has failed or is stuck, for Inngest's filters, alerts and handlers."""
        if run.row.status not in _FAILURES:
            return following
        reason = run.state.stuck if run.row.status == "stuck" else run.state.reason
        why = f": {redact(reason, 500).rstrip('.')}." if reason and self._summaries else "."
        return {**following, "failed": printable(_FAILURES[run.row.status].format(run=run.row.id, why=why))}

    def _finish(self, run: RunTransaction, following: Next) -> Next:
        self._follow_up(run)
        return self._summarized(following, run.appended)

    def _follow_up(self, run: RunTransaction) -> None:
        """Report the new facts and deliver the outbox. Call it after the transaction has committed."""
        committed(run.row, run.appended)
        if run.outbox_items:
            self._dispatcher.deliver(run.outbox_items)

    def _summarized(self, following: Next, facts: list[f.Fact]) -> Next:
        if not (self._summaries and facts):
            return following
        if children := [fact.run for fact in facts if isinstance(fact, f.ChildStarted)]:
            following = {**following, "children": children}
        # Redacted before it is cut short: half a secret is no longer recognized.
        lines = (redact(line, 120) for fact in facts[-6:] if (line := describe_fact(fact, 1000)))
        return {**following, "did": printable(clip("; ".join(lines), 300))}


_NOTHING_NEW = "Nothing new: an earlier try took this hop, or it gave way. The run's own history has the rest."
_STALE: Next = {"next": "done", "did": "Another segment has this run, or it has ended."}
_FAILURES = {
    "failed": "{run} failed{why} `onceward show {run}` has its history.",
    "timed_out": "{run} timed out{why} `onceward show {run}` has its history.",
    "stuck": "{run} is stuck{why} A rerun does not retry it: use `onceward retry {run}`, or Retry in the console.",
}


def _shares_a_step(work: Decision, in_burst: bool) -> bool:
    """Whether it is done in a step of Inngest's that is named after something else.

    A workflow's own code is quick and does nothing outside, so it is never worth a step. A write always is.
    """
    return bool(time_for_work()) if isinstance(work, RunWorkflow) else in_burst and not is_write(work)


def _input_of(hop: AgentHop, begun: RunTransaction) -> str:
    """For the dashboard: the arguments of the hop's first calls, or else the fact that it acted on."""
    work = begun.decision
    calls = work.calls if isinstance(work, RunReads | StartChildren) else (work.call,) if is_write(work) else ()
    lines = [f"{each.tool} {as_json(hop.args_of(each))}" for each in calls[:3]]
    lines = lines or [describe_fact(hop.fact(begun.row.seq), 1000)]
    return printable("; ".join(redact(line, 200) for line in lines))


def _joined(earlier: Next, later: Next) -> Next:
    did = "; ".join(filter(None, [earlier.get("did"), later.get("did")]))
    return {**later, "did": did} if did else later


def _children_of(run: RunTransaction) -> list[str]:
    return [call.child for call in run.projected_state().state.calls.values() if call.child]


def _owns(run: RunRow, step: Step) -> bool:
    return run.segment == step.segment.number and run.owner == step.owner


def _could_claim(run: RunRow, segment: Segment) -> bool:
    return segment.number == run.segment + 1 and (run.owner is None or segment.seq == run.seq)


def _never_commits(label: str) -> str:
    return (
        f"Hop {label!r} started {MAX_STARTS} times and never committed: it may be crashing the worker, "
        "or running out of memory or time. Check the worker's logs, then retry the run."
    )


async def _perform(hop: AgentHop, work: Work, workflows: Workflows) -> list[f.Fact]:
    """Do one hop's work. Expected failures come back as facts: only a ledger fault and `OutOfTime` are raised."""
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
