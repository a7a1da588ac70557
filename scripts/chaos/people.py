"""Everyone outside: they start runs, answer, signal, steer and cancel, and note what they were told was accepted."""

import json
import re
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from onceward import ConflictError, LedgerError, Run
from onceward.state.decide import ENDED
from scripts.chaos.callers import Callers

RUNS_AT_ONCE = 16
INVOICES_PER_RUN = 48
INVOICES_PER_WORKFLOW = 18
SIGNALS_PER_WORKFLOW = 8
_AGENTS = ["stepping", "bursting-flow", "bursting", "stepping-flow", *["bursting", "bursting-flow", "bursting"] * 4]
_TOOLS = {"keyed": 10, "looked_up": 9, "through_oauth": 1, "unchecked": 10}
_CENTS = {100_00: 96, 400_00: 2, 900_00: 2}


class Answer(NamedTuple):
    call: str
    request: int
    actor: str
    approved: bool
    cents: int
    at: float
    acknowledged: bool
    """False if the database went away, so that the answer may or may not have been recorded."""


@dataclass
class Job:
    run: Run
    invoices: list[str]
    """Those of its input, and of each steer and signal that was acknowledged."""
    steers: list[str] = field(default_factory=list)
    to_signal: list[list | None] = field(default_factory=list)
    """Invoices, and None to say that there are no more."""
    signalled: list[list | None] = field(default_factory=list)
    divergences: set[str] = field(default_factory=set)
    cancelling: bool = False
    sent_before_cancel: set[str] | None = None
    """Once a cancel is acknowledged, the calls that it may have come too late for."""
    in_dashboard: bool = False
    """Whether it was cancelled in Inngest's dashboard, which cannot recall a step on its way to a worker."""

    @property
    def is_workflow(self):
        return self.run.agent.endswith("-flow")


