import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from onceward import Agent, Approval, Onceward, Read, ToolError, tool, workflow
from onceward.models import FunctionModel, call, reply
from onceward.testing import Harness
from tests.support.bank import Bank, Script
from tests.support.site import ROLES


class Shop:
    """Builds versions of one workflow from lines such as "read a", "pay 1" and "wait". Every read gives a new value."""

    def __init__(self, bank, **options):
        counter = itertools.count(1)
        self.bank, self.reads = bank, []
        self.pay = bank.tool(**options)
        self.read = tool(lambda name: self.reads.append(name) or next(counter), name="read", effect=Read())

    def version(self, *lines):
        @workflow(name="w", tools=[self.read, self.pay])
        async def code(flow):
            values = {}
            for verb, _, name in (line.partition(" ") for line in lines):
                if verb == "read":
                    values[name] = await flow.call(self.read, name)
                elif verb == "pay":
                    await flow.call(self.pay, name, values.get(name, 0))
                elif verb == "sleep":
                    await flow.sleep(name)
                else:
                    await flow.receive("go")
            return values

        return code


@pytest.fixture
def shop(bank):
    return Shop(bank)


OLD = ("read a", "read x", "read b", "pay a", "read c", "pay b", "pay c", "wait", "pay z")


@pytest.mark.parametrize(
    "new",
    [
        ("read new", *OLD),
        tuple(line for line in OLD if line != "read x"),
        ("read b", "read x", "read a", *OLD[3:]),
        ("read c", "read a", "pay a", "read b", *OLD[5:]),
        ("read c", *OLD),
        (*OLD[:-2], "read new", "wait", "pay z"),
    ],
)
def test_added_removed_and_reordered_reads_do_no_harm(deploy, shop, new):
    run = deploy(shop.version(*OLD)).start("w").wait()
    (run := deploy(shop.version(*new)).run(run.id)).send("go")
    assert run.wait().status == "completed", run.reason
    assert shop.bank.payments == [("a", 1), ("b", 3), ("c", 4), ("z", 0)]


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.sampled_from("xy")), max_size=4), min_size=3, max_size=3))
def test_no_series_of_deploys_that_change_only_reads_changes_a_write(versions):
    shop, run = Shop(Bank()), None
    with Harness() as harness:
        for extra in versions:
            lines = ["read a", "pay a", "wait", "read b", "read c", "pay b", "wait", "pay c"]
            for place, name in extra:
                lines.insert(place, f"read {name}")
            app = harness.deploy(Onceward([shop.version(*lines)]))
            if run:
                app.run(run.id).send("go")
            run = (app.run(run.id) if run else app.start("w")).wait()
        assert (run.status, [name for name, _ in shop.bank.payments]) == ("completed", ["a", "b", "c"]), run.reason
        assert [name for name in shop.reads if name in "abc"] == ["a", "b", "c"]


def test_a_read_from_before_a_wait_does_not_answer_one_after_it(deploy, shop):
    run = deploy(shop.version("read a", "wait", "read a", "pay a")).start("w").wait()
    (run := deploy(shop.version("wait", "read a", "pay a")).run(run.id)).send("go")
    assert (run.wait().status, shop.bank.payments) == ("completed", [("a", 2)])


@pytest.mark.parametrize(
    ("new", "difference"),
    [
        (
            ("pay other", "wait"),
            'pay {"invoice":"a","cents":0}. Today\'s code asks for pay {"invoice":"other"',
        ),
        (("pay first", "pay a", "wait"), 'code asks for pay {"invoice":"first"'),
        (("wait", "pay z"), 'code asks for pay {"invoice":"z"'),
        (("wait",), "code ends instead"),
    ],
)
def test_code_that_does_not_fit_its_writes_is_stuck_with_the_difference(deploy, shop, new, difference):
    run = deploy(shop.version("pay a", "wait")).start("w").wait()
    (run := deploy(shop.version(*new)).run(run.id)).send("go")
    assert (run.wait().status, shop.bank.payments) == ("stuck", [("a", 0)])
    assert difference in run.reason
    (run := deploy(shop.version("pay a", "wait")).run(run.id)).retry()
    assert (run.wait().status, len(shop.bank.payments)) == ("completed", 1)


@pytest.mark.parametrize("new", [("pay b",), (), ("wait",), ("read x", "pay b")])
def test_an_approved_write_that_the_new_code_does_not_ask_for_is_not_sent(deploy, bank, new):
    shop = Shop(bank, approval=Approval("finance"))
    run = deploy(shop.version("pay a")).start("w").wait()
    (run := deploy(shop.version(*new)).run(run.id)).approvals()[0].approve(actor="ana")
    assert (run.wait().status, bank.payments) == ("stuck", [])


def test_an_approval_outlasts_a_new_read_before_it_that_fails_at_first(deploy, bank):
    shop = Shop(bank, approval=Approval("finance"))
    run = deploy(shop.version("pay a")).start("w").wait()
    faults = [ToolError("Busy.", retry_after="1m")]

    def read(name):
        if faults:
            raise faults.pop()

    shop.read = tool(read, effect=Read())
    (run := deploy(shop.version("read x", "pay a")).run(run.id)).approvals()[0].approve(actor="ana")
    assert (run.wait().status, bank.payments) == ("completed", [("a", 0)])


