from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, Field, create_model

from onceward import Agent, Approval, Context, Keyed, Pending, Read, ToolError, ask_person, sleep, tool
from onceward.definitions.toolbox import SetupError
from onceward.models import FunctionModel, ModelError, call, reply
from onceward.replay import replay
from tests.replay.desks import Talker, app_of, assert_same, changes, clerk, in_turns, played, refunding


@pytest.fixture
def start(harness):
    return lambda app, agent="clerk": harness.deploy(app).start(agent, "A-1", actor="zoe").wait()


def test_unchanged_code_gives_no_difference_and_runs_no_tool(shop, start):
    run = start(app := clerk(refunding(), shop.order(), shop.refund()))

    result = assert_same(app, run)

    assert changes(result) == [("same", "refund")]
    assert result.after.output == {"status": "done", "cents": 900, "receipt": {"id": "re_A-1", "cents": 900}}
    assert shop.ran == ["order", "refund"]


def test_a_changed_write_is_shown_with_the_arguments_that_differ(shop, start):
    run = start(clerk(refunding(), shop.order(), shop.refund()))

    result = played(clerk(refunding(0.5), shop.order(), shop.refund()), run)

    assert (result.verdict, changes(result)) == ("different", [("changed", "refund")])
    assert result.writes[0].arguments == {"cents": (900, 450)}
    assert result.after.output["receipt"] == {"id": "re_A-1", "cents": 450}
    assert "cents: 900 -> 450" in str(result)


def test_writes_are_shown_as_added_and_dropped(shop, start):
    tools = shop.refund(), shop.mail()
    run = start(clerk(in_turns(reply(call("refund", number="A-1", cents=1)), reply("Done.")), *tools))

    result = played(clerk(in_turns(reply(call("mail", text="No.")), reply("Done.")), *tools), run)

    assert (result.verdict, changes(result)) == ("different", [("added", "mail"), ("dropped", "refund")])


def test_of_many_writes_each_is_held_against_the_one_most_like_it(shop, start):
    def paying(*pairs):
        calls = [call("refund", number=number, cents=cents) for number, cents in pairs]
        return clerk(in_turns(reply(*calls), reply("Done.")), shop.refund())

    run = start(paying(("A", 1), ("B", 2), ("C", 3)))
    result = played(paying(("C", 30), ("A", 1)), run)

    assert [(x.change, x.before["number"], x.arguments) for x in result.writes] == [
        ("changed", "C", {"cents": (3, 30)}),
        ("same", "A", {}),
        ("dropped", "B", {}),
    ]


def test_a_changed_default_changes_the_write_and_a_new_or_generated_one_does_not(start):
    def paying(function):
        return clerk(in_turns(reply(call("pay", cents=1)), reply("Done.")), tool(function, name="pay", effect=Keyed()))

    def euros(cents: int, currency: str = "EUR", ref: str = Field(default_factory=lambda: uuid4().hex)): ...
    def dollars(cents: int, currency: str = "USD", ref: str = Field(default_factory=lambda: uuid4().hex)): ...
    def noted(cents: int, currency: str = "EUR", note: str = "", ref: str = Field(default_factory=lambda: "x")): ...

    run = start(paying(euros))

    assert_same(paying(euros), run)
    assert_same(paying(noted), run)
    assert played(paying(dollars), run).writes[0].arguments["currency"] == ("EUR", "USD")


def test_a_read_that_was_never_recorded_makes_the_run_incomplete(shop, start):
    run = start(clerk(refunding(), shop.order(), shop.refund()))

    report = replay(clerk(in_turns(reply(call("order", number="B-2"))), shop.order(), shop.refund()), run)

    (result,) = report.runs
    assert (result.verdict, result.output, report.ok) == ("incomplete", None, False)
    assert [(x.tool, x.args) for x in result.unrecorded] == [("order", {"number": "B-2"})]
    assert changes(result) == [("not_reached", "refund")]
    assert report.totals()["usage_before"]["turns"] == 0  # Or the unfinished run would look like a saving.
    assert shop.ran == ["order", "refund"]


def test_a_read_is_answered_twice_only_if_no_write_lies_between(shop, start):
    look, pay, done = reply(call("order", number="A-1")), reply(call("refund", number="A-1", cents=1)), reply("Done.")
    tools = shop.order(), shop.refund()
    run = start(clerk(in_turns(look, pay, done), *tools))

    assert played(clerk(in_turns(look, look, pay, done), *tools), run).verdict == "same"
    assert played(clerk(in_turns(look, pay, look, done), *tools), run).verdict == "incomplete"