class People:
    def __init__(self, fleet, random):
        self.jobs, self.open = {}, {}
        self.answers = defaultdict(list)
        """The answers to approval requests, by run id."""
        self.callers = Callers(fleet, self._invoice)
        self.chores = Counter()
        self.starting = True
        self._desk, self._fleet, self._random = fleet.desk, fleet, random
        self._next = self._to_cancel = None
        self._early = set()

    @property
    def are_waiting(self):
        return bool(self.open or self.callers.open)

    def work(self):
        """One round. What an outage interrupts is taken up in the next."""
        for chore in (
            self._start,
            self._call,
            self._answer,
            self._signal,
            self._steer,
            self._cancel,
            self._cancel_in_dashboard,
            self._help,
            self._look,
        ):
            with suppress(LedgerError, ConflictError):
                chore()

    def _invoice(self, name):
        def pick(weights):
            return self._random.choices(list(weights), list(weights.values()))[0]

        return [name, pick(_TOOLS), pick(_CENTS)]

    def _start(self):
        while self._next or (self.starting and len(self.open) < RUNS_AT_ONCE):
            key, agent = str(len(self.jobs)), _AGENTS[len(self.jobs) % len(_AGENTS)]
            count = INVOICES_PER_WORKFLOW if agent.endswith("-flow") else INVOICES_PER_RUN
            self._next = self._next or [self._invoice(f"{key}-{number}") for number in range(count)]
            if agent.endswith("-flow"):
                self._next[0][2] = min(_CENTS)  # Nobody can deny it, so there is always a payment to undo.
            run = self._desk.start(agent, self._next, key=key)
            job = self.jobs[run.id] = self.open[run.id] = Job(run, [name for name, _, _ in self._next])
            if job.is_workflow:
                job.to_signal = [*(self._invoice(f"{key}-signal-{n}") for n in range(SIGNALS_PER_WORKFLOW)), None]
            self._next = None

    def _call(self):
        self.callers.work(starting=self.starting)

    def _signal(self):
        """Send signals, mostly before they are awaited. An unacknowledged one is resent under its key."""
        for job in (job for job in self.open.values() if job.to_signal and not job.cancelling):
            for _ in range(1 + self._fleet.traps.springs("signal doubled")):
                with suppress(ConflictError):  # The run has ended. The audit finds out whether it should have.
                    job.run.send("invoice", job.to_signal[0], key=f"signal {len(job.signalled)}", actor="supplier")
            job.signalled.append(invoice := job.to_signal.pop(0))
            job.invoices += invoice[:1] if invoice else []
            self.chores["signals"] += 1

    def _answer(self):
        for request in self._desk.approvals():
            if request._asked.rule.anyone:
                request.deny(actor="ana", reason="It has been paid.")
                self.chores["look-alikes refused"] += 1
                continue
            if not self._fleet.traps.springs("answers raced"):
                self._say(request, "ana", True, None)
                continue
            answers = [("ana", True, None), ("bo", False, None), ("cy", True, request.args["cents"] + 1)]
            self._random.shuffle(answers)
            copies = [self._desk.approval(request.id) for _ in answers]
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda copy, answer: self._say(copy, *answer), copies, answers))

    def _say(self, request, actor, approved, cents):
        at, acknowledged = time.time(), True
        try:
            request.approve(actor=actor, args=cents and {"cents": cents}) if approved else request.deny(actor=actor)
        except ConflictError:
            return
        except LedgerError:
            acknowledged = False
        answer = request.call_id, request._row.number, actor, approved, cents or request.args["cents"], at, acknowledged
        self.answers[request.run_id].append(Answer(*answer))

    def _target(self, fault, suits=lambda job: True):
        jobs = [job for job in self.open.values() if suits(job) and not job.cancelling]
        return self._random.choice(jobs) if jobs and self._fleet.traps.springs(fault) else None

    def _steer(self):
        """Steer a run. For a workflow, the message adds no invoice and only voids what has not been sent."""
        if job := self._target("steer"):
            invoice = self._invoice(f"steer-{self._random.getrandbits(48):x}")
            job.run.steer(text := json.dumps(invoice), actor="steerer")
            job.steers.append(text)
            job.invoices += [] if job.is_workflow else invoice[:1]

    def _cancel(self):
        """Cancel a run. An unacknowledged cancel is retried, since its workflow gets no more signals."""
        self._to_cancel = job = (
            self._to_cancel
            or self._target("cancel of an agent", lambda job: not job.is_workflow)
            or self._target("cancel of a workflow", lambda job: job.is_workflow and len(job.signalled) > 4)
        )
        if job:
            job.cancelling = True
            with suppress(ConflictError):  # The run has ended.
                job.sent_before_cancel = {write.id for write in job.run.cancel(actor="ana").dispatched}
            self._to_cancel = None

    def _cancel_in_dashboard(self):
        fleet, ledger = self._fleet, self._desk._ledger
        job = self._target("cancel in the dashboard", lambda job: not job.is_workflow)
        if not (job and (owner := ledger.row(job.run.id).owner)):
            return
        with fleet.dashboard:
            try:
                fleet.server.cancel(owner)
            except RuntimeError:  # It had ended there, or was lost in a wipe.
                return
            job.cancelling = job.in_dashboard = True
            fleet.unheard_cancels.add(job.run.id)
        self.chores["cancels that Inngest acknowledged"] += 1
        job.sent_before_cancel = {write.id for write in job.run.writes()}

    def _help(self):
        """Only what the product asks of a person. Nobody nudges a run that merely stands still."""
        for run in self._desk.runs(needs_person=True):
            if run.status == "stuck":
                if "no longer fits" in (reason := run.reason or ""):
                    self.jobs[run.id].divergences.add(reason)
                run.retry(actor="ana")
                self.chores[f"stuck runs retried: {re.sub(r'[0-9]+', 'N', reason):.70}"] += 1
            for call in {call.id: call for call in (*run.open_calls(), *run.unresolved)}.values():
                if call.waiting_for == "reconnect":
                    self._fleet.issuer.connect(self._desk)
                    self.chores["accounts reconnected"] += 1
                    return
                if call.waiting_for == "unknown_outcome" and call.in_doubt:
                    self._resolve(run, call)

    def _resolve(self, run, call):
        """Resolve an unknown outcome. While the sender is frozen, say "not done" once, which must settle nothing."""
        with self._fleet.thawing:
            if self._fleet.bank.has(call.idempotency_key):
                outcome, chore = "done", "unknown outcomes resolved"
            elif not call.sender:
                outcome, chore = "not_done", "unknown outcomes resolved"
            elif call.id not in self._early and any(f" {each.pid} " in call.sender for each in self._fleet.frozen()):
                outcome, chore = "not_done", '"not done" said of a frozen sender'
                self._early.add(call.id)
            else:
                return
            run.resolve(call.id, outcome, attempt=call.attempts, actor="ana")
        self.chores[chore] += 1

    def _look(self):
        if self._fleet.server:
            self._desk.sweep()  # The scheduler outside Inngest.
        busy = {run.id for status in ("running", "waiting") for run in self._desk.runs(status=status, limit=1000)}
        for run in [job.run for job in self.open.values() if job.run.id not in busy]:
            if run.status in ENDED and not run.unresolved and not self._desk._ledger.row(run.id).unread:
                del self.open[run.id]
                self._fleet.unheard_cancels.discard(run.id)
