import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from onceward import (
    Agent,
    Approval,
    ConflictError,
    InvalidInputError,
    Keyed,
    NotAllowedError,
    NotFoundError,
    Onceward,
    Read,
    ToolError,
    tool,
)
from onceward.catalog import Catalog
from tests.support.bank import Gate
from tests.support.site import ROLES


class Order(BaseModel):
    cents: int


@tool(effect=Read())
def find_order(ticket: str) -> Order:
    return Order(cents=900)


@pytest.fixture
def opened(harness):
    return lambda *tools: harness.deploy(Onceward(tools=tools, roles=ROLES))


def test_a_call_is_made_once_for_its_key_from_any_process(site, bank):
    pay = bank.tool()
    first = site.deploy(tools=[pay]).call("pay", {"invoice": "A"}, key="k")
    again = site.deploy(tools=[pay]).call(pay, {"cents": 100, "invoice": "A"}, key="k")
    assert (first.status, first.value, first.run.status) == ("done", {"receipt": 1}, "completed")
    assert (again.id, again.value, bank.payments) == (first.id, first.value, [("A", 100)])


def test_callers_that_race_with_one_key_share_one_call(embedded, bank):
    app, start = embedded.deploy(tools=[bank.tool()]), threading.Barrier(6)

    def ask(_):
        start.wait(20)
        return app.call("pay", {"invoice": "A"}, key="k")

    with ThreadPoolExecutor(6) as pool:
        assert len({(each.id, each.status) for each in pool.map(ask, range(6))}) == 1
    assert len(bank.payments) == 1


def test_an_ungated_call_is_one_hop(opened, bank):
    run = opened(bank.tool()).call("pay", {"invoice": "A"}, key="k").run
    kinds = ["run.started", "call.requested", "call.intent", "call.settled", "run.ended"]
    assert ([each.kind for each in run.facts()], run.describe()["hops"], run.output) == (kinds, 1, {"receipt": 1})


@pytest.mark.parametrize(("name", "args"), [("pay", {"invoice": "B"}), ("find_order", {"ticket": "A"})])
def test_a_key_that_is_used_for_something_else_is_an_error(opened, bank, name, args):
    app = opened(bank.tool(), find_order)
    app.call("pay", {"invoice": "A"}, key="k")
    with pytest.raises(ConflictError, match="another tool or other arguments"):
        app.call(name, args, key="k")
    assert len(bank.payments) == 1


def test_each_tenant_has_keys_of_its_own(opened, bank):
    app = opened(bank.tool())
    assert len({app.call("pay", {"invoice": "A"}, key="k", tenant=each).id for each in ("a", "b")}) == 2


def test_a_mistake_is_refused_and_does_not_use_up_the_key(opened, bank):
    app = opened(bank.tool())
    with pytest.raises(NotFoundError, match="Did you mean 'pay'"):
        app.call("pey", {"invoice": "A"}, key="k")
    with pytest.raises(InvalidInputError, match="invoice: Field required"):
        app.call("pay", {}, key="k")
    with pytest.raises(InvalidInputError, match="not JSON"):
        app.call("pay", {"invoice": id}, key="k")
    with pytest.raises(InvalidInputError, match="A key must be text"):
        app.call("pay", {"invoice": "A"}, key="")
    assert (app.runs(), app.call("pay", {"invoice": "A"}, key="k").status) == ([], "done")


def test_only_the_listed_tools_are_open(harness, bank):
    agent = Agent("payer", tools=[bank.tool()])
    with pytest.raises(NotFoundError, match="No tool is open"):
        harness.deploy(Onceward([agent])).call("pay", {"invoice": "A"}, key="k")
    app = harness.deploy(Onceward([agent], tools=[find_order]))
    for name in ("pay", "read_result", "payer"):
        with pytest.raises(NotFoundError):
            app.call(name, {"invoice": "A"}, key="k")
    with pytest.raises(InvalidInputError, match="is no agent"):
        app.start("calls", {"tool": "pay", "args": {"invoice": "A"}})


def test_a_catalogs_tools_are_open_too(opened, bank):
    assert opened(Catalog([bank.tool()])).call("pay", {"invoice": "A"}, key="k").value == {"receipt": 1}


def test_the_value_has_the_type_that_the_tool_returns(opened):
    result = opened(find_order).call(find_order, {"ticket": "T"}, key="k")
    assert (result.value, result.json) == (Order(cents=900), {"cents": 900})