def test_a_call_to_a_tool_that_did_not_exist_then_is_not_answered_with_that_error(shop, start):
    plan = in_turns(reply(call("order", number="A-1"), call("refund", number="A-1", cents=1)), reply("Done."))
    run = start(before := clerk(plan, shop.mail()))

    assert_same(before, run)
    assert played(clerk(plan, shop.order()), run).verdict == "incomplete"
    assert changes(played(clerk(plan, shop.refund()), run)) == [("added", "refund")]


def test_a_write_that_is_repeated_today_is_deduplicated_as_it_would_be(shop, start):
    pay = reply(call("refund", number="A-1", cents=1))
    run = start(clerk(in_turns(pay, reply("Done.")), shop.refund()))

    result = played(clerk(in_turns(pay, pay, reply("Done.")), shop.refund()), run)

    assert (result.verdict, changes(result)) == ("same", [("same", "refund")])


@pytest.mark.parametrize("answer", ["approve", "deny", "edit", "steer", "cancel", "expire", "none"])
def test_whatever_a_person_did_about_a_request_is_played_back(shop, start, harness, answer):
    run = start(app := clerk(refunding(), shop.order(), shop.refund(above=100)))
    (request,) = run.approvals()
    {
        "approve": lambda: request.approve(actor="ana"),
        "deny": lambda: request.deny(actor="ana"),
        "edit": lambda: request.approve(actor="ana", args={"number": "A-1", "cents": 70}),
        "steer": lambda: run.steer("50", actor="zoe"),
        "cancel": run.cancel,
        "expire": lambda: harness.advance("4d"),
        "none": lambda: None,
    }[answer]()

    result = assert_same(app, run.wait())

    assert result.writes[0].approval == result.writes[0].approval_before == {"finance": 1}


def test_an_approval_that_is_new_gone_or_stricter_is_a_difference(shop, start, harness):
    def app(**options):
        return clerk(refunding(), shop.order(), shop.refund(**options))

    free, gated = start(app(above=1000)), harness.finish(start(app(above=100)))

    new, gone = played(app(above=100), free), played(app(above=1000), gated)
    stricter = played(app(approval=Approval("finance", quorum=2)), gated)

    assert [changes(each) for each in (new, gone, stricter)] == [[("approval", "refund")]] * 3
    assert "needs the approval of finance; before, none" in str(new)
    assert "needs no approval; before, finance" in str(gone)
    assert "needs the approval of 2 of finance; before, finance" in str(stricter)


def test_a_write_that_was_denied_or_edited_goes_out_as_asked_once_its_rule_is_gone(shop, start, harness):
    gated, free = (clerk(refunding(), shop.order(), shop.refund(above)) for above in (100, None))
    denied = harness.finish(start(gated), approve=False)
    (edited := start(gated)).approvals()[0].approve(actor="ana", args={"number": "A-1", "cents": 70})

    assert [(x.change, x.outcome_before) for x in played(free, denied).writes] == [("added", "denied")]
    assert played(free, edited.wait()).writes[0].arguments == {"cents": (70, 900)}


def test_a_changed_write_says_that_it_would_now_need_an_approval(shop, start):
    run = start(clerk(refunding(), shop.order(), shop.refund(above=1000)))

    (write,) = played(clerk(refunding(2), shop.order(), shop.refund(above=1000)), run).writes

    assert (write.change, write.approval_before, write.approval) == ("changed", {}, {"finance": 1})


def test_a_reopened_run_hears_its_message_after_it_has_answered(shop, start):
    run = start(app := clerk(refunding(), shop.order(), shop.refund()))
    run.steer("5", actor="zoe")

    result = assert_same(app, run.wait())

    assert [each.after["cents"] for each in result.writes] == [900, 5]


def test_a_run_that_was_cancelled_and_reopened_is_the_same(shop, start):
    run = start(app := clerk(refunding(), shop.order(), shop.refund(above=100)))
    run.cancel()
    run.wait().steer("5", actor="zoe")

    assert assert_same(app, run.wait()).after.output["cents"] == 5


