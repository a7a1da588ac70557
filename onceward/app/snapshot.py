"""Reads a run from the ledger, and builds its views."""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, cast

from sqlalchemy import Connection

from onceward.app.sent import latest_writes
from onceward.app.timeline import read_entries
from onceward.app.views import (
    CallView,
    Need,
    NeedKind,
    RunSummary,
    RunView,
    SentWrite,
    TimelineEntry,
    Write,
    moment,
    optional_moment,
)
from onceward.base.errors import NotFoundError
from onceward.base.serialization import fingerprint
from onceward.definitions.files import File, Files
from onceward.definitions.messages import Usage
from onceward.effects.recovery import LiveSender, check_senders
from onceward.ledger import claims, queries
from onceward.ledger.blobs import open_workspace, read_manifest, with_changes
from onceward.ledger.drafts import read_draft
from onceward.ledger.rows import RunRow, approval_id, call_id, split_call_id
from onceward.ledger.store import Ledger
from onceward.state import facts as f
from onceward.state.decide import REASONS, Reason, Status, Wait, decide, status_of, why_no_message
from onceward.state.describe import describe_fact
from onceward.state.run import Call, State

WRITES_LISTED = 100
_CALLS_SEARCHED = 40

_OUTCOMES: dict[str, Literal["done", "unknown", "undone"]] = {"done": "done", "held": "unknown", "undone": "undone"}
_TROUBLE_FIRST: tuple[Status, ...] = ("stuck", "failed", "timed_out", "waiting", "running", "cancelled", "completed")
_TITLES: dict[NeedKind, str] = {
    "stuck": "The run is stuck",
    "budget": "The budget is used up",
    "reconnect": "{call.connector} needs connecting",
    "question": "The agent has a question",
    "pending": "{call.tool} waits for its result",
    "unknown": "Did the call to {call.tool} take effect?",
    "held": "{call.tool} is held",
}


def outcome_is_unknown(call: Call) -> bool:
    """Whether an open call is shown as unknown, rather than as waiting or under way."""
    return call.reported or call.hold in ("unknown_outcome", "sender")


def find_needs(state: State) -> Iterator[tuple[NeedKind, Call | None, dict[str, Any] | None]]:
    """Each need's kind, call and alert. It does no I/O, so a commit may ask. Alerts are stored: keep their form."""
    if state.stuck and status_of(state, decide(state))[0] == "stuck":
        yield "stuck", None, {"kind": "stuck"}
    if budget := state.over_budget:
        yield "budget", None, {"kind": "budget", "run": budget.run, "of": budget.of}
    for connector, call in {
        call.awaits or "": call for call in state.calls.values() if call.hold == "reconnect"
    }.items():
        yield "reconnect", call, {"kind": "reconnect", "connector": connector}
    for call in state.calls.values():
        if call.hold is None:
            continue
        alert = None
        if call.hold in ("input", "unknown_outcome", "sender"):
            alert = {"kind": call.hold, "call": call.number, "tool": call.tool, "attempts": call.attempts}
            if call.hold == "sender":
                alert |= {"kind": "unknown_outcome", "sender": True}
        if call.hold == "input":
            yield "question", call, alert
        elif call.hold == "callback":
            yield "pending", call, alert
        elif call.in_doubt:
            yield "unknown", call, alert
        elif REASONS[call.hold] in ("unknown_outcome", "resume"):
            yield "held", call, alert


