import flask
import pytest
import standardwebhooks
from sqlalchemy import update

from onceward import Agent, Approval, Callback, ConfigurationError, Onceward, tool
from onceward.ledger import schema
from onceward.ledger.processes import this_process
from onceward.models import call
from tests.support.bank import Gate, Script
from tests.support.loopback import eventually, serve

SECRET = "whsec_" + "QUJD" * 8


class Receiver:
    def __init__(self):
        self.heard, self.ids, self.answers = [], [], []

    def __call__(self, path):
        message = standardwebhooks.Webhook(SECRET).verify(flask.request.data, dict(flask.request.headers))
        self.ids.append((path, flask.request.headers["webhook-id"]))
        if self.answers and (answer := self.answers.pop(0)()):
            return answer
        self.heard.append(message)
        return ""


@pytest.fixture
def receiver():
    server, receiver = flask.Flask("receiver"), Receiver()
    server.add_url_rule("/<path>", "hear", receiver, methods=["POST"])
    with serve(server) as receiver.url:
        yield receiver


def deploy(site, receiver, bank, **options):
    agent = Agent("payer", model=Script(call("pay", invoice="A")), tools=[bank.tool(approval=Approval("finance"))])
    return site.deploy(
        agent, callbacks=[Callback(f"{receiver.url}/hook", secret=["whsec_" + "A" * 32, SECRET], **options)]
    )


def test_a_signed_callback_goes_out_when_a_run_waits_and_when_it_ends(site, receiver, bank):
    app = deploy(site, receiver, bank)
    run = app.start("payer")
    (waiting,) = eventually(lambda: list(receiver.heard))
    app.approval(waiting["data"]["approval_id"]).approve(actor="ana")
    eventually(lambda: len(receiver.heard) == 2)
    assert [each["type"] for each in receiver.heard] == ["run.waiting", "run.ended"]
    assert (receiver.heard[1]["data"]["run_id"], receiver.heard[1]["data"]["status"]) == (run.id, "completed")


def test_an_outage_and_a_restart_delay_callbacks_but_keep_their_order_and_ids(embedded, receiver, bank, caplog):
    receiver.answers = [lambda: ("", 307, {"Location": "/elsewhere", "Retry-After": "600"})]
    run = deploy(embedded, receiver, bank).start("payer").wait(30)
    eventually(lambda: "waits 600 s" in caplog.text)
    run.cancel()
    run.wait(30)
    deploy(embedded, receiver, bank).sweep()
    assert receiver.heard == []
    embedded.advance(601)
    eventually(lambda: len(receiver.heard) == 2)
    assert [each["type"] for each in receiver.heard] == ["run.waiting", "run.ended"]
    assert (receiver.ids[0], {path for path, _ in receiver.ids}) == (receiver.ids[1], {"hook"})


def test_a_receiver_that_hangs_holds_up_no_run(laptop, receiver, bank):
    receiver.answers = [gate := Gate()]
    run = deploy(laptop, receiver, bank).start("payer").wait(30)
    gate.wait()
    run.approvals()[0].approve(actor="ana")
    assert (run.wait(30).status, receiver.heard) == ("completed", [])
    gate.open()
    eventually(lambda: len(receiver.heard) == 2)


def test_a_callback_hears_only_of_its_tenant_and_its_occasions(laptop, receiver, bank):
    app = deploy(laptop, receiver, bank, tenant="acme", on="ended")
    for tenant in ("bolt", "acme"):
        run = app.start("payer", tenant=tenant).wait(30)
        run.cancel()
        run.wait(30)
    eventually(lambda: receiver.heard)
    assert [(each["type"], each["data"]["tenant"]) for each in receiver.heard] == [("run.ended", "acme")]


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (lambda: [Callback("file:///etc/passwd")], "http or https"),
        (lambda: [Callback("http://127.0.0.1")], "needs secret="),
        (lambda: [Callback("http://127.0.0.1", on=["done"])], "cannot be on 'done'"),
        (lambda: [Callback("http://127.0.0.1", secret=SECRET)] * 2, "same name"),
    ],
)
def test_a_callback_that_cannot_work_says_why(callbacks, message):
    with pytest.raises(ConfigurationError, match=message):
        Onceward([], callbacks=callbacks())


def test_a_delivery_held_by_a_dead_local_process_is_not_waited_out(laptop, receiver, bank, caplog):
    receiver.answers = [lambda: ("", 503, {"Retry-After": "3000"})]
    app = deploy(laptop, receiver, bank)
    app.start("payer")
    eventually(lambda: "waits 3000 s" in caplog.text)
    machine, pid, _ = this_process().split()

    def heard_once_its_holder_is_dead():
        with app._ledger.database.write() as connection:
            connection.execute(update(schema.outbox).values(holder=f"{machine} {pid} 0.00", due_at=0))
        return receiver.heard

    assert eventually(heard_once_its_holder_is_dead)[0]["type"] == "run.waiting"


def test_an_outside_caller_is_told_when_its_call_has_its_result(laptop, receiver, bank):
    callback = Callback(f"{receiver.url}/hook", secret=SECRET, agents=["calls"], on=["ended"])
    app = laptop.deploy(tools=[bank.tool(approval=Approval("finance"))], callbacks=[callback])
    waiting = app.call("pay", {"invoice": "A"}, key="k")
    app.approvals()[0].deny(actor="ana")
    (ended,) = eventually(lambda: list(receiver.heard))
    assert (ended["data"]["call_id"], ended["data"]["call_status"]) == (waiting.id, "denied")


@pytest.mark.parametrize(("verb", "status"), [("approve", "done"), ("deny", "denied")])
def test_a_callback_says_how_the_undo_of_an_ended_run_came_out(laptop, receiver, bank, verb, status):
    void = tool(lambda invoice: None, name="void", approval=Approval("finance"))
    app = laptop.deploy(tools=[bank.tool(undo=void)], callbacks=[Callback(f"{receiver.url}/hook", secret=SECRET)])
    run = app.call("pay", {"invoice": "A"}, key="1").run
    run.undo()
    getattr(run.wait(30).approvals()[0], verb)(actor="ana")
    eventually(lambda: len(receiver.heard) == 3)
    assert [each["type"] for each in receiver.heard] == ["run.ended", "run.waiting", "run.undo_ended"]
    assert receiver.heard[2]["data"]["call_status"] == status
