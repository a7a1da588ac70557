"""A write is reversed by the tool that it names, once, and can then be made again."""

import json
from functools import partial

import pytest

from onceward import (
    Agent,
    Approval,
    ConfigurationError,
    ConflictError,
    Context,
    Denied,
    Flow,
    Keyed,
    NotAllowedError,
    NotFoundError,
    Onceward,
    Read,
    ToolError,
    ask_person,
    tool,
    workflow,
)
from onceward.app.keyless import KeylessCaller
from onceward.catalog import Catalog, ToolRule
from onceward.models import call
from onceward.testing import crash_test
from tests.support.bank import Gate, Script
from tests.support.loopback import eventually

FINANCE = Approval("finance")
BY_TICKET = {"identity": lambda ctx, args: args.ticket}


class Shop:
    """Honours keys, and keeps a log of what took effect."""

    def __init__(self, undo=None, **options):
        self.log, self.keys = [], set()
        self.before, self.after = {}, {}
        """By line of the log, what to raise or call once, before or after it takes effect."""

        @tool(**{"effect": Keyed()} | (undo or {}))
        def reverse(ctx: Context, ticket: str) -> None:
            """Reverse a refund."""
            self._book(ctx, f"-{ticket}")

        @tool(**{"effect": Keyed(), "undo": reverse} | options)
        def refund(ctx: Context, ticket: str, cents: int = 100) -> dict:
            """Refund a ticket."""
            self._book(ctx, f"+{ticket}")
            return {"receipt": len(self.log)}

        @tool(effect=Keyed())
        def email(ctx: Context) -> None:
            """Write to the customer."""
            self._book(ctx, "email")

        self.refund, self.reverse, self.email = refund, reverse, email

    def agent(self, *turns, name="clerk", more=(), **options):
        self.script = Script(*turns)
        return Agent(name, model=self.script, tools=[self.refund, self.email, ask_person, *more], **options)

    def _book(self, ctx, line):
        _play(self.before.pop(line, None))
        if ctx.idempotency_key not in self.keys:
            self.keys.add(ctx.idempotency_key)
            self.log.append(line)
        _play(self.after.pop(line, None))


def _play(event):
    if isinstance(event, Exception):
        raise event
    if event:
        event()


def refund(ticket, **more):
    return call("refund", ticket=ticket, **more)


ASK = call("ask_person", question="Go on?")


def outcomes(run):
    return [f"{each.tool} {each.outcome}" for each in run.writes()]


def undo(run, *call, **options):
    run.undo(*call, **options)
    return run.wait(30)


def test_an_ended_runs_writes_are_undone_newest_first_and_once(site):
    shop = Shop()
    run = site.start(shop.agent(refund("A"), call("email"), refund("B"))).wait(30)
    assert [each.args["ticket"] for each in run.undo(actor="ana")] == ["B", "A"]
    undo(run, actor="bo")
    assert shop.log == ["+A", "email", "+B", "-B", "-A"]
    assert (run.status, run.output, run.undo()) == ("completed", "Done", [])
    assert outcomes(run) == ["refund undone", "email done", "refund undone", "reverse done", "reverse done"]


def test_one_write_is_undone_by_its_id(laptop):
    shop = Shop()
    run = laptop.start(shop.agent(refund("A"), call("email"), refund("B"), ASK)).wait(30)
    first, email, _ = (each.id for each in run.writes())
    undo(undo(run, first), first)
    assert shop.log == ["+A", "email", "+B", "-A"]
    for wrong, said in [(email, "declares none"), (run.writes()[-1].id, "itself"), (run.questions()[0].id, "no write")]:
        with pytest.raises(ConflictError, match=said):
            run.undo(wrong)
    for wrong in (f"{first}9", f"call_{'a' * 16}_1"):
        with pytest.raises(NotFoundError):
            run.undo(wrong)


def test_an_undo_takes_the_edited_arguments_that_it_names_and_the_result(laptop):
    given = []

    @tool
    def void(cents: int, result: dict, why: str = "undo") -> None:
        given.append((cents, result, why))

    shop = Shop(approval=FINANCE)
    shop.refund = tool(shop.refund, undo=void)
    run = laptop.start(shop.agent(refund("A", cents=900))).wait(30)
    run.approvals()[0].approve(actor="ana", args={"cents": 400})
    undo(run.wait(30))
    assert given == [(400, {"receipt": 1}, "undo")]