def test_a_gated_call_waits_in_the_inbox_for_someone_other_than_its_caller(opened, bank):
    app = opened(bank.tool(approval=Approval("finance")))
    waiting = app.call("pay", {"invoice": "A"}, key="k", actor="bo")
    assert (waiting.status, waiting.waiting_for, bank.payments) == ("waiting", ("approval",), [])
    assert app.call("pay", {"invoice": "A"}, key="k", actor="bo").id == waiting.id
    (request,) = app.approvals()
    with pytest.raises(NotAllowedError):
        request.approve(actor="bo")
    request.approve(actor="ana")
    assert app.call("pay", {"invoice": "A"}, key="k", actor="bo").value == {"receipt": 1}


def test_each_way_of_not_being_done_has_its_status(harness, opened, bank):
    app = opened(bank.tool(approval=Approval("finance", expires="1h", when=lambda ctx, args: args.invoice != "failed")))
    bank.before = [ToolError("No such invoice.")]

    def ask(name):
        return app.call("pay", {"invoice": name}, key=name)

    ask("denied").run.approvals()[0].deny(actor="ana", reason="Too much")
    ask("not_run").run.cancel()
    ask("expired")
    harness.advance("2h")
    names = ["denied", "not_run", "expired", "failed"]
    assert [ask(name).status for name in names] == names
    assert (ask("denied").error, ask("failed").error) == ("Not run. Denied by ana: Too much", "No such invoice.")
    assert (ask("failed").run.status, bank.payments) == ("failed", [])


@pytest.mark.parametrize("cancelled", [False, True])
def test_an_unknown_outcome_is_told_as_unknown_until_a_person_knows(opened, bank, cancelled):
    app, bank.after = opened(bank.tool()), [ConnectionResetError()]
    result = app.call("pay", {"invoice": "A"}, key="k")
    if cancelled:
        result.run.cancel()
    assert (result.status, app.call("pay", {"invoice": "A"}, key="k").status) == ("unknown", "unknown")
    result.run.resolve(result.id, "done", result={"receipt": 1})
    again = app.call("pay", {"invoice": "A"}, key="k")
    assert (again.status, again.value, len(bank.payments)) == ("done", {"receipt": 1}, 1)


def test_an_identity_holds_across_keys(opened, bank):
    app = opened(bank.tool(effect=Keyed(), identity=lambda ctx, args: args.invoice))
    results = [app.call("pay", {"invoice": "A"}, key=key) for key in "12"]
    assert ([each.repeated for each in results], len(bank.payments)) == ([False, True], 1)


def test_a_call_cannot_be_forked_or_reopened(opened, bank):
    run = opened(bank.tool()).call("pay", {"invoice": "A"}, key="k").run
    for act in (run.fork, lambda: run.steer("Again"), lambda: run.send("x")):
        with pytest.raises(ConflictError):
            act()


def test_at_its_timeout_a_call_is_still_waiting_and_goes_on(laptop, bank):
    app, bank.before = laptop.deploy(tools=[bank.tool()]), [gate := Gate()]
    assert app.call("pay", {"invoice": "A"}, key="k", timeout=0.01).status == "waiting"
    gate.open()
    assert app.call("pay", {"invoice": "A"}, key="k").status == "done"


def test_many_async_calls_wait_without_a_thread_each(laptop):
    everyone, threads = asyncio.Barrier(80), []

    @tool(effect=Keyed())
    async def meet(n: int) -> int:
        await everyone.wait()
        threads.append(sum(each.name.startswith("asyncio") for each in threading.enumerate()))
        return n

    async def main(app):
        return await asyncio.gather(*(app.acall("meet", {"n": n}, key=str(n)) for n in range(80)))

    assert [each.value for each in asyncio.run(main(laptop.deploy(tools=[meet])))] == list(range(80))
    assert max(threads) <= 32


def test_a_call_that_has_been_undone_says_so(opened, bank):
    app = opened(bank.tool(undo=tool(lambda invoice: None, name="reverse"), identity=lambda ctx, args: args.invoice))
    first, repeat = (app.call("pay", {"invoice": "A"}, key=key) for key in "12")
    first.run.undo()
    again = [app.call("pay", {"invoice": "A"}, key=key) for key in "12"]
    assert ([each.undone for each in (first, repeat, *again)], len(bank.payments)) == ([False, False, True, True], 1)
