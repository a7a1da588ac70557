"""Random crashes, duplicates and reorderings against the first three promises.

The machine plays the engine: it holds every event and step that was ever issued, and may deliver any of them again.
"""

import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from onceward import NOT_DONE, Agent, Approval, ConflictError, Keyed, Onceward, Reconciled, Tool, ToolError
from onceward.engines.segments import Segment
from onceward.engines.steps import Step
from onceward.models import FunctionModel, Message, Result, call, reply

EFFECTS = ["keyed", "reconciled", "manual"]
GATED_ABOVE = 500
pick = st.integers(0, 7)


class Crash(BaseException):
    """The process dies: no handler of the library's sees it."""


@dataclass
class Execution:
    """One Inngest run, and every step that it has been sent."""

    segment: Segment
    owner: str
    steps: list


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.booked, self.broken = {}, []
        self.trouble = self.meanwhile = self.crash_in = None
        self.quorum, self.votes = 1, {}
        self.messages, self.heard, self.told, self.barred = [], set(), {}, set()
        self.executions, self.no = [], "not_done"
        tools = [self.payment_tool(effect) for effect in EFFECTS]
        agent = Agent("payer", model=FunctionModel(self.plan), tools=tools, max_turns=None)
        self.app = Onceward([agent], roles={"finance": ["ana", "bo"]}, home=self.folder.name)
        self.services, self.database = self.app._services, self.app._ledger.database
        self.services.local.client_only = True
        self.services.dispatcher.engine, self.services.inngest.send = self.services.inngest, self.receive
        self.services.steps._length = 6
        self.write, self.database.write = self.database.write, self.fallible_write

    # The world

    def payment_tool(self, effect):
        def pay(ctx, invoice: str, cents: int):
            trouble, self.trouble = self.trouble, None
            if ctx.call_id in self.barred:
                self.broken.append(f"{ctx.call_id} was sent after a receipt called it void")
            if cents > GATED_ABOVE and len(self.votes.get((ctx.call_id, cents), ())) < self.quorum:
                self.broken.append(f"{invoice} was sent without approval of {cents}")
            if trouble in ("refused", "busy"):
                raise ToolError(trouble, retry=trouble == "busy")
            if trouble and trouble.startswith("frozen before the send"):
                self.take_over()
            if trouble and trouble.endswith("lost on the way"):
                raise ConnectionError
            bookings = self.booked.setdefault(invoice, [])
            if effect != "keyed" or (ctx.idempotency_key, ctx.call_id) not in bookings:
                bookings.append((ctx.idempotency_key, ctx.call_id))
            if trouble and trouble.endswith("lost on the way back"):
                raise ConnectionError
            if trouble == "killed":
                self.crash_in = (0, False)
            if trouble == "frozen":
                self.pass_time(200)
                self.work(3)
            return "paid"

        def look_up(ctx, args):
            return "paid" if self.was_booked(ctx.call_id) else NOT_DONE

        kinds = {"keyed": Keyed(), "reconciled": Reconciled(look_up), "manual": None}
        approval = Approval("finance", when=lambda ctx, args: self.linger() or args.cents > GATED_ABOVE)
        return Tool(pay, name=effect, effect=kinds[effect], approval=approval, identity=lambda ctx, args: args.invoice)

    def take_over(self):
        """The sender stands still while others look its write up, and people say that it did not happen."""
        for _ in range(2):
            self.pass_time(200)
            self.work(3)
            self.resolve_truthfully(self.no)
        for run in self.runs:
            for doubt in (each for each in run.unresolved if each.sender):
                with suppress(ConflictError):
                    run.declare_worker_gone(doubt.id, actor="ana")
                    self.broken.append(f"The sender of {doubt.id} could be seen, and was declared gone")
        self.work(3)

    def linger(self):
        """Inside a hop, before it has recorded anything, the world may move on."""
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile == "frozen":
            self.pass_time(200)
            self.work(3)
        elif meanwhile:
            for which in range(len(self.runs)):
                self.interrupt(which, cancel=meanwhile == "cancelled")

    def was_booked(self, call_id):
        return any(call_id == booked for bookings in self.booked.values() for _, booked in bookings)

    def plan(self, turn):
        self.linger()
        run, turns = turn.input
        self.heard.update(each.text for each in turn.messages if isinstance(each, Message))
        results = [each for each in turn.messages if isinstance(each, Result)]
        self.told.update({(run, number): each.status for number, each in enumerate(results, 1)})
        asked = turns[turn.number] if turn.number < len(turns) else []
        return reply(*(call(effect, invoice=f"{effect} {n}", cents=cents) for effect, n, cents in asked))

    @contextmanager
    def fallible_write(self, **how):
        dies = False
        with self.write(**how) as connection:
            yield connection
            if self.crash_in:
                remaining, commits = self.crash_in
                dies, self.crash_in = not remaining, (remaining - 1, commits) if remaining else None
                if dies and not commits:
                    raise Crash
        if dies:
            raise Crash

    def receive(self, events):
        for event in events:
            if "segment" in event.data:
                self.begin(Segment.read(event.data))
        return []

    def begin(self, segment):
        self.executions.append(Execution(segment, f"inngest-{len(self.executions)}", [{"next": "claim"}]))

    def send(self, execution, index, answered=True):
        planned, segments = execution.steps[index], self.services.steps
        step, known = Step(execution.segment, execution.owner, index), len(execution.steps)
        with suppress(Crash):
            if planned["next"] == "roll":
                now = execution.segment
                self.begin(Segment(now.run, now.agent, now.tenant, now.number + 1, planned["seq"]))
                following = {"next": "done"}
            elif planned["next"] == "go":
                following = segments.hop(step, planned["label"])
            else:
                following = (segments.claim if planned["next"] == "claim" else segments.read_inbox)(step)
            if answered and index == known - 1 == len(execution.steps) - 1:
                execution.steps.append(following)

    def live(self):
        return [each for each in self.executions if each.steps[-1]["next"] != "done"]

    # What may happen

    payments = st.tuples(st.sampled_from(EFFECTS), st.integers(1, 2), st.sampled_from([100, 900]))

    @initialize(
        plans=st.lists(
            st.lists(st.lists(payments, min_size=1, max_size=3), min_size=2, max_size=3), min_size=1, max_size=2
        )
    )
    def start(self, plans):
        self.runs = [self.app.start("payer", [number, turns]) for number, turns in enumerate(plans)]
        self.work(2)

    @rule(rounds=st.integers(1, 3))
    def work(self, rounds):
        for _ in range(rounds):
            for execution in self.live():
                self.send(execution, len(execution.steps) - 1)

    @rule(trouble=st.sampled_from(["killed", "frozen", "lost on the way back", "lost on the way", "refused", "busy"]))
    def work_with_trouble_at_the_bank(self, trouble):
        self.trouble = trouble
        self.work(2)
        self.crash_in = None

    @rule(
        then=st.sampled_from(["answered", "lost on the way", "lost on the way back"]),
        no=st.sampled_from(["not_done", "failed"]),
    )
    def freeze_before_a_send(self, then, no):
        self.trouble, self.no = f"frozen before the send, then {then}", no
        self.work(2)

    @rule(meanwhile=st.sampled_from(["frozen", "steered", "cancelled"]))
    def work_slowly(self, meanwhile):
        self.meanwhile = meanwhile
        self.work(1)
        self.meanwhile = None

    @rule(commit=st.integers(0, 3), commits=st.booleans())
    def work_until_a_crash(self, commit, commits):
        self.crash_in = (commit, commits)
        self.work(2)
        self.crash_in = None

    @rule(which=pick, step=pick, answered=st.booleans())
    def send_any_step_again(self, which, step, answered):
        execution = self.executions[-1 - which % len(self.executions)]
        index = len(execution.steps) - 1 - step % len(execution.steps)
        if execution.steps[index]["next"] != "done":
            self.send(execution, index, answered)

    @rule(which=pick)
    def deliver_any_event_again(self, which):
        self.begin(self.executions[-1 - which % len(self.executions)].segment)

    @rule()
    def wipe_the_engine(self):
        for execution in self.live():
            execution.steps.append({"next": "done"})
        self.pass_time(200)

    @rule(seconds=st.sampled_from([31, 200, 200, 2 * 86400]))
    def pass_time(self, seconds):
        self.database.skew += seconds
        self.app.sweep()

    @rule(which=pick, actor=st.sampled_from(["ana", "bo"]), answer=st.sampled_from(["yes", "yes", "no", "edit"]))
    def answer(self, which, actor, answer):
        if requests := sorted(self.app.approvals(), key=lambda each: each.created_at):
            request = requests[which % len(requests)]
            cents = request.args["cents"] + (answer == "edit")
            with suppress(ConflictError):
                if answer == "no":
                    request.deny(actor=actor)
                else:
                    request.approve(actor=actor, args={"cents": cents})
                    self.votes.setdefault((request.call_id, cents), set()).add(actor)

    @rule()
    def tighten_the_policy(self):
        self.quorum = 2
        for each in self.app.agents["payer"].tools.values():
            each.approvals = (Approval("finance", when=each.approvals[0].when, quorum=2),)

    @rule(which=pick, cancel=st.booleans())
    def interrupt(self, which, cancel):
        run, text = self.runs[which % len(self.runs)], f"message {len(self.messages)}"
        with suppress(ConflictError):
            self.barred.update((run.cancel() if cancel else run.steer(text)).voided)
            self.messages.append((run, None if cancel else text))

    @rule(no=st.sampled_from(["not_done", "failed"]))
    def resolve_truthfully(self, no):
        for run in self.runs:
            for doubt in run.unresolved:
                if doubt.waiting_for == "unknown_outcome":
                    outcome = "done" if self.was_booked(doubt.id) else no
                    run.resolve(doubt.id, outcome, attempt=doubt.attempts, actor="ana")

    # What must hold

    @invariant()
    def nothing_is_repeated_or_unapproved(self):
        assert self.broken == []
        assert all(len(bookings) <= 1 for bookings in self.booked.values()), self.booked

    @invariant()
    def the_model_is_never_told_that_a_booked_payment_did_not_happen(self):
        for (run, number), status in self.told.items():
            if status not in ("done", "unknown"):
                assert not self.was_booked(f"call_{self.runs[run].id[4:]}_{number}")

    def teardown(self):
        try:
            if hasattr(self, "runs"):
                self.everything_accepted_is_acted_on()
        finally:
            self.app.close()
            self.folder.cleanup()

    def everything_accepted_is_acted_on(self):
        """With the engine wiped, and faults over, the sweep alone must bring every run to its end."""
        self.trouble = None
        self.wipe_the_engine()
        for _ in range(60):
            details = [run.describe() for run in self.runs]
            if all(x["status"] in ("completed", "cancelled") and not x["unresolved"] + x["unread"] for x in details):
                break
            for run in self.runs:
                if run.status == "stuck":
                    run.retry()
            self.resolve_truthfully("not_done")
            self.answer(0, "ana", "yes")
            self.answer(0, "bo", "yes")
            self.pass_time(4000)
            self.work(3)
        else:
            raise AssertionError(f"A run was left hanging: {details}")
        for run in self.runs:
            sent = [text for to, text in self.messages if to == run]
            recorded = [x.data["text"]["value"] for x in run.facts() if x.kind == "message.received"]
            assert recorded == list(filter(None, sent))
            assert run.status == ("cancelled" if sent[-1:] == [None] else "completed")
            assert run.status == "cancelled" or set(recorded) <= self.heard
        self.nothing_is_repeated_or_unapproved()
        self.the_model_is_never_told_that_a_booked_payment_did_not_happen()
        verification = self.app.verify()
        assert (verification.faults, verification.warnings) == ([], [])


TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=max(settings().max_examples // 4, 1), stateful_step_count=30)