def test_an_undo_waits_for_its_own_approval_by_someone_who_did_not_ask(site):
    shop = Shop({"approval": FINANCE})
    run = undo(site.start(shop.agent(refund("A"))).wait(30), actor="ana")
    (request,) = site.app.approvals()
    assert (run.status, run.waiting_for, run.output) == ("waiting", ["approval"], "Done")
    assert (request.tool, request.undoes) == ("reverse", run.writes()[0].id)
    assert site.app.verify().faults == []
    with pytest.raises(NotAllowedError, match="asked for an undo"):
        request.approve(actor="ana")
    with pytest.raises(ConflictError, match="cannot be edited"):
        request.approve(actor="bo", args={"ticket": "B"})
    with pytest.raises(ConflictError):
        site.app.erase(run.id)
    request.approve(actor="bo")
    assert (run.wait(30).status, shop.log) == ("completed", ["+A", "-A"])


def test_a_denied_undo_leaves_the_older_writes_and_can_be_asked_again(laptop):
    shop = Shop({"approval": Approval("finance", when=lambda ctx, args: args.ticket == "B")})
    run = undo(undo(laptop.start(shop.agent(refund("A"), refund("B"))).wait(30), actor="ana"), actor="ana")
    run.approvals()[0].deny(actor="bo")
    assert (run.wait(30).status, shop.log) == ("completed", ["+A", "+B"])
    undo(run, actor="bo").approvals()[0].approve(actor="ana")
    run.wait(30)
    assert shop.log == ["+A", "+B", "-B", "-A"]


def test_a_failed_undo_frees_nothing_and_can_be_asked_again(laptop):
    shop = Shop(**BY_TICKET)
    shop.before["-A"] = ToolError("The bank is closed.")
    run = undo(laptop.start(shop.agent(refund("A"))).wait(30))
    laptop.app.start("clerk", "Again").wait(30)
    assert (shop.log, outcomes(run)) == (["+A"], ["refund done"])
    undo(run)
    assert shop.log == ["+A", "-A"]


def test_descendants_writes_are_undone_in_one_order_with_their_own_agents_tools(site):
    shop, other = Shop(), Shop({"scopes": ["bank"], "approval": FINANCE})
    other.log = shop.log
    child = other.agent(refund("B"), name="child", scopes=["bank"])
    run = site.start(shop.agent(refund("A"), call("child", input="Go"), refund("C"), more=[child])).wait(30)
    (started,) = undo(run).children()
    undo(started)
    for request in run.approvals():
        request.approve(actor="ana")
    eventually(lambda: (run.status, started.status) == ("completed", "completed"))
    assert shop.log == ["+A", "+B", "+C", "-C", "-B", "-A"]
    assert outcomes(started)[0] == "refund undone"


@pytest.mark.parametrize(("outcome", "log"), [("done", ["+A", "+B", "-B", "-A"]), ("failed", ["+A", "-A"])])
def test_a_write_in_doubt_is_settled_before_it_is_undone(embedded, outcome, log):
    shop = Shop(effect=None)
    (shop.after if outcome == "done" else shop.before)["+B"] = ConnectionResetError()
    run = embedded.start(shop.agent(refund("A"), refund("B"), undo_on=["cancelled"])).wait(30)
    run.cancel()
    assert (run.wait(30).waiting_for, "-A" in shop.log) == (["unknown_outcome"], False)
    run.resolve(run.unresolved[0].id, outcome)
    assert (run.wait(30).status, shop.log) == ("cancelled", log)


def test_a_write_waits_while_the_undo_of_the_same_write_is_in_doubt(laptop):
    shop = Shop({"effect": None}, **BY_TICKET)
    shop.after["-A"] = ConnectionResetError()
    first = undo(laptop.start(shop.agent(refund("A"))).wait(30))
    second = laptop.app.start("clerk", "Again").wait(30)
    assert (first.waiting_for, second.waiting_for) == (["unknown_outcome"],) * 2
    first.resolve(first.unresolved[0].id, "done")
    eventually(lambda: second.status == "completed")
    assert shop.log == ["+A", "-A", "+A"]


