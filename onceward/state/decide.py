"""`decide`: what a run does next."""

from dataclasses import dataclass
from typing import Literal, TypeGuard

from onceward.state.facts import Hold
from onceward.state.run import Call, State

Status = Literal["running", "waiting", "stuck", "completed", "failed", "cancelled", "timed_out"]
Reason = Literal[
    "approval", "unknown_outcome", "input", "reconnect", "children", "budget", "timer", "callback", "resume", "signal"
]

UNFINISHED: tuple[Status, ...] = ("running", "waiting", "stuck")
ENDED: frozenset[Status] = frozenset({"completed", "failed", "cancelled", "timed_out"})
NEEDS_A_PERSON: frozenset[Reason] = frozenset({"approval", "unknown_outcome", "input", "reconnect", "budget", "resume"})
CALLS_PER_HOP = 16

REASONS: dict[Hold, Reason] = {
    "approval": "approval",
    "backoff": "timer",
    "blocked": "unknown_outcome",
    "unknown_outcome": "unknown_outcome",
    "sender": "unknown_outcome",
    "callback": "callback",
    "input": "input",
    "sleep": "timer",
    "timer": "timer",
    "signal": "signal",
    "child": "children",
    "reconnect": "reconnect",
    "resume": "resume",
}


@dataclass(frozen=True)
class AskModel:
    name = "model"


@dataclass(frozen=True)
class Compact:
    name = "compact"


@dataclass(frozen=True)
class RunWorkflow:
    name = "workflow"


@dataclass(frozen=True)
class _Batch:
    calls: tuple[Call, ...]

    @property
    def name(self) -> str:
        first = self.calls[0].tool
        return first if len(self.calls) == 1 else f"{first} +{len(self.calls) - 1}"


class RunReads(_Batch):
    pass


class Refresh(_Batch):
    @property
    def name(self) -> str:
        return f"refresh {', '.join(dict.fromkeys(name for call in self.calls for name in call.connectors))}"


class StartChildren(_Batch):
    pass


@dataclass(frozen=True)
class RunWrite:
    call: Call

    @property
    def name(self) -> str:
        return self.call.tool


@dataclass(frozen=True)
class Recover:
    call: Call

    @property
    def name(self) -> str:
        return f"recover {self.call.tool}"


@dataclass(frozen=True)
class PlanUndo:
    call: Call
    name = "undo"


@dataclass(frozen=True)
class Wait:
    """Nothing to do until a signal arrives or `until` passes."""

    reasons: tuple[Reason, ...]
    until: float | None


Work = AskModel | Compact | RunWorkflow | Refresh | RunReads | StartChildren | RunWrite | Recover | PlanUndo
Decision = Work | Wait


def decide(state: State) -> Decision:
    if not state.stuck and (work := _for_calls(state)):
        return work
    if not state.stuck and state.workflow == "due":
        return RunWorkflow()
    unsettled = state.open_calls
    reasons = {REASONS[call.hold] for call in unsettled if call.hold}
    if state.driver == "model" and not (unsettled or state.ended or state.stuck):
        if state.over_budget:
            reasons.add("budget")
        elif state.model_retry_at is not None:
            reasons.add("timer")
        else:
            return Compact() if state.window.is_full else AskModel()
    timers = [state.deadline_at, state.model_retry_at, *(call.until for call in state.calls.values())]
    return Wait(tuple(sorted(reasons)), min((each for each in timers if each is not None), default=None))


def _for_calls(state: State) -> Work | None:
    # A call that waits for its sender stays held while it looks again.
    ready = [x for x in state.calls.values() if x.hold is None or (x.hold == "sender" and x.until is None)]
    if state.resumed and (connected := [call for call in ready if call.connectors]):
        return Refresh(tuple(connected))
    if doubtful := next((call for call in ready if call.in_doubt), None):
        return Recover(doubtful)
    if reads := [call for call in ready if call.kind == "read"]:
        return RunReads(tuple(reads[:CALLS_PER_HOP]))
    places = state.max_children - sum(1 for call in state.calls.values() if call.child and not call.paused)
    if places > 0 and (children := [call for call in ready if call.kind == "child"]):
        return StartChildren(tuple(children[: min(places, CALLS_PER_HOP)]))
    # One that waits holds up the later ordered calls, which count on its files.
    first = next((call for call in state.calls.values() if call.kind == "ordered"), None)
    call = next((call for call in ready if call.kind == "write" or call is first), None)
    if call is None:
        return _for_undo(state)
    return RunWrite(call) if call.kind == "write" else RunReads((call,))


def _for_undo(state: State) -> PlanUndo | None:
    """One request at a time, and one undo at a time."""
    undoing = [call for call in state.open_calls if call.is_undoing]
    return PlanUndo(undoing[0]) if undoing and undoing[0].hold is None and all(x.undo for x in undoing) else None


def is_write(decision: Decision) -> TypeGuard[RunWrite | Recover]:
    """Whether the work may send a write. A recovery may send one again."""
    return isinstance(decision, RunWrite | Recover)


def needs_attention(state: State) -> bool:
    """Whether a person must retry, raise a budget, answer, connect an account or say what became of a write."""
    asks = any(call.hold in ("input", "unknown_outcome", "sender", "reconnect") for call in state.calls.values())
    return asks or bool(state.stuck or state.over_budget)


def why_no_message(state: State) -> str | None:
    """The rest of a sentence about the run, if it refuses messages."""
    if state.driver != "model":
        return "has ended, and has no model to take a message. Start a new run." if state.ended else None
    end = state.ended or state.stopping
    if end and state.parent:  # Its parent has its result, and could no longer stop it or pay for it.
        return f"is a child run that has ended. Steer {state.parent.run}, or fork this one."
    return (
        f"has ended as {end}, and takes no message. Fork it, or start anew." if end in ("failed", "timed_out") else None
    )


def status_of(state: State, decision: Decision) -> tuple[Status, tuple[Reason, ...]]:
    """The run's status, and what it waits for."""
    if state.ended and not state.undoing:
        return state.ended, ()
    if state.stuck:
        return "stuck", ()
    return ("waiting", decision.reasons) if isinstance(decision, Wait) else ("running", ())
