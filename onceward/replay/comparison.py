"""What differs between a recorded run and its replay, as data and as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from onceward.base.serialization import as_json, clip
from onceward.base.units import count, visible
from onceward.definitions.messages import Usage
from onceward.replay.script import Roles

Verdict = Literal["same", "different", "incomplete", "error", "skipped"]
Change = Literal["added", "dropped", "changed", "approval", "same", "not_reached"]

_PROSE_WORDS = 4
_SHOWN = 300
_MOST_FIELDS = 10
_ABSENT = "(absent)"


@dataclass(eq=False)
class Write:
    """A write of the recorded run or of the replay."""

    agent: str
    tool: str
    args: dict[str, Any]
    roles: Roles
    perhaps: Roles
    """Roles whose rule cannot be evaluated without live data."""
    sent: bool = False
    asks: bool = False
    """A person is asked about it."""
    outcome: str | None = None
    source: object = None
    """The recorded call that this write corresponds to."""
    is_assumed: bool = False
    repeats: bool = False


@dataclass(frozen=True)
class Unrecorded:
    """A read that the record has no answer to. The replay of its run stops there."""

    agent: str
    tool: str
    args: Any


@dataclass(frozen=True)
class WriteDiff:
    """One write, as it was and as it would be."""

    change: Change
    """`approval` is the same write under other approvers. `not_reached` lies past where the replay stopped."""
    agent: str
    tool: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    arguments: dict[str, tuple[Any, Any]]
    """The arguments that differ, by path, each as it was and as it would be."""
    outcome_before: str | None
    approval_before: Roles
    approval: Roles
    """The roles that would have to approve, each with its quorum."""
    approval_unknown: Roles
    """Further roles whose `when` needs live data to tell."""
    repeats: bool = False
    """The run has made it already, so a person would be asked whether to make it again."""

    def __str__(self) -> str:
        args = clip(as_json(self.before if self.after is None else self.after), _SHOWN)
        line = f"{self.change.replace('_', ' ')}: {self.tool} {args}"
        if self.outcome_before not in (None, "done"):
            line += f" (then {str(self.outcome_before).replace('_', ' ')})"
        return "\n    ".join([line, *_fields(self.arguments), *self._approval()])

    def _approval(self) -> Iterator[str]:
        if self.after is None:
            return
        then, now = (_spoken(each) for each in (self.approval_before, self.approval))
        if self.approval_unknown:
            yield f"may need the approval of {_spoken(self.approval_unknown)}, whose rule reads live data"
        if now or (then and not self.approval_unknown):
            was = "" if self.before is None else ", as before" if then == now else f"; before, {then or 'none'}"
            yield (f"needs the approval of {now}" if now else "needs no approval") + was
        if self.repeats:
            yield "repeats an earlier write, so a person would be asked"


@dataclass(frozen=True)
class Outcome:
    """How a run stood at its end."""

    status: str
    output: Any
    reason: str | None
    usage: Usage
    """The usage, including that of descendants and of the history that a fork inherits."""


@dataclass(frozen=True)
class RunReplay:
    run_id: str
    agent: str | None
    verdict: Verdict
    reason: str | None = None
    """Why it is incomplete, failed or was skipped."""
    writes: list[WriteDiff] = field(default_factory=list)
    unrecorded: list[Unrecorded] = field(default_factory=list)
    before: Outcome | None = None
    after: Outcome | None = None
    output: Literal["same", "reworded", "different"] | None = None
    """None unless both runs got to an end."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        head = " ".join(filter(None, [self.run_id, self.agent and f"({self.agent})"])) + f": {self.verdict}"
        return visible("\n".join([head, *(f"  {line}" for line in self._details())]))

    def _details(self) -> Iterator[str]:
        if self.reason:
            yield self.reason
        yield from (f"not recorded: {x.tool} {clip(as_json(x.args), _SHOWN)}" for x in self.unrecorded)
        yield from (str(each) for each in self.writes if each.change != "same")
        if (before := self.before) and (after := self.after):
            if self.output and before.status != after.status:
                yield f"status: {before.status} -> {after.status}" + (f". {after.reason}" if after.reason else "")
            if self.output in ("reworded", "different"):
                fields = _fields(changed_arguments(before.output, after.output))
                yield "\n    ".join([f"output {self.output}:", *fields])
            if before.usage != after.usage:
                yield f"cost: {_cost(before.usage)} -> {_cost(after.usage)}"
        yield from self.notes