@pytest.mark.parametrize("turn_number", [0, 1, 2])
@pytest.mark.parametrize("act", ["steer", "cancel"])
def test_what_came_while_the_model_was_replying_is_played_at_that_turn(shop, harness, act, turn_number):
    live = []

    def plan(turn):
        if live and turn.number == turn_number:
            live.pop().steer("5", actor="zoe") if act == "steer" else live.pop().cancel()
        return refunding()(turn)

    app = clerk(plan, shop.order(), shop.refund())
    live.append(run := harness.deploy(app).start("clerk", "A-1"))

    assert_same(app, run.wait())


@pytest.mark.parametrize("hop", [0, 1, 2, 3, None])
def test_a_fork_is_played_from_the_start_of_the_history_that_it_inherits(shop, start, hop):
    run = start(app := clerk(refunding(), shop.order(), shop.refund()))

    for fork in (run.fork(hop=hop).wait(), run.fork(hop=hop, message="5").wait()):
        assert played(app, fork).verdict == "same", str(played(app, fork))


def test_a_fork_that_was_made_before_a_message_was_read_is_the_same(shop, start):
    run = start(app := clerk(refunding(), shop.order(), shop.refund(above=100)))
    run.steer("5", actor="zoe")

    assert played(app, run.fork().wait()).verdict == "same"


def test_a_run_that_a_tool_left_stuck_is_the_same_before_and_after_its_retry(start):
    faults = [SetupError("The bank's address is not set.")]

    @tool(effect=Keyed())
    def wire() -> None:
        """Wire money."""
        if faults:
            raise faults.pop()

    run = start(app := clerk(in_turns(reply(call("wire")), reply("Done.")), wire))
    assert assert_same(app, run).after.status == "stuck"

    run.retry()
    assert assert_same(app, run.wait()).after.status == "completed"


def test_answers_sleeps_and_pending_results_are_played_back(start, harness):
    @tool(effect=Keyed())
    def render(ctx: Context) -> Pending:
        """Render."""
        return Pending()

    def asking(question):
        def plan(turn):
            calls = [call("ask_person", question=question), call("sleep", duration="3d"), call("render")]
            seen = [*(turn.state or []), *(each.value for each in turn.results)]
            return reply(calls[turn.number], state=seen) if turn.number < 3 else reply(output=seen)

        return clerk(plan, ask_person, sleep, render)

    run = start(asking("Which?"))
    run.complete(run.questions()[0].id, "Blue", actor="zoe")
    harness.advance("4d")
    run.complete(run.open_calls()[0].id, "film.mp4")

    assert assert_same(asking("Which?"), run.wait()).after.output == ["Blue", None, "film.mp4"]
    reworded = played(asking("Which one?"), run)
    assert reworded.verdict == "same"
    assert "Which one?" in reworded.notes[0]


def test_a_write_whose_outcome_is_unknown_stays_so(start):
    @tool
    def wire() -> None:
        """Wire money."""
        raise ConnectionResetError

    run = start(app := clerk(in_turns(reply(call("wire")), reply("Done.")), wire))
    assert assert_same(app, run).after.status == "waiting"

    run.cancel()
    assert changes(assert_same(app, run.wait())) == [("same", "wire")]


def test_a_failure_a_large_result_and_its_pages_are_as_recorded(start):
    @tool(effect=Read())
    def fetch(name: str) -> str:
        """Fetch."""
        if name == "gone":
            raise ToolError("It is gone.")
        return "x" * 50_000 + "needle"

    def plan(turn):
        if turn.number == 0:
            return reply(call("fetch", name="gone"), call("fetch", name="log"))
        if turn.number == 1:
            ref = turn.results[1].text.rpartition("ref")[2].split()[0].strip("=\"',.)]")
            return reply(call("read_result", ref=ref, search="needle"), state=turn.results[0].error)
        return reply(output=[turn.state, turn.results[0].value["matches"][0]["offset"]])

    run = start(app := clerk(plan, fetch))

    assert assert_same(app, run).after.output == ["It is gone.", 50_000]


def family(shop, task="A-1", share=1.0, **options):
    def lead(turn):
        if turn.number == 0:
            return reply(call("clerk", input=task), call("clerk", input="B-2"))
        return reply(output=[each.text for each in turn.results])

    child = Agent("clerk", model=FunctionModel(refunding(share)), tools=[shop.order(), shop.refund(**options)])
    return app_of(Agent("lead", model=FunctionModel(lead), tools=[child]))