def test_a_sleep_that_has_passed_is_not_slept_again_when_its_length_changes(harness, deploy, shop):
    run = deploy(shop.version("sleep 1h", "pay a", "wait")).start("w").wait()
    (run := deploy(shop.version("sleep 9d", "pay a", "wait")).run(run.id)).send("go")
    harness.advance("1m")
    assert run.status == "completed"


def test_a_new_parameter_with_a_default_still_fits(deploy, shop):
    run = deploy(shop.version("pay a", "wait")).start("w").wait()

    @tool(aliases=["pay"])
    def transfer(invoice: str, cents: int, currency: str = "EUR"):
        raise AssertionError

    @workflow(name="w", tools=[transfer])
    async def renamed(flow):
        return await flow.call(transfer, "a", 0, currency="EUR"), await flow.receive("go")

    (run := deploy(renamed).run(run.id)).send("go")
    assert run.wait().output == [{"receipt": 1}, None]


def test_a_workflow_takes_over_a_run_that_a_plan_left_waiting(deploy, bank):
    shop = Shop(bank, approval=Approval("finance", when=lambda ctx, args: args.invoice == "b"))
    plan = Script(call("read", name="a"), call("pay", invoice="a", cents=1), call("pay", invoice="b", cents=0))
    run = deploy(Agent("w", model=plan, tools=[shop.read, shop.pay])).start("w").wait()
    (run := deploy(shop.version("read a", "pay a", "pay b")).run(run.id)).approvals()[0].approve(actor="ana")
    assert (run.wait().output, bank.payments) == ({"a": 1}, [("a", 1), ("b", 0)])


def test_a_workflow_takes_over_a_run_that_a_message_reopened_after_its_plan_had_ended(deploy, bank):
    shop = Shop(bank, approval=Approval("finance", when=lambda ctx, args: args.cents == 2))

    def plan(turn):
        if not turn.results:
            return reply(call("read", name="a"))
        (result,) = turn.results
        return reply(call("pay", invoice="a", cents=result.value)) if result.tool == "read" else reply("Paid.")

    run = deploy(Agent("w", model=FunctionModel(plan), tools=[shop.read, shop.pay])).start("w").wait()
    run.steer("Again")
    assert run.wait().waiting_for
    (run := deploy(shop.version("read a", "pay a")).run(run.id)).approvals()[0].approve(actor="ana")
    assert (run.wait().output, bank.payments) == ({"a": 2}, [("a", 1), ("a", 2)])


def test_a_message_to_a_run_that_a_plan_finished_makes_the_workflow_repeat_no_write(deploy, shop):
    run = deploy(Agent("w", model=Script(call("pay", invoice="a", cents=0)), tools=[shop.pay])).start("w").wait()
    (run := deploy(shop.version("pay a")).run(run.id)).steer("Again")
    assert (run.wait().status, shop.bank.payments) == ("completed", [("a", 0)])


def test_a_workflow_takes_over_a_run_that_a_message_reopened_after_a_cancel(deploy, bank):
    shop = Shop(bank)
    shop.read = tool(lambda name: 7, name="read", effect=Read(), approval=Approval("finance"))
    run = deploy(Agent("w", model=Script(call("read", name="a")), tools=[shop.read])).start("w").wait()
    run.cancel()
    assert run.wait().status == "cancelled"
    (run := deploy(shop.version("read a", "pay a")).run(run.id)).steer("Go on")
    run.wait().approvals()[0].approve(actor="ana")
    assert (run.wait().status, bank.payments) == ("completed", [("a", 7)])


class Job(BaseModel):
    name: str


class LargerJob(Job):
    urgent: bool = False


def test_a_new_field_with_a_default_in_a_childs_input_still_fits(deploy):
    def version(type_):
        child = Agent("child", model=FunctionModel(lambda turn: reply(turn.input.name)), input=type_)

        @workflow(name="w", tools=[child])
        async def parent(flow):
            return await flow.run(child, type_(name="a")), await flow.receive("go")

        return parent

    run = deploy(version(Job)).start("w").wait()
    (run := deploy(version(LargerJob)).run(run.id)).send("go")
    assert (run.wait().output, len(run.children())) == (["a", None], 1)


def test_what_a_workflow_says_is_in_the_timeline_once_however_often_it_is_replayed(deploy, shop):
    @workflow(tools=[shop.read])
    async def talker(flow):
        for name in "ab":
            flow.say(f"Reading {name}.")
            await flow.call(shop.read, name)
            await flow.receive("go")
        flow.say("That is all.")
        return 2

    run = deploy(talker).start("talker").wait()
    for _ in "ab":
        (run := deploy(talker).run(run.id)).send("go")
        run.wait()
    assert [each.text for each in run.facts() if each.kind == "workflow.advanced" and each.data["note"]] == [
        "Reading a. → read",
        "Reading b. → read",
        "That is all. 2",
    ]


def test_a_workflows_run_is_not_handed_to_a_model(harness, deploy, shop):
    run = deploy(shop.version("wait")).start("w").wait()
    (run := harness.deploy(Onceward([Agent("w", model=Script())], roles=ROLES)).run(run.id)).send("go")
    assert "began as a workflow" in run.wait().reason