class RunSnapshot:
    """One consistent read of a run. It includes the signals that no worker has read yet."""

    def __init__(self, ledger: Ledger, run_id: str) -> None:
        self._ledger = ledger
        self._facts: dict[int, Any] = {}
        self.row, self._projected_state = ledger.projected_state(run_id)
        self.state = self._projected_state.state
        self.unread = self._projected_state.facts
        """What a worker will record next, whatever it does."""
        self.decision = decide(self.state)
        self.status, self._own_reasons = status_of(self.state, self.decision)

    @cached_property
    def reasons(self) -> tuple[Reason, ...]:
        """What it waits for, and what its descendants do."""
        if "children" not in self._own_reasons:
            return self._own_reasons
        with self._ledger.database.read() as connection:
            return tuple(sorted({*self._own_reasons, *cast(set[Reason], queries.reasons(connection, self.row))}))

    @cached_property
    def usage(self) -> Usage:
        if not self.has_children:
            return self.state.usage
        with self._ledger.database.read() as connection:
            return queries.usage(connection, self.row)

    @cached_property
    def started(self) -> f.RunStarted:
        if self.row.erased_at:
            return f.RunStarted(agent=self.row.agent, input=f.Content())
        started: f.RunStarted = self._fact(1)
        return started

    @property
    def ended(self) -> bool:
        return bool(self.state.ended) and not self.state.undoing

    @property
    def caught_up(self) -> bool:
        """Whether a worker has recorded every signal in the inbox."""
        return not self.unread

    @property
    def parked(self) -> bool:
        """Whether no worker has anything to do for the run or its descendants just now."""
        return self.caught_up and isinstance(self.decision, Wait) and not self._activity[0]

    @property
    def wakes_at(self) -> float | None:
        """When the run or a descendant goes on by itself. An ended run may still have a write to look up."""
        timers = [call.until for call in self.state.calls.values() if call.hold and REASONS[call.hold] == "timer"]
        return min(filter(None, (self.state.model_retry_at, self._activity[1], *timers)), default=None)

    @property
    def at_rest(self) -> bool:
        """Whether the run has ended, or nothing more will happen until somebody outside acts."""
        if self.ended:
            return self.caught_up and not self._activity[0]
        return self.parked and self.wakes_at is None

    @cached_property
    def _activity(self) -> tuple[bool, float | None]:
        if not self.has_children:
            return False, None
        with self._ledger.database.read() as connection:
            busy, timer = queries.activity(connection, self.row, self._ledger.database.now(connection))
        return busy or self._ledger.row(self.row.id).seq != self.row.seq, timer

    def descendants(self, which: Callable[[Connection, RunRow], list[RunRow]]) -> list[RunRow]:
        if not self.has_children:
            return []
        with self._ledger.database.read() as connection:
            return which(connection, self.row)

    @property
    def reason(self) -> str | None:
        return (
            self.state.stuck or self.state.reason or (self.state.over_budget.reason if self.state.over_budget else None)
        )

    def output(self) -> Any:
        content = self.output_content()
        return content and self._ledger.load(self.row.tenant, content)

    def output_content(self) -> f.Content | None:
        answered = self.state.ended == "completed" and not self.row.erased_at
        fact = self._fact(self.state.reply_seq) if answered else None
        output: f.Content | None = fact and (fact.result if isinstance(fact, f.CallSettled) else fact.output)
        return output

    def outcome(self, number: int) -> f.CallSettled | f.DoubtCleared | None:
        """The latest fact that gives a call's result. This reads the whole history."""
        facts = (*(entry.fact for entry in self._ledger.journal.entries(self.row)), *self.unread)
        found = [x for x in facts if isinstance(x, f.CallSettled | f.DoubtCleared) and x.call == number]
        return found[-1] if found else None

    def open_calls(self) -> list[CallView]:
        return [self._open_call(call) for call in self.state.calls.values()]

    def open_call(self, call: str) -> CallView | None:
        """One of the run's own open calls, by id. None once it is settled."""
        found = self.state.calls.get(split_call_id(call)[1])
        return self._open_call(found) if found else None

    def children(self, limit: int) -> list[RunSummary]:
        """The run's children: those in trouble first, then those at work, then the latest."""
        if not self.has_children:
            return []
        with self._ledger.database.read() as connection:
            found = queries.children_in_trouble_first(connection, self.row, limit)
        return [RunSnapshot(self._ledger, each).summary() for each in found]

    def children_by_status(self) -> dict[Status, int]:
        if not self.has_children:
            return {}
        with self._ledger.database.read() as connection:
            found = queries.children_by_status(connection, self.row)
        return {status: found[status] for status in _TROUBLE_FIRST if status in found}

    def unresolved(self) -> list[CallView]:
        """The tree's writes with an unknown outcome. A pending write counts only once nothing waits for its result."""
        snapshots = [self, *(RunSnapshot(self._ledger, row.id) for row in self.descendants(queries.with_doubts))]
        return [
            snapshot._open_call(call)
            for snapshot in snapshots
            for call in snapshot.state.calls.values()
            if call.in_doubt and (call.hold != "callback" or call.reported)
        ]

    def blockers(self) -> list["RunSnapshot"]:
        """This run and those of its descendants that are stuck or wait, each for a reason of its own."""
        rows = [row for row in self.descendants(queries.unfinished) if row.status != "running"]
        return [self, *(RunSnapshot(self._ledger, row.id) for row in rows if row.waiting_for != "children")]

    def questions(self) -> list[CallView]:
        calls = [(snapshot, call) for snapshot in self.blockers() for call in snapshot.state.calls.values()]
        return [snapshot._open_call(call) for snapshot, call in calls if call.hold == "input"]

    def writes(self, until: float = sys.float_info.max) -> list[Write]:
        with self._ledger.database.read() as connection:
            found = claims.dispatched(connection, self.row, until, WRITES_LISTED)
        rows = {run_id: self._ledger.row(run_id) for run_id in {each[0] for each in found}}
        intents = [(run_id, self._ledger.journal.fact(rows[run_id], seq), state) for run_id, seq, state in found]
        return [
            Write(call_id(run_id, intent.call), intent.tool, intent.args, _OUTCOMES[state], intent.shown_title)
            for run_id, intent, state in intents
        ]

    def sent(self) -> list[SentWrite]:
        return latest_writes(self._ledger, self.row, self._projected_state)

    def needs(self) -> list[Need]:
        """The needs of the run and its descendants. Children that share a budget have one need between them."""
        in_doubt = [RunSnapshot(self._ledger, row.id) for row in self.descendants(queries.with_doubts)]
        return list({need.id: need for each in (*self.blockers(), *in_doubt) for need in each.own_needs()}.values())

    def own_needs(self) -> list[Need]:
        return [self._need(*found) for found in find_needs(self.state)]

    def entries(self, after: int = 0, limit: int | None = None) -> list[TimelineEntry]:
        """Its timeline, from the fact numbered `after` + 1."""
        last = self.row.seq if limit is None else min(self.row.seq, after + limit)
        return list(read_entries(self._ledger, self.row, after + 1, last))

    def accepted(self) -> list[TimelineEntry]:
        """The acts that have been acknowledged, and that no worker has recorded yet."""
        after = self.row.seq
        return [x for x in read_entries(self._ledger, self.row, after + 1, after, unread=self.unread) if x.is_act]

    def stop(self) -> TimelineEntry | None:
        """The cancel, deadline or failure by which it has ended, or is ending."""
        if (self.state.stopping or self.state.ended) in (None, "completed") or self.row.erased_at:
            return None
        after = self.row.seq
        unread = read_entries(self._ledger, self.row, after + 1, after, unread=self.unread)
        stops = [each for each in unread if each.kind == f.StopRequested.kind]
        return stops[-1] if stops else next(map(self.entry, self._latest(f.StopRequested, 1)), None)

    def entry(self, seq: int) -> TimelineEntry:
        return self.entries(self._check_seq(seq) - 1, 1)[0]

    @property
    def last_seq(self) -> int:
        return self.row.seq

    def draft(self) -> str:
        return read_draft(self._ledger.database, self.row)

    def workspace(self, seq: int | None = None) -> Files:
        """The run's files as they are now, or as the fact numbered `seq` left them."""
        manifest = self.state.workspace if seq is None else _manifest_of(self.entry(seq))
        return open_workspace(self._ledger.blobs, self.row.tenant, manifest)

    def files_of(self, entry: TimelineEntry) -> list[File]:
        """The first few files that a call wrote, or those that the run started with."""
        files = read_manifest(self._ledger.blobs, self.row.tenant, _manifest_of(entry))
        paths = saved["paths"] if (saved := entry.data.get("files")) else files
        return [files[path] for path in paths if path in files]

    def new_files(self) -> list[File]:
        """The files that its latest calls wrote since the last message, and that it still has, newest first."""
        if not self.state.workspace:
            return []
        since = max(self._latest(f.MessageReceived, 1), default=0)
        saved = (self._fact(seq).files for seq in self._latest(f.CallSettled, _CALLS_SEARCHED) if seq > since)
        held = read_manifest(self._ledger.blobs, self.row.tenant, self.state.workspace)
        return [held[path] for path in dict.fromkeys(x for each in saved if each for x in each.paths) if path in held]

    def blob_of(self, seq: int) -> tuple[str, int] | None:
        """The digest and size of a fact's value, if that is too large to be inline."""
        parts = self._contents(seq).values()
        return next(((part.blob, part.size) for part in parts if part.blob), None)

    def values(self, seq: int) -> dict[str, Any]:
        """By field, the whole input, message, result or output that a fact may hold only as a preview."""
        return {name: self._ledger.load(self.row.tenant, part) for name, part in self._contents(seq).items()}

    def private_to(self) -> str | None:
        """The owner, if the run is private now. Call this after reading: it turns private before it gets such data."""
        return self._ledger.owner_of(self.row)

    @property
    def next_step(self) -> str | None:
        """The name of the step that a worker is to take, or is taking."""
        return None if isinstance(self.decision, Wait) else self.decision.name

    @property
    def version(self) -> str:
        """A digest that changes when the run does, but not when a descendant does."""
        return fingerprint(self.row.seq, self.row.unread, self.row.segment, self.state.seq, self.status)

    @property
    def has_children(self) -> bool:
        return bool(self.state.children_started)

    @property
    def changes_unseen(self) -> bool:
        """Whether its views can change with the same `version`: by a descendant, a dead worker or an escalation."""
        calls = self.state.calls.values()
        escalates = any(call.open_request and call.open_request.rule.escalate_to for call in calls)
        below = self.has_children and not self.row.erased_at
        return below or escalates or any(call.sending or call.senders for call in calls)

    def is_outdated(self) -> bool:
        """Whether the run has had a fact or a signal since this read."""
        row = self._ledger.row(self.row.id)
        return (row.seq, row.unread) != (self.row.seq, self.row.unread)

    def has_worker(self) -> bool:
        """Whether a worker holds its lease now."""
        return bool(self._ledger.row(self.row.id).lease)

    def contradictions(self) -> list[str]:
        if not self.state.contradictions:
            return []
        facts = (*(entry.fact for entry in self._ledger.journal.entries(self.row)), *self.unread)
        return [f"{call_id(self.row.id, x.call)}: {x.text}" for x in facts if isinstance(x, f.OutcomeContradicted)]

    def summary(self) -> RunSummary:
        row, given = self.row, self.started.input
        return RunSummary(
            id=row.id,
            title=self.started.shown_title,
            agent=row.agent,
            tenant=row.tenant,
            key=None if row.origin_id else self.started.key,
            parent=row.parent_id,
            forked_from=row.origin_id,
            actor=self.state.actor,
            status=self.status,
            waiting_for=list(self.reasons),
            reason=self.reason,
            hops=row.hops,
            usage=self.usage,
            limits=self.state.limits,
            created_at=moment(row.created_at),
            erased_at=optional_moment(row.erased_at),
            updated_at=moment(row.updated_at),
            root=row.root_id,
            depth=row.path.count("/"),
            input_preview=given.preview if given.blob else given.value,
            ended=self.ended,
        )

    def view(self) -> RunView:
        return RunView(
            **vars(self.summary()),
            output=self.output(),
            wakes_at=optional_moment(self.wakes_at),
            open_calls=self.open_calls(),
            needs=self.needs(),
            unresolved=[each.id for each in self.unresolved()],
            sent=self.sent(),
            children=self.children_by_status(),
            deadline=optional_moment(self.state.deadline_at),
            contradictions=self.contradictions(),
            unread=[text for fact in self.unread if (text := describe_fact(fact))],
            output_seq=self.state.reply_seq if self.output_content() and self.caught_up else None,
            messages=self.state.messages,
            model_retry_at=optional_moment(self.state.model_retry_at),
            started_by=self._fact(self.row.origin_seq + 1).actor if not self.row.erased_at else None,
            driver=self.state.driver,
            takes_message=not (self.row.erased_at or self.state.driver == "call" or why_no_message(self.state)),
            cancellable=not self.state.ended and bool(self.state.stuck or not self.state.stopping),
            stopping=bool(self.state.stopping or self.state.ended),
        )

    def senders(self, call: Call) -> tuple[list[f.Fact], list[LiveSender]]:
        return check_senders(self._ledger, self.row, call, self._fact)

    def rules(self, call: Call) -> list[f.Rule]:
        """The approval rules under which a call was sent, or has been put before a person since."""
        sent = self._fact(call.intent_seq).rules if call.intent_seq else ()
        rules = [*sent, *([call.request.rule] if call.request else [])]
        return [*rules, *(x.model_copy(update={"role": x.escalate_to}) for x in rules if x.escalate_to)]

    def _open_call(self, call: Call) -> CallView:
        fact, live = self._fact(call.args_seq), self.senders(call)[1]
        asked = fact.asked(call.number) if hasattr(fact, "asked") else fact
        # An edit has no title of its own until the gate has seen it.
        titled = self._fact(call.request.seq) if isinstance(fact, f.ApprovalAnswered) and call.request else asked
        return CallView(
            id=call_id(self.row.id, call.number),
            title=titled.shown_title,
            tool=call.tool,
            args=asked.args,
            waiting_for=call.hold and REASONS[call.hold],
            reason=(call.held_because or call.why) if call.hold != "approval" else None,
            until=moment(call.until) if call.until else None,
            in_doubt=call.in_doubt,
            can_resend=call.can_resend,
            child=call.child,
            connector=call.awaits if call.hold == "reconnect" else None,
            attempts=call.attempts,
            idempotency_key=self._fact(call.intent_seq).key if call.intent_seq else None,
            sender=" ".join(map(str, live)) or None,
            needs_worker_gone=any(not each.status.provable for each in live),
            approval_id=approval_id(self.row.id, call.open_request.number) if call.open_request else None,
        )

    def _need(self, kind: NeedKind, call: Call | None, alert: dict[str, Any] | None) -> Need:
        view = self._open_call(call) if call else None
        budget = self.state.over_budget if kind == "budget" else None
        text = view.reason if view else budget.reason if budget else self.state.stuck
        return Need(
            kind=kind,
            title=_TITLES[kind].format(call=view),
            text=text or "",
            run_id=budget.run if budget else self.row.id,
            agent=self.row.agent,
            call=None if kind == "reconnect" else view,
            connector=view.connector if view and kind == "reconnect" else None,
            limit=budget.of if budget else None,
            actor=self.state.actor,
            alert=alert,
        )

    def _latest(self, kind: type[f.Fact], limit: int) -> list[int]:
        """The sequence numbers of the run's latest facts of one kind, newest first."""
        with self._ledger.database.read() as connection:
            found = queries.latest_facts(connection, self.row, kind.kind, limit)
        return [seq for _, seq, _ in found if seq <= self.row.seq]

    def _check_seq(self, seq: int) -> int:
        if not 0 < seq <= self.row.seq:
            raise NotFoundError(f"{self.row.id} has facts 1 to {self.row.seq}, and no fact {seq}.")
        return seq

    def _contents(self, seq: int) -> dict[str, f.Content]:
        return {name: part for name, part in self._fact(self._check_seq(seq)) if isinstance(part, f.Content)}

    def _fact(self, seq: int) -> Any:
        if seq > self.row.seq:
            return self.unread[seq - self.row.seq - 1]
        if seq not in self._facts:
            self._facts[seq] = self._ledger.journal.fact(self.row, seq)
        return self._facts[seq]


