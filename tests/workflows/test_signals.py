import pytest

from onceward import (
    Agent,
    Approval,
    ConflictError,
    Delivery,
    Expired,
    Failed,
    InvalidInputError,
    NotAllowedError,
    Signal,
    wait_for_signal,
    workflow,
)
from onceward.app import signals
from onceward.app.triggers import receive
from onceward.models import call
from tests.support.bank import Script


@workflow
async def listens(flow):
    await flow.receive("start")
    return [await flow.receive("news") for _ in range(2)]


def test_signals_that_come_early_are_kept_in_order_and_a_redelivery_counts_once(deploy):
    run = deploy(listens).start(listens)
    sent = [run.send("news", value, key=key) for key, value in [("1", "a"), ("1", "a"), ("2", "x" * 50_000)]]
    run.send("other")
    run.send("start")
    assert (sent, run.wait().output) == ([True, False, True], ["a", "x" * 50_000])


def test_a_signal_voids_no_approval(deploy, bank):
    pay = bank.tool(approval=Approval("finance"))

    @workflow(tools=[pay])
    async def pays(flow):
        await flow.call(pay, "a")
        return await flow.receive("reply")

    run = deploy(pays).start(pays).wait()
    (request,) = run.approvals()
    run.send("reply", "Any news?", actor="customer")
    request.approve(actor="ana")
    assert (run.wait().output, len(bank.payments)) == ("Any news?", 1)


def test_whoever_sent_a_signal_cannot_approve_what_follows_from_it(deploy, bank):
    pay = bank.tool(approval=Approval("finance"))

    @workflow(tools=[pay])
    async def pays(flow):
        await flow.call(pay, await flow.receive("invoice"))

    (run := deploy(pays).start(pays)).send("invoice", "mine", actor="ana")
    with pytest.raises(NotAllowedError):
        run.wait().approvals()[0].approve(actor="ana")


def test_a_wait_ends_at_its_timeout_and_a_value_of_the_wrong_type_is_an_error(harness, deploy):
    @workflow
    async def strict(flow):
        with pytest.raises(Expired, match="No signal 'n' came in time"):
            await flow.receive("n", timeout="3d")
        with pytest.raises(Failed, match="The signal 'n' is not valid"):
            await flow.receive("n", int)
        return await flow.receive("n", int) + 1

    run = deploy(strict).start(strict)
    harness.advance("73h")
    run.send("n", "many")
    run.send("n", "2")
    assert run.wait().output == 3


def test_an_agent_can_wait_for_a_signal_and_a_message_ends_that_wait(deploy):
    script = Script(call(wait_for_signal, name="paid"), call(wait_for_signal, name="paid", timeout="1d"))
    run = deploy(Agent("a", model=script, tools=[wait_for_signal])).start("a").wait()
    run.steer("Are you there?")
    assert run.wait().waiting_for == ["signal"]
    run.send("paid", {"cents": 5})
    run.wait()
    assert [(each.status, each.value) for each in script.results] == [("not_run", None), ("done", {"cents": 5})]


def test_a_signal_that_cannot_be_kept_is_refused(deploy, monkeypatch):
    monkeypatch.setattr(signals, "MAX_KEPT_SIGNALS", 1)
    run = deploy(listens).start(listens).wait()
    with pytest.raises(InvalidInputError, match="cannot name a signal"):
        run.send("no spaces")
    run.send("news")
    with pytest.raises(ConflictError, match="that it has not received"):
        run.send("news")
    run.send("start")
    run.wait().send("news")
    with pytest.raises(ConflictError, match="has ended"):
        run.wait().send("news")


def test_a_webhooks_handler_can_send_one(deploy):
    app = deploy(listens)

    def deliver(delivery_id, name):
        handle = lambda delivery: Signal("T-1", name, delivery.json)  # noqa: E731
        return receive(app, listens, "webhook w", handle, Delivery(delivery_id, delivery_id), "default")[0]["action"]

    with pytest.raises(ConflictError, match="Send it again later"):
        deliver("0", "start")
    run = app.start(listens, key="T-1")
    actions = [deliver(*each) for each in [("0", "start"), ("1", "news"), ("1", "news"), ("2", "news")]]
    assert (actions, run.wait().output) == (["signalled", "signalled", "exists", "signalled"], ["1", "2"])
    assert deliver("3", "news") == "ignored"
