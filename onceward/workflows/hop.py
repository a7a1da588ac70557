"""The hop that runs a workflow's code. The code stays alive between hops, so only a new process replays it."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

from onceward.agents.runtime import AgentHop
from onceward.base.threads import spawn
from onceward.base.units import spoken
from onceward.definitions.workflow import Workflow
from onceward.state import facts as f
from onceward.state.decide import AskModel, Compact, PlanUndo, RunReads, RunWorkflow, RunWrite, StartChildren, Work
from onceward.state.run import Call
from onceward.worker.task import Task
from onceward.workflows.execution import CannotGoOn, Execution

_KEPT = 4096
_TIMEOUT = 300


class Workflows:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, Execution] = OrderedDict()
        self._lock = threading.Lock()

    async def advance(self, hop: AgentHop, workflow: Workflow[..., Any], work: Work) -> list[f.Fact] | None:
        """The facts to record instead of doing `work`, if any.

        The code runs before each write too, so that none is sent which today's code does not ask for. It also takes
        over a run that a model or a plan began under this name.
        """
        writes = work.calls if isinstance(work, StartChildren) else ()
        if isinstance(work, PlanUndo) or (isinstance(work, RunWrite) and not work.call.is_undoing):
            writes = (work.call,)
        is_over = hop.state.ended or (hop.state.driver == "workflow" and not hop.state.workflow)
        is_needed = isinstance(work, RunWorkflow | AskModel | Compact) or (
            isinstance(work, RunReads) and workflow.reads_need_its_code
        )
        if is_over or not (writes or is_needed):
            return None
        # Taken out while in use: a stale worker in this process must not share it.
        with self._lock:
            kept = self._kept.pop(hop.row.id, None)
        abandoned = threading.Event()
        task = Task.of(partial(_run, hop, workflow, kept, writes, abandoned), _TIMEOUT, abandoned)
        if not await hop.wait_for(task) and task.abandon():
            if hop.cancelled_or_fenced():
                return []
            return _cannot_go_on(hop, f"The workflow's code ran for {spoken(task.limit)} without waiting.", False)
        if task.error:
            raise task.error
        execution, facts = task.value
        if execution:
            with self._lock:
                self._kept[hop.row.id] = execution
                if len(self._kept) > _KEPT:
                    spawn("workflow", self._kept.popitem(last=False)[1].close)
        return facts or None

    def close(self) -> None:
        with self._lock:
            while self._kept:
                spawn("workflow", self._kept.popitem()[1].close)


def _run(
    hop: AgentHop,
    workflow: Workflow[..., Any],
    execution: Execution | None,
    writes: Sequence[Call],
    abandoned: threading.Event,
) -> tuple[Execution | None, list[f.Fact]]:
    if execution and not execution.catch_up(hop.row):
        execution.close()
        execution = None
    if execution is None:
        (execution := Execution(hop.runtime, workflow, hop.row)).catch_up(hop.row)
    try:
        facts = execution.advance(hop, abandoned)
        facts = facts or [fact for call in writes for fact in execution.check_write(call.number, hop.state)]
        if not any(isinstance(fact, f.WorkflowAdvanced) and fact.finished for fact in facts):
            return execution, facts
    except CannotGoOn as why:
        facts = _cannot_go_on(hop, str(why), execution.is_told_of_stop)
    except SystemExit:
        facts = _cannot_go_on(hop, "The workflow called sys.exit.", execution.is_told_of_stop)
    execution.close()
    return None, facts


def _cannot_go_on(hop: AgentHop, why: str, is_cleaning_up: bool) -> list[f.Fact]:
    if hop.state.stopping and not is_cleaning_up:  # A cancel must end a run whose code is broken.
        return [f.WorkflowAdvanced(calls=(), nonce="", finished=True, note=f"No clean-up was run. {why}")]
    return [f.RunStuck(reason=f"{why} Mend the code, then retry the run; or cancel it.")]