def _manifest_of(entry: TimelineEntry) -> str | None:
    """The workspace as this fact left it, if it made or changed one."""
    if entry.kind == "message.received" and (attached := entry.data.get("attached")):  # Only its own files.
        return with_changes(None, {x["path"]: File(x["path"], x["size"], x["digest"]) for x in attached})
    if entry.kind == "files.shown":  # It only names the same files anew.
        return None
    manifest: str | None = saved["manifest"] if (saved := entry.data.get("files")) else entry.data.get("workspace")
    return manifest


class TimelineTail:
    """Gives each new entry of a run and its descendants once."""

    def __init__(self, snapshot: RunSnapshot) -> None:
        """It starts after what `snapshot` and its descendants have recorded, unless `rewind` is called."""
        self._ledger = snapshot._ledger
        self._seen = {row.id: row.seq for row in (snapshot.row, *snapshot.descendants(queries.descendants))}
        self._read_at = self._ledger.now()

    def rewind(self) -> None:
        self._seen, self._read_at = {}, 0

    def read(self, snapshot: RunSnapshot) -> list[TimelineEntry]:
        """Return the new entries, oldest first. `snapshot` is a fresh one of the same run."""
        # A commit's time is taken before it lands, hence the overlap.
        since, self._read_at = self._read_at - 60, self._ledger.now()
        moved = snapshot.descendants(lambda connection, run: queries.changed_since(connection, run, since))
        entries: list[TimelineEntry] = []
        for row in (*moved, snapshot.row):
            if row.seq > (seen := self._seen.get(row.id, 0)):
                entries += read_entries(self._ledger, row, seen + 1, row.seq)
                self._seen[row.id] = row.seq
        return sorted(entries, key=lambda entry: entry.at)