def test_children_are_played_with_their_parent(shop, start):
    run = start(family(shop), "lead")

    assert changes(assert_same(family(shop), run)) == [("same", "refund")] * 2
    assert changes(played(family(shop, share=0.5), run)) == [("changed", "refund")] * 2
    assert played(family(shop, task="C-3"), run).verdict == "incomplete"
    assert_same(family(shop), run.children()[0])


def test_a_parent_that_was_stopped_or_forked_while_its_children_waited_is_the_same(shop, start):
    run = start(app := family(shop, above=100), "lead")
    run.approvals()[0].approve(actor="ana")
    assert_same(app, run.wait())
    assert played(app, run.fork().wait()).verdict == "same"

    run.cancel()
    assert_same(app, run.wait())


def test_another_model_is_compared_in_cost_and_its_rewording_alone_is_no_difference(shop, start):
    def saying(text, **options):
        return Talker(in_turns(reply(call("refund", number="A-1", cents=1)), reply(text)), **options)

    run = start(app := clerk(saying("I have refunded it."), shop.refund()))
    other = saying("The refund is on its way.", name="cheap", tokens=100)

    result = played(app, run, model=other)

    assert (result.verdict, result.output) == ("same", "reworded")
    assert "cost: 2 turns, 2,000 tokens, $0.0020 -> 2 turns, 200 tokens, $0.0002" in str(result)
    assert played(app, run, model={"clerk": other}, strict=True).verdict == "different"


@pytest.mark.parametrize(
    ("model", "before", "after", "output"),
    [
        (Talker, "APPROVE", "REJECT", "different"),
        (Talker, {"n": 1, "why": "It came very late."}, {"n": 1, "why": "The parcel was late."}, "reworded"),
        (Talker, {"n": 1, "why": "It came very late."}, {"n": 2, "why": "The parcel was late."}, "different"),
        (Talker, {"verdict": "needs review"}, {"verdict": "all clear"}, "different"),
        (FunctionModel, "I have paid it.", "I have not paid it.", "different"),
    ],
)
def test_labels_numbers_and_whatever_code_wrote_count_in_an_output(start, model, before, after, output):
    def app(value):
        return clerk(model(lambda turn: reply(output=value)), output=dict if isinstance(value, dict) else None)

    assert played(app(after), start(app(before))).output == output


def test_a_model_that_loops_is_given_up_on(shop, start):
    run = start(clerk(refunding(), shop.order(), shop.refund()))

    result = played(clerk(lambda turn: reply(call("order", number="A-1")), shop.order(), max_turns=None), run)

    assert (result.verdict, result.after.usage.turns) == ("incomplete", 16)
    assert "had not finished after 16 turns" in result.reason


@pytest.mark.parametrize("kind", ["fatal", "transient"])
def test_a_model_that_fails_leaves_the_run_incomplete_with_its_reason(shop, start, kind):
    def down(turn):
        raise ModelError("The provider is away.", kind, retry_after=0)

    result = played(app := clerk(refunding(), shop.order(), shop.refund()), start(app), model=Talker(down))

    assert result.verdict == "incomplete"
    assert "The provider is away" in result.reason


def test_a_run_that_stopped_at_its_budget_and_had_it_raised_is_the_same(shop, start):
    run = start(app := clerk(refunding(), shop.order(), shop.refund(), max_turns=1))
    assert_same(app, run)

    run.raise_budget(turns=5)
    assert assert_same(app, run.wait()).after.status == "completed"


def test_an_argument_that_was_given_and_is_now_left_to_its_factory_changes_the_write(start):
    @tool(effect=Keyed())
    def pay(cents: int, deductions: list[int] = Field(default_factory=list)) -> None: ...  # noqa: B008

    run = start(clerk(in_turns(reply(call("pay", cents=900, deductions=[400])), reply("Done.")), pay))

    result = played(clerk(in_turns(reply(call("pay", cents=900)), reply("Done.")), pay), run)

    assert (result.verdict, result.writes[0].arguments) == ("different", {"deductions": ([400], [])})


def test_a_validator_that_now_alters_an_argument_changes_the_write(start):
    def paying(most):
        def pay(cents: Annotated[int, AfterValidator(lambda cents: min(cents, most))]) -> None: ...

        return clerk(in_turns(reply(call("pay", cents=900)), reply("Done.")), tool(pay, effect=Keyed()))

    run = start(paying(1000))

    assert_same(paying(1000), run)
    assert played(paying(500), run).writes[0].arguments == {"cents": (900, 500)}


