"""What really happened to each call, which the ledger cannot always know, and the checks made of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from onceward.definitions.effects import Effect, Keyed, Read, Transactional
from onceward.ledger.rows import call_id
from onceward.state import facts as f


@dataclass
class Send:
    tool: str
    effect: Effect | None
    key: str
    outcome: Literal["returned", "pending", "refused", "unknown"] = "unknown"
    value: Any = None

    @property
    def took_effect(self) -> bool:
        return self.outcome in ("returned", "pending")


@dataclass
class CallHistory:
    """One call's sends and committed facts, in the order in which they happened."""

    name: str
    entries: list[Send | f.Fact] = field(default_factory=list)

    @property
    def sends(self) -> list[Send]:
        return [each for each in self.entries if isinstance(each, Send)]


class SendHistory:
    def __init__(self) -> None:
        self.calls: dict[str, CallHistory] = {}
        """By call id."""
        self.runs: dict[str, str] = {}
        """A name for each run's id that is the same each time that the scenario is played."""
        self._agents: list[str] = []

    def name_run(self, run_id: str, agent: str) -> str:
        if run_id not in self.runs:
            self._agents.append(agent)
            self.runs[run_id] = f"{agent} #{self._agents.count(agent)}"
        return self.runs[run_id]

    def of_call(self, run_id: str, agent: str, call: int) -> CallHistory:
        return self.calls.setdefault(
            call_id(run_id, call), CallHistory(f"call {call} of {self.name_run(run_id, agent)}")
        )


@dataclass(frozen=True)
class CallProblem:
    call: str
    tool: str
    text: str


def violations(history: CallHistory) -> Iterator[CallProblem]:
    """Yield the guarantees that a call broke, whatever the scenario asserts."""
    writes = [each for each in history.sends if not isinstance(each.effect, Read)]
    if not writes:
        return
    intents = [each for each in history.entries if isinstance(each, f.IntentRecorded)]
    told = next((each.status for each in history.entries if isinstance(each, f.CallSettled)), "unknown")
    took_effect = [each for each in writes if each.took_effect]
    if len(writes) > len(intents):
        yield _problem(history, "was sent with no intent recorded.")
    if took_effect and told not in ("done", "unknown") and took_effect[-1].outcome != "pending":
        yield _problem(history, f"took effect, and its caller was told {told!r}.")
    if len(took_effect) < 2:
        return
    if isinstance(writes[0].effect, Keyed):
        if len({each.key for each in took_effect}) > 1:
            yield _problem(history, "took effect under two keys.")
    else:
        said = [each.source for each in history.entries if isinstance(each, f.OutcomeReported) and not each.happened]
        if "lookup" in said:
            yield _problem(history, "took effect twice: its look-up returned NOT_DONE for a write that had been made.")
        elif "callback" not in said and took_effect[0].outcome != "pending":
            yield _problem(history, "took effect twice" + (": a person said that it had not." if said else "."))


def suspicions(history: CallHistory) -> Iterator[CallProblem]:
    """Yield the repeats that are harmless only if the tool's effect class is true. The scenario must check that."""
    sends = [each for each in history.sends if each.outcome != "refused"]
    if len(sends) > 1 and isinstance(sends[0].effect, Keyed):
        yield _problem(
            history, "claims Keyed, so it was sent twice. Does its target get ctx.idempotency_key and honour it?"
        )
    if len(sends) > 1 and isinstance(sends[0].effect, Read):
        yield _problem(history, "claims Read, so it ran twice. If it changes anything, declare Keyed or Reconciled.")
    if len(sends) > 1 and isinstance(sends[0].effect, Transactional):
        yield _problem(
            history, "claims Transactional, so it was rolled back and run again. Does it write only on ctx.transaction?"
        )
    for number, entry in enumerate(history.entries):
        found = isinstance(entry, f.OutcomeReported) and entry.source == "lookup" and entry.happened
        if found and not any(isinstance(each, Send) for each in history.entries[:number]):
            yield _problem(history, "had not been sent, and its look-up returned a result instead of NOT_DONE.")


def _problem(history: CallHistory, text: str) -> CallProblem:
    tool = next(each.tool for each in history.entries if isinstance(each, Send | f.IntentRecorded))
    return CallProblem(history.name, tool, f"{tool!r} ({history.name}) {text}")
