"""What a workflow's run has recorded, and which recorded call answers each that its code makes.

Calls are matched by tool and arguments, and not by position, so that a deploy may add, remove and reorder reads.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from onceward.base.serialization import fingerprint
from onceward.definitions.pending import ask_person, sleep, wait_for_signal, wait_for_time
from onceward.state import facts as f

Sort = Literal["read", "timer", "answer", "write"]
"""A read or a timer belongs to its place in the code. Answers and writes are used up in order, wherever they are."""

_SORTS: dict[str, Sort] = {
    wait_for_time.name: "timer",
    sleep.name: "timer",
    wait_for_signal.name: "answer",
    ask_person.name: "answer",
}


def sort_of(asked: f.Asked) -> Sort:
    return "write" if asked.kind in ("write", "child", "undo") else _SORTS.get(asked.tool, "read")


@dataclass(eq=False)
class Recorded:
    asked: f.Asked
    key: str
    sort: Sort
    args: Any
    """The arguments with which it finally ran."""
    result: f.CallSettled | None = None
    settled_at: int = 0
    caught: bool = False
    """The run was stopped before the code had acted on its result, so the code hears of the stop instead."""
    withdrawn: bool = False
    lent: bool = False


class Record:
    def __init__(self, canonical: Callable[[str], str], is_same_call: Callable[[str, Any, Any], bool]) -> None:
        self.open: dict[int, Recorded] = {}
        self.unmatched_writes: dict[int, Recorded] = {}
        """The code must come to each of these before it may make another."""
        self.messages: list[f.MessageReceived] = []
        self.stop: f.StopRequested | None = None
        self.reopenings = 0
        """How often a message had the run go on after a plan's or a model's last reply."""
        self._canonical, self._is_same_call = canonical, is_same_call
        self._caught: list[Recorded] = []
        self._not_acted_on: list[Recorded] = []
        self._is_answered = self._has_ended = False
        self._unmatched: defaultdict[str, OrderedDict[int, Recorded]] = defaultdict(OrderedDict)
        self._sampled: defaultdict[tuple[str, int], deque[Any]] = defaultdict(deque)
        self._last_write_or_wait = 0

    def add(self, seq: int, fact: f.Fact) -> Recorded | None:
        """Take in one fact. Returns the call that the fact settles, if any."""
        match fact:
            case f.ModelReplied():  # The run began when a plan or a model drove this agent.
                self.reopenings += self._is_answered and bool(fact.calls)
                self._is_answered, self._not_acted_on = not fact.calls, []
                self._add_unmatched(
                    self.enter(x.model_copy(update={"after": self._last_write_or_wait})) for x in fact.calls
                )
            case f.WorkflowAdvanced():
                self._add_unmatched(map(self.enter, fact.calls))
                self.end_step(fact.withdrawn)
                for each in fact.sampled:
                    self._sampled[each.kind, each.after].append(each.value)
            case f.ApprovalRequested() | f.ApprovalAnswered() | f.IntentRecorded() if fact.call in self.open:
                self.open[fact.call].args = self.open[fact.call].args if fact.args is None else fact.args
            case f.CallReclassified(to="write") if fact.call in self.open:
                (call := self.open[fact.call]).sort = "write"
                if self.is_unmatched(call):
                    self.unmatched_writes[fact.call] = call
            case f.MessageReceived():
                self.messages.append(fact)
                if self._has_ended:
                    self._reopen()
            case f.RunEnded():
                self._has_ended = True
            case f.StopRequested() if self.stop is None:
                self.stop, self._caught = fact, [*self._not_acted_on, *self.open.values()]
                for call in self._caught:
                    call.caught = True
            case f.CallSettled() if fact.call in self.open:
                call = self.open.pop(fact.call)
                call.result, call.settled_at = fact, seq
                self._not_acted_on.append(call)
                if fact.status == "not_run":
                    self.unmatched_writes.pop(fact.call, None)
                if call.sort != "read":
                    self._last_write_or_wait = fact.call
                return call
        return None

    def enter(self, asked: f.Asked) -> Recorded:
        call = self.open[asked.call] = Recorded(asked, self._key(asked), sort_of(asked), asked.args)
        return call

    def end_step(self, withdrawn: Iterable[int]) -> None:
        self._not_acted_on = []
        for number in withdrawn:
            self.open[number].withdrawn = True

    def give_back(self, answer: Recorded) -> None:
        """A signal or an answer that came for a call which the code then gave up on goes to the next such call."""
        calls = self._unmatched[answer.key]
        calls[answer.asked.call] = answer
        self._unmatched[answer.key] = OrderedDict(sorted(calls.items(), key=lambda each: each[0]))

    def match(self, asked: f.Asked) -> Recorded | None:
        """The recorded call that answers this one, if there is one."""
        if not self._unmatched:
            return None
        sort, same = sort_of(asked), self._unmatched.get(self._key(asked), OrderedDict()).values()
        if sort in ("write", "answer"):
            found = next(iter(same), None)
        else:
            found = next((x for x in same if x.asked.after == asked.after or x.sort == "write"), None)
            found = found or next((x for x in same if x.result is None and not x.withdrawn), None)
        if found := found or self._similar(asked, sort):
            self._take(found)
            return found
        # A read that has moved still feeds the writes that were made from it. Past the last of those, it is made anew.
        nearby = [x for x in same if x.result and not (x.lent or x.caught)] if self.unmatched_writes else []
        if found := min(nearby, key=lambda x: abs(x.asked.after - asked.after), default=None):
            found.lent = True
        return found

    def sampled(self, kind: str, after: int) -> Any:
        """The next recorded value of that kind, or None if there is none."""
        values = self._sampled.get((kind, after))
        return values.popleft() if values else None

    def is_unmatched(self, call: Recorded) -> bool:
        return call.asked.call in self._unmatched.get(call.key, ())

    def _reopen(self) -> None:
        """A message lifts the cancel of a plan's or a model's run. The reads that it interrupted are made anew."""
        for call in self._caught:
            call.caught = False
            if call.sort == "read" and self.is_unmatched(call):
                self._take(call)
        self.stop, self._caught, self._has_ended = None, [], False

    def _take(self, call: Recorded) -> None:
        del self._unmatched[call.key][call.asked.call]
        if not self._unmatched[call.key]:
            del self._unmatched[call.key]
        self.unmatched_writes.pop(call.asked.call, None)

    def _add_unmatched(self, calls: Iterable[Recorded]) -> None:
        for call in calls:
            self._unmatched[call.key][call.asked.call] = call
            if call.sort == "write":
                self.unmatched_writes[call.asked.call] = call

    def _similar(self, asked: f.Asked, sort: Sort) -> Recorded | None:
        """The same call with a new default spelled out, or the same timer with another duration."""
        if sort == "answer":
            return None
        name = self._canonical(asked.tool)
        for call in (x for calls in self._unmatched.values() for x in calls.values()):
            if self._canonical(call.asked.tool) != name:
                continue
            if call.asked.cleanup != asked.cleanup or (sort != "write" and call.asked.after != asked.after):
                continue
            if (sort == "timer" and not call.withdrawn) or self._is_same_call(name, call.asked.args, asked.args):
                return call
        return None

    def _key(self, asked: f.Asked) -> str:
        # Signals of one name are a queue, whatever the timeouts.
        args = asked.args.get("name") if asked.tool == wait_for_signal.name else asked.args
        return fingerprint(self._canonical(asked.tool), args, asked.cleanup)