def test_a_result_that_another_run_had_made_is_not_this_runs_to_undo(laptop):
    shop = Shop(**BY_TICKET)
    first = laptop.start(shop.agent(refund("A"))).wait(30)
    for run in (laptop.app.start("clerk", "Again").wait(30), first.fork(hop=1).wait(30)):
        assert run.undo() == []
        with pytest.raises(ConflictError, match="undo that one"):
            run.undo(f"call_{run.id[4:]}_1")
    assert shop.log == ["+A"]


@pytest.mark.parametrize("options", [{}, BY_TICKET])
@pytest.mark.parametrize("hop", [0, 1])
def test_a_fork_makes_an_undone_write_again_under_a_new_key(embedded, options, hop):
    shop = Shop(**options)
    run = undo(embedded.start(shop.agent(refund("A"))).wait(30))
    undo(run.fork(hop=hop).wait(30))
    run.fork(hop=hop).wait(30)
    run.fork(hop=hop).wait(30)
    assert shop.log == ["+A", "-A", "+A", "-A", "+A"]


def test_a_fork_does_not_inherit_an_undo_that_is_under_way(laptop):
    shop = Shop({"approval": FINANCE})
    run = undo(laptop.start(shop.agent(refund("A"))).wait(30))
    assert (run.fork().wait(30).status, len(laptop.app.approvals())) == ("completed", 1)


def test_a_write_that_was_wanted_twice_is_still_a_repeat_when_only_the_first_is_undone(laptop):
    shop = Shop()
    run = laptop.start(shop.agent(refund("A"), call("email"), refund("A"), ASK, refund("A"))).wait(30)
    run.approvals()[0].approve(actor="ana")
    first, _, second = run.wait(30).writes()
    undo(run, first.id).steer("Go on")
    assert run.wait(30).approvals()[0].repeats == second.id


def test_a_model_is_told_of_an_undo_and_may_make_the_write_again(laptop):
    shop = Shop({"approval": FINANCE})
    run = undo(laptop.start(shop.agent(refund("A"), ASK, refund("A"))).wait(30))
    run.steer("Go on")
    run.wait(30).approvals()[0].approve(actor="ana")
    assert (run.wait(30).status, shop.log) == ("completed", ["+A", "-A", "+A"])
    assert '[Update] refund {"ticket": "A", "cents": 100} has been undone.'.replace(" ", "") in [
        each.text.replace(" ", "") for each in shop.script.turns[2].messages
    ]


def test_a_cancel_does_not_withdraw_an_undo(laptop):
    shop = Shop({"approval": FINANCE})
    run = undo(laptop.start(shop.agent(refund("A"), ASK)).wait(30))
    run.cancel()
    run.wait(30).approvals()[0].approve(actor="ana")
    assert (run.wait(30).status, shop.log) == ("cancelled", ["+A", "-A"])


def test_a_pause_holds_an_undo_of_an_ended_run(laptop):
    shop = Shop()
    run = laptop.start(shop.agent(refund("A"))).wait(30)
    laptop.app.pause(tool="reverse")
    assert (undo(run).waiting_for, shop.log) == (["resume"], ["+A"])
    laptop.app.resume(tool="reverse")
    assert (run.wait(30).status, shop.log) == ("completed", ["+A", "-A"])


@pytest.mark.parametrize(("undo_on", "log"), [(["timed_out"], ["+A", "-A"]), (["failed", "cancelled"], ["+A"])])
def test_an_agent_undoes_its_writes_at_the_endings_that_it_names(embedded, undo_on, log):
    shop = Shop()
    run = embedded.start(shop.agent(refund("A"), ASK, deadline="1h", undo_on=undo_on)).wait(30)
    embedded.advance(3601)
    assert (run.wait(30).status, shop.log) == ("timed_out", log)


