"""Folds a run's facts into timeline entries, for the export, the API, the console and the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from onceward.app.views import TimelineEntry, moment
from onceward.base.serialization import clip
from onceward.ledger.rows import RunRow, approval_id, call_id
from onceward.ledger.store import Ledger
from onceward.state import facts as f
from onceward.state.describe import describe_fact, exit_code

_LOOK_BACK = 5000
"""How many earlier facts are searched for the one that requested a call."""


def read_entries(
    ledger: Ledger, run: RunRow, first: int, last: int, *, unread: Sequence[f.Fact] = ()
) -> Iterator[TimelineEntry]:
    """The facts numbered `first` to `last`, and then those that no worker has recorded yet."""
    fold = _Fold(ledger, run, first)
    for stored in ledger.journal.entries(run, first, last):
        yield fold.entry(stored.fact, stored.seq, stored.hop, stored.at, stored.hash.hex())
    for seq, fact in enumerate(unread, run.seq + 1):
        yield fold.entry(fact, seq, run.hops + 1, run.updated_at, None)


def in_order_of_time(entries: Iterable[TimelineEntry]) -> Iterator[TimelineEntry]:
    """Sort entries by time within each commit. That is enough, because every commit empties the inbox."""
    for _, together in groupby(entries, lambda entry: (entry.recorded_at, entry.hash is None)):
        yield from sorted(together, key=lambda entry: entry.at)


class _Calls:
    """The tool, arguments and rules of each call, gathered from earlier facts: most facts give only its number."""

    def __init__(self) -> None:
        self.tools: dict[int, str] = {}
        self.args: dict[int, Any] = {}
        self.titles: dict[int, str | None] = {}
        self.rules: dict[int, f.Rule] = {}
        """By the request's number."""

    def learn(self, fact: f.Fact) -> None:
        fields = vars(fact)
        for asked in fields.get("calls", ()):
            self.tools[asked.call], self.args[asked.call] = asked.tool, asked.args
            self.titles[asked.call] = asked.title
        if fields.get("args") is not None:
            self.args[fields["call"]] = fields["args"]
            self.titles[fields["call"]] = fields.get("title")
        if isinstance(fact, f.ApprovalRequested):
            self.rules[fact.request] = fact.rule

    def prepend(self, earlier: "_Calls") -> None:
        self.tools, self.args = earlier.tools | self.tools, earlier.args | self.args
        self.titles, self.rules = earlier.titles | self.titles, earlier.rules | self.rules


class _Fold:
    def __init__(self, ledger: Ledger, run: RunRow, first: int) -> None:
        self._ledger = ledger
        self._run = run
        self._calls = _Calls()
        self._first = self._read_from = first

    def entry(self, fact: f.Fact, seq: int, hop: int, at: float, digest: str | None) -> TimelineEntry:
        self._calls.learn(fact)
        run, fields, text = self._run, vars(fact), describe_fact(fact, 2000)
        about = self._call(number) if (number := fields.get("call")) else {}
        return TimelineEntry(
            seq=seq,
            hop=hop,
            at=moment(fields.get("accepted_at") or fields.get("answered_at") or at),
            recorded_at=at,
            kind=fact.kind,
            text=clip(text, 200),
            data=fact.model_dump(),
            long_text=text,
            run_id=run.id,
            inherited_from=run.origin_id if seq <= run.origin_seq else None,
            hash=digest,
            actor=fields.get("actor"),
            **about,
            **self._decision(fact),
        )

    def _call(self, number: int) -> dict[str, Any]:
        calls, step = self._calls, 10
        while number not in calls.tools and self._read_from > max(self._first - _LOOK_BACK, 1):
            earlier, start = _Calls(), max(self._read_from - step, 1)
            for stored in self._ledger.journal.entries(self._run, start, self._read_from - 1):
                earlier.learn(stored.fact)
            calls.prepend(earlier)
            self._read_from, step = start, step * 2
        known = {"tool": calls.tools.get(number), "args": calls.args.get(number), "title": calls.titles.get(number)}
        return {"call": number, "call_id": call_id(self._run.id, number), **known}

    def _decision(self, fact: f.Fact) -> dict[str, Any]:
        match fact:
            case f.ApprovalRequested():
                return self._request(fact.request) | {"decision": "requested", "reason": fact.why_again}
            case f.ApprovalAnswered():
                decision = "denied" if not fact.approved else "approved" if fact.args is None else "edited"
                return self._request(fact.request) | {"decision": decision, "reason": fact.reason}
            case f.ApprovalExpired():
                return self._request(fact.request) | {"decision": "expired"}
            case f.IntentRecorded():
                decision = "doubted" if fact.forgotten else "dispatched"
                cleared = {"policy": [each.model_dump() for each in fact.rules], "approvers": list(fact.approvers)}
                return cleared | {"decision": decision, "idempotency_key": fact.key}
            case f.UndoRequested():
                return {"decision": "undo_requested", "call_id": fact.write, "reason": fact.reason}
            case f.WriteUndone():
                return {"decision": "undone", "call_id": fact.undone.write, "tool": fact.undone.tool or None}
            case f.OutcomeReported():
                return {"decision": "happened" if fact.happened else "did_not_happen", "reason": fact.note}
            case f.CallSettled():
                if fact.status != "unknown":
                    self._calls.args.pop(fact.call, None)  # Or a long export would hold them all.
                    self._calls.titles.pop(fact.call, None)
                decision = "repeated" if fact.repeated else fact.status
                return {"decision": decision, "reason": fact.error, "exit_code": exit_code(fact.result)}
        return {"reason": getattr(fact, "reason", None)}

    def _request(self, number: int) -> dict[str, Any]:
        rule = self._calls.rules.get(number)
        return {"approval_id": approval_id(self._run.id, number), "policy": [rule.model_dump()] if rule else None}