def test_a_null_that_a_write_now_sends_is_a_change(start):
    @tool(effect=Keyed())
    def update(fields: dict[str, str | None]) -> None: ...

    def updating(**fields):
        return clerk(in_turns(reply(call("update", fields=fields)), reply("Done.")), update)

    assert changes(played(updating(name="Ana", iban=None), start(updating(name="Ana")))) == [("changed", "update")]


@pytest.mark.parametrize("stopped_as", ["a repeat", "a conflict", "unwanted"])
def test_a_second_write_that_was_stopped_and_would_now_be_sent_is_added(shop, start, stopped_as):
    first, second = (reply(call("refund", number="A-1", cents=x)) for x in (1, 2 if stopped_as == "a conflict" else 1))
    between = [reply(call("mail", text="Hello"))] if stopped_as == "unwanted" else []
    plan = in_turns(first, *between, second, reply("Done."))
    options = {"identity": lambda ctx, args: args.number} if stopped_as == "a conflict" else {}
    run = start(before := clerk(plan, shop.mail(), shop.refund(**options)))
    for request in run.approvals():
        request.deny(actor="ana")
    assert (run.wait().status, shop.ran.count("refund")) == ("completed", 1)

    assert_same(before, run)
    result = played(clerk(plan, shop.mail(), shop.refund(repeatable=True)), run)
    assert (result.verdict, changes(result)[-1]) == ("different", ("added", "refund"))


def test_a_conflict_found_by_an_identity_that_reads_live_data_is_taken_as_recorded(shop, start):
    plan = in_turns(*(reply(call("refund", number="A-1", cents=cents)) for cents in (1, 2)), reply("Done."))
    run = start(app := clerk(plan, shop.refund(identity=lambda ctx, args: [ctx.deps, args.number])))

    assert_same(app, run)


def test_a_second_write_that_a_person_would_now_be_asked_about_is_a_difference(shop, start):
    pay = reply(call("refund", number="A-1", cents=1))
    plan = in_turns(pay, reply(call("mail", text="Hello")), pay, reply("Done."))
    run = start(clerk(plan, shop.mail(), shop.refund(repeatable=True)))

    result = played(clerk(plan, shop.mail(), shop.refund()), run)

    assert (result.verdict, changes(result)[-1]) == ("different", ("approval", "refund"))


@pytest.mark.parametrize("check", ["another run's write", "a preview", "an identity"])
def test_a_write_that_a_check_stopped_is_added_once_that_check_is_gone(shop, harness, check):
    def refuse(ctx, args):
        raise ToolError("That order is closed.")

    options = {
        "another run's write": {"identity": lambda ctx, args: args.number},
        "a preview": {"approval": Approval("finance", preview=refuse)},
        "an identity": {"identity": refuse},
    }[check]
    plan = in_turns(reply(call("refund", number="A-1", cents=1)), reply("Done."))
    deployed = harness.deploy(before := clerk(plan, shop.refund(**options)))
    _, run = (deployed.start("clerk", "A-1").wait() for _ in range(2))

    assert (changes(assert_same(before, run)), run.writes()) == ([], [])
    assert changes(played(clerk(plan, shop.refund()), run)) == [("added", "refund")]


def test_a_field_that_a_type_now_drops_changes_the_write(start):
    def paying(bill_type):
        def pay(bill: bill_type) -> None: ...

        plan = in_turns(reply(call("pay", bill={"cents": 900, "discount": 400})), reply("Done."))
        return clerk(plan, tool(pay, effect=Keyed()))

    run = start(paying(create_model("Bill", cents=int, discount=int)))

    assert_same(paying(create_model("Bill", cents=int, discount=int, note=(str, ""))), run)
    assert played(paying(create_model("Bill", cents=int)), run).writes[0].arguments == {"bill.discount": (400, None)}


def test_a_shorter_expiry_is_held_against_the_time_that_the_approval_took(shop, start, harness):
    def app(expires, **options):
        plan = in_turns(reply(call("refund", number="A-1", cents=1)), reply("Done."))
        return clerk(plan, shop.refund(approval=Approval("finance", expires=expires, **options)))

    run = start(app("3d"))
    harness.advance("2h")
    harness.finish(run)

    assert_same(app("3h"), run)
    assert changes(played(app("1h"), run)) == [("dropped", "refund")]
    assert played(app("1h", on_expiry="cancel"), run).after.status == "cancelled"