def test_a_cancel_undoes_a_write_that_a_grandchild_was_sending(site):
    shop, gate = Shop(), Gate()
    shop.before["+B"] = gate
    child = shop.agent(call("low", input="Go"), name="mid", more=[shop.agent(refund("B"), name="low")])
    run = site.start(shop.agent(refund("A"), call("mid", input="Go"), more=[child], undo_on=["cancelled"]))
    gate.wait()
    run.cancel()
    gate.open()
    assert (run.wait(30).status, shop.log) == ("cancelled", ["+A", "+B", "-B", "-A"])


def test_a_run_whose_declared_undo_is_denied_ends_and_says_so(laptop):
    run = laptop.start(Shop({"approval": FINANCE}).agent(refund("A"), ASK, undo_on=["cancelled"])).wait(30)
    run.cancel(reason="Wrong customer.")
    run.wait(30).approvals()[0].deny(actor="ana")
    assert (run.wait(30).status, "was not undone" in run.reason) == ("cancelled", True)


def test_a_message_to_a_cancelled_run_that_is_still_undoing_is_read_afterwards(laptop):
    shop = Shop({"approval": FINANCE})
    run = laptop.start(shop.agent(refund("A"), ASK, refund("B"), undo_on=["cancelled"])).wait(30)
    run.cancel()
    run.wait(30).steer("Refund B instead")
    run.wait(30).approvals()[0].approve(actor="ana")
    assert (run.wait(30).status, shop.log) == ("completed", ["+A", "-A", "+B"])


def test_a_failed_child_undoes_its_writes_and_its_parent_is_told(laptop):
    shop = Shop()

    @workflow(tools=[shop.refund], undo_on=["failed"])
    async def settle(flow: Flow, ticket: str) -> None:
        await flow.call(shop.refund, ticket=ticket)
        raise ToolError("Out of stock.")

    laptop.start(shop.agent(call("settle", input="A"), more=[settle])).wait(30)
    assert (shop.log, "were undone" in shop.script.results[0].error) == (["+A", "-A"], True)


@pytest.mark.parametrize("options", [{}, BY_TICKET])
@pytest.mark.parametrize("directly", [False, True])
def test_a_workflow_refunds_reverses_and_refunds_again(embedded, options, directly):
    shop = Shop(options, **options)

    @workflow(tools=[shop.refund, shop.reverse])
    async def waver(flow: Flow) -> None:
        for _ in range(2):
            await flow.call(shop.refund, ticket="A")
            await (flow.call(shop.reverse, ticket="A") if directly else flow.undo())
        await flow.call(shop.refund, ticket="A")

    run = embedded.start(waver, None).wait(30)
    assert (run.status, shop.log) == ("completed", ["+A", "-A", "+A", "-A", "+A"])
    assert [each.id for each in run.undo()] == [run.writes()[-1].id]


def test_a_workflow_hears_of_a_denied_undo_also_after_a_deploy(laptop):
    shop = Shop({"approval": FINANCE})

    @workflow(tools=[shop.refund])
    async def settle(flow: Flow) -> str:
        await flow.call(shop.refund, ticket="A")
        try:
            await flow.undo()
        except Denied:
            return "Kept"
        return "Undone"

    run = laptop.start(settle, None).wait(30)
    run = laptop.deploy(settle).run(run.id)
    run.approvals()[0].deny(actor="ana")
    assert (run.wait(30).output, shop.log) == ("Kept", ["+A"])


def test_a_cancelled_workflow_undoes_in_its_finally(laptop):
    shop = Shop()

    @workflow(tools=[shop.refund])
    async def settle(flow: Flow) -> None:
        try:
            await flow.call(shop.refund, ticket="A")
            await flow.receive("reply")
        finally:
            await flow.undo()

    run = laptop.start(settle, None).wait(30)
    run.cancel()
    assert (run.wait(30).status, shop.log) == ("cancelled", ["+A", "-A"])


def test_a_direct_undo_that_is_asked_for_twice_is_sent_once(laptop):
    shop, reverse = Shop(), call("reverse", ticket="A")
    laptop.start(shop.agent(refund("A"), reverse, reverse, more=[shop.reverse])).wait(30)
    assert (shop.log, shop.script.results[-1].repeated) == (["+A", "-A"], True)