@dataclass(frozen=True)
class ReplayReport:
    """The results of a replay. `str()` of it is what the command prints."""

    runs: list[RunReplay]
    has_more: bool = False
    """The limit has left out older runs that match."""

    @property
    def ok(self) -> bool:
        return all(each.verdict in ("same", "skipped") for each in self.runs)

    def totals(self) -> dict[str, Any]:
        writes = [write for run in self.runs for write in run.writes]
        verdicts, changes = Counter(x.verdict for x in self.runs), Counter(x.change for x in writes)
        return {
            "runs": {name: verdicts[name] for name in get_args(Verdict)},
            "writes": {name: changes[name] for name in get_args(Change)},
            "need_approval": sum(bool(each.approval) for each in writes),
            "needed_approval": sum(bool(each.approval_before) for each in writes),
            "unrecorded": sum(len(each.unrecorded) for each in self.runs),
            "outputs": {name: sum(x.output == name for x in self.runs) for name in ("same", "reworded", "different")},
            "usage_before": asdict(self._usage("before")),
            "usage_after": asdict(self._usage("after")),
        }

    def as_json(self) -> dict[str, Any]:
        runs = [asdict(each) for each in self.runs]
        return {"ok": self.ok, "has_more": self.has_more, "totals": self.totals(), "runs": runs}

    def summary(self) -> str:
        if not self.runs:
            return "No runs match."
        totals = self.totals()
        lines = [f"{count(len(self.runs), 'run')}: {_tally(totals['runs'])}."]
        if writes := _tally(totals["writes"]):
            approvals = f"{totals['need_approval']:,} would need an approval; {totals['needed_approval']:,} did."
            lines.append(f"Writes: {writes}. {approvals}")
        if totals["unrecorded"]:
            lines.append(f"Reads that were never recorded: {totals['unrecorded']:,}.")
        if outputs := _tally(totals["outputs"]):
            lines.append(f"Outputs: {outputs}.")
        if self._usage("before").turns or self._usage("after").turns:
            lines.append(f"Cost of the finished runs: {_cost(self._usage('before'))} -> {_cost(self._usage('after'))}.")
        if self.has_more:
            lines.append("Older runs match too. Raise the limit to replay them.")
        return "\n".join(lines)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.runs), "", self.summary()]).lstrip()

    def _usage(self, side: str) -> Usage:
        """Sum the usage of the runs that were played to their end. One that stopped early would look cheap."""
        return sum((getattr(each, side).usage for each in self.runs if each.output), Usage())


def compare_writes(before: Sequence[Write], after: Sequence[Write], *, is_whole: bool) -> list[WriteDiff]:
    """Pair and compare writes: by recorded call, then by equal arguments, then by the most alike of that tool."""
    pairs: dict[Write, Write] = {}
    left = {each.source: each for each in before}
    for new in after:
        if new.source in left:
            pairs[new] = left.pop(new.source)
    candidates = [
        (len(changed_arguments(old.args, new.args)), new, old)
        for new in after
        if new not in pairs
        for old in left.values()
        if old.tool == new.tool
    ]
    for _, new, old in sorted(candidates, key=lambda each: each[0]):
        if new not in pairs and old.source in left:
            pairs[new] = left.pop(old.source)
    missing: Change = "dropped" if is_whole else "not_reached"
    return [
        *(_compare(pairs.get(new), new, missing) for new in after),
        *(WriteDiff(missing, x.agent, x.tool, x.args, None, {}, x.outcome, x.roles, {}, {}) for x in left.values()),
    ]


def _compare(old: Write | None, new: Write, missing: Change) -> WriteDiff:
    if old is None:
        return WriteDiff(
            "added", new.agent, new.tool, None, new.args, {}, None, {}, new.roles, new.perhaps, new.repeats
        )
    arguments = {} if old.source is new.source else changed_arguments(old.args, new.args)
    # Rules are met one after another, so of a write that was never sent the record has only the first few.
    is_gated_alike = old.roles == new.roles or (
        not old.sent and bool(old.roles) and old.roles.items() <= new.roles.items()
    )
    change: Change = "same" if is_gated_alike and not new.repeats else "approval"
    if arguments:
        change = "changed"
    elif old.sent != new.sent:
        change = "added" if new.sent else missing
    after = None if change == missing else new.args
    roles = {} if after is None else new.roles
    return WriteDiff(
        change, new.agent, new.tool, old.args, after, arguments, old.outcome, old.roles, roles, new.perhaps, new.repeats
    )


def changed_arguments(old: Any, new: Any, path: str = "") -> dict[str, tuple[Any, Any]]:
    """Diff by path, as in `bill.lines.0.net`. What one side lacks is None there, or "(absent)" beside a null."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new and isinstance(old, bool) == isinstance(new, bool) else {path: (old, new)}
    changes: dict[str, tuple[Any, Any]] = {}
    for key, value in (old | new).items():
        lacking, at = _ABSENT if value is None else None, f"{path}.{key}" if path else str(key)
        changes |= changed_arguments(old.get(key, lacking), new.get(key, lacking), at)
    return changes


def is_reworded(old: Any, new: Any, *, is_typed: bool) -> bool:
    """Whether only free text differs. A short text is taken for a label, and a label for a decision."""

    def is_prose(one: Any, other: Any) -> bool:
        if not (isinstance(one, str) and isinstance(other, str)):
            return False
        words = [len(one.split()), len(other.split())]
        return min(words) >= _PROSE_WORDS if is_typed else max(words) > 1

    return all(is_prose(*pair) for pair in changed_arguments(old, new).values())


def _fields(changes: dict[str, tuple[Any, Any]]) -> Iterator[str]:
    for path, pair in list(changes.items())[:_MOST_FIELDS]:
        yield (f"{path}: " if path else "") + " -> ".join(clip(as_json(each), _SHOWN) for each in pair)
    if len(changes) > _MOST_FIELDS:
        yield f"and {len(changes) - _MOST_FIELDS:,} more"


def _spoken(roles: Roles) -> str:
    return " and ".join(role if quorum == 1 else f"{quorum} of {role}" for role, quorum in sorted(roles.items()))


def _tally(counts: dict[str, int]) -> str:
    words = {"approval": "under other approvers", "not_reached": "not reached", "error": "failed to replay"}
    return ", ".join(f"{number:,} {words.get(name, name)}" for name, number in counts.items() if number)


def _cost(usage: Usage) -> str:
    price = "price unknown" if usage.dollars is None else f"${usage.dollars:,.4f}"
    return count(usage.turns, "turn") + (f", {count(usage.tokens, 'token')}, {price}" if usage.tokens else "")