def test_an_outside_call_is_undone_by_its_run_or_by_another_call(embedded):
    shop = Shop(**BY_TICKET)
    app = embedded.deploy(tools=[shop.refund, shop.reverse])
    first, second = (partial(app.call, "refund", {"ticket": "A"}, key=key) for key in "12")
    undo(first().run, actor="ana")
    run = second().run
    app.call("reverse", {"ticket": "B"}, key="3")
    assert outcomes(run) == ["refund done"]
    app.call("reverse", {"ticket": "A"}, key="4")
    eventually(lambda: run.facts()[-1].kind == "call.undone")
    app.call("refund", {"ticket": "A", "cents": 5}, key="5")
    assert (first().status, shop.log) == ("done", ["+A", "-A", "+A", "-B", "-A", "+A"])


def test_a_direct_call_with_other_arguments_frees_nothing(laptop):
    @tool
    def part(ticket: str, share: float = 1) -> None: ...

    shop = Shop(**BY_TICKET)
    app = laptop.deploy(tools=[tool(shop.refund, undo=part), part])
    run = app.call("refund", {"ticket": "A"}, key="1").run
    app.call("part", {"ticket": "A", "share": 0.5}, key="2")
    assert outcomes(run) == ["refund done"]
    app.call("part", {"ticket": "A"}, key="3")
    assert outcomes(run) == ["refund undone"]


def test_the_audit_trail_says_who_asked_and_what_was_undone(laptop):
    run = undo(laptop.start(Shop().agent(refund("A"))).wait(30), actor="ana", reason="Fraud")
    write, reverse = run.writes()
    lines = {line["kind"]: line for line in map(json.loads, laptop.app.export(run.id))}
    assert (lines["undo.requested"]["actor"], lines["undo.requested"]["reason"]) == ("ana", "Fraud")
    assert (lines["call.undone"]["call_id"], lines["call.undone"]["decision"]) == (write.id, "undone")
    assert f"{write.id} was undone by {reverse.id}" in [each.text for each in run.facts()]


def test_only_its_owner_may_undo_a_private_run(laptop):
    shop = Shop()
    mine = tool(lambda ctx: ctx.as_actor(), name="mine", effect=Read())
    run = laptop.start(shop.agent(call("mine"), refund("A"), more=[mine]), actor="bo").wait(30)
    with pytest.raises(NotAllowedError):
        run.undo(actor="ana")
    undo(run, actor="bo")
    assert shop.log == ["+A", "-A"]


def test_an_undo_that_a_deploy_has_removed_is_not_passed_over(laptop):
    run = laptop.start(Shop().agent(refund("A"))).wait(30)
    with pytest.raises(ConflictError, match="had an undo"):
        laptop.deploy(Agent("clerk", model=Script())).run(run.id).undo()


def test_a_method_is_undone_by_a_method_of_the_same_instance(laptop):
    class Hotel:
        def __init__(self):
            self.rooms = []

        @tool
        def release(self, room: int) -> None:
            self.rooms.remove(room)

        @tool(undo=release)
        def book(self, room: int) -> None:
            self.rooms.append(room)

    hotel = Hotel()
    run = laptop.deploy(tools=[hotel.book]).call("book", {"room": 1}, key="1").run
    assert hotel.rooms == [1]
    undo(run)
    assert hotel.rooms == []


@pytest.mark.parametrize("by_name", [True, False])
def test_a_catalogs_rule_gives_an_undo_which_its_other_rules_govern(laptop, by_name):
    shop = Shop()
    rules = [
        ToolRule("refund", undo="reverse" if by_name else shop.reverse),
        ToolRule("reverse", approval=FINANCE, hidden=True),
    ]
    app = laptop.deploy(tools=[Catalog([tool(shop.refund, undo=None), shop.reverse], rules=rules)])
    run = undo(app.call("refund", {"ticket": "A"}, key="1").run)
    run.approvals()[0].approve(actor="ana")
    run.wait(30)
    assert shop.log == ["+A", "-A"]


def test_an_undo_that_cannot_work_is_refused_where_it_is_declared():
    def write(ticket: str) -> None: ...

    def other(order: str) -> None: ...

    def unclear(result: str) -> None: ...

    for declare, said in [
        (lambda: tool(write, undo=write), "no tool"),
        (lambda: tool(write, undo=tool(write, effect=Read())), "An undo is a write"),
        (lambda: tool(write, effect=Read(), undo=tool(write)), "nothing to undo"),
        (lambda: tool(write, undo=tool(other)), "needs 'order'"),
        (lambda: tool(unclear, undo=tool(unclear)), "could mean"),
        (lambda: Catalog([tool(write)], rules=[ToolRule("write", undo="absent")]), "no tool of the catalog"),
        (lambda: Catalog([tool(write), tool(other)], rules=[ToolRule("write", undo="other")]), "needs 'order'"),
        (lambda: Agent("clerk", undo_on=["completed"]), "Choose from"),
        (lambda: Onceward([Shop({"approval": FINANCE}).agent()]), "no members"),
    ]:
        with pytest.raises(ConfigurationError, match=said):
            declare()


@pytest.mark.slow
def test_undoing_and_writing_again_passes_a_crash_test():
    def scenario(harness):
        shop = Shop(**BY_TICKET)

        @workflow(tools=[shop.refund, shop.reverse], undo_on=["failed"])
        async def settle(flow: Flow) -> None:
            await flow.call(shop.refund, ticket="A")
            await flow.call(shop.reverse, ticket="A")
            await flow.call(shop.refund, ticket="A")
            raise ToolError("Out of stock.")

        run = harness.deploy(Onceward([settle])).start(settle).wait()
        assert (run.status, shop.log) == ("failed", ["+A", "-A", "+A", "-A"])

    crash_test(scenario)


@pytest.mark.slow
def test_undoing_an_ended_run_passes_a_crash_test():
    def scenario(harness):
        shop = Shop({"approval": FINANCE})
        run = (
            harness.deploy(Onceward([], tools=[shop.refund], roles={"finance": ["ana"]}))
            .call("refund", {"ticket": "A"}, key="1")
            .run
        )
        run.undo()
        assert (harness.finish(run).status, shop.log) == ("completed", ["+A", "-A"])

    crash_test(scenario)


def test_a_caller_without_keys_who_asks_again_after_an_undo_gets_a_new_write(laptop):
    shop = Shop()
    caller = KeylessCaller(laptop.deploy(tools=[shop.refund]), "default", "bo")
    undo(caller.ask("refund", {"ticket": "A"})[0].wait(30))
    for _ in range(2):
        caller.ask("refund", {"ticket": "A"})[0].wait(30)
    assert shop.log == ["+A", "-A", "+A"]


def test_a_direct_undo_that_waited_while_its_write_was_undone_sends_nothing(laptop):
    shop = Shop({"approval": FINANCE}, **BY_TICKET)
    app = laptop.deploy(tools=[shop.refund, shop.reverse])
    paid = app.call("refund", {"ticket": "A"}, key="1")
    direct = app.call("reverse", {"ticket": "A"}, key="2").run
    assert direct.approvals()[0].undoes == paid.id
    for run in (undo(paid.run), direct):
        run.approvals()[0].approve(actor="ana")
        run.wait(30)
        app.call("refund", {"ticket": "A", "cents": 5}, key="3")
    assert (shop.log, app.call("reverse", {"ticket": "A"}, key="2").repeated) == (["+A", "-A", "+A"], True)


@pytest.mark.parametrize(("undone", "log"), [(True, ["+A", "-A", "+A"]), (False, ["+A"])])
def test_a_fork_of_a_run_that_was_told_already_done_asks_whether_the_write_still_stands(laptop, undone, log):
    shop = Shop(**BY_TICKET)
    first = laptop.start(shop.agent(refund("A"))).wait(30)
    second = laptop.app.start("clerk", "Again").wait(30)
    if undone:
        undo(first)
    second.fork(hop=1).wait(30)
    assert shop.log == log


def test_a_fork_is_told_that_a_write_in_its_history_has_been_undone_since(laptop):
    shop = Shop()
    fork = undo(laptop.start(shop.agent(refund("A"))).wait(30)).fork(hop=2).wait(30)
    assert (fork.status, "has been undone" in shop.script.turns[1].messages[-1].text) == ("completed", True)
