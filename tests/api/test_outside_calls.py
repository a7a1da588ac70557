import pytest

from onceward import Approval, workflow
from tests.api.office import Client
from tests.support.bank import Gate

PAY = {"tool": "pay", "args": {"invoice": "A"}}


@workflow
async def listens(flow):
    return [await flow.receive("news"), await flow.receive("news")]


@pytest.fixture
def api(laptop, bank):
    pay = bank.tool(approval=Approval("finance", when=lambda ctx, args: args.cents > 100))
    return Client(laptop.deploy(listens, tools=[pay]), actor="bo")


def test_a_call_is_answered_with_its_result_and_a_retry_with_the_same(api, bank):
    first = api.post("/v1/calls", key="k", **PAY)
    assert (first["status"], first["value"]) == ("done", {"receipt": 1})
    assert api.post("/v1/calls", key="k", **PAY) == api.get(f"/v1/calls/{first['id']}") == first
    api.post("/v1/calls", 409, key="k", tool="pay", args={"invoice": "B"})
    assert len(bank.payments) == 1


def test_a_call_that_waits_is_accepted_and_its_caller_cannot_approve_it(api):
    asked = {"tool": "pay", "args": {"invoice": "A", "cents": 900}}
    waiting = api.post("/v1/calls", 202, key="k", **asked)
    (request,) = api.get("/v1/approvals")["items"]
    api.post(f"/v1/approvals/{request['id']}/approve", 403)
    api.of(actor="ana").post(f"/v1/approvals/{request['id']}/approve")
    assert (waiting["waiting_for"], api.post("/v1/calls", key="k", **asked)["status"]) == (["approval"], "done")


def test_a_slow_call_is_accepted_and_goes_on(api, bank):
    bank.before = [gate := Gate()]
    assert api.post("/v1/calls", 202, key="k", wait=0, **PAY)["status"] == "waiting"
    gate.open()
    assert api.post("/v1/calls", key="k", **PAY)["status"] == "done"


def test_a_bad_call_is_refused_and_records_nothing(api):
    assert "Idempotency-Key" in api.post("/v1/calls", 422, **PAY)["detail"]
    assert "Did you mean 'pay'" in api.post("/v1/calls", 422, key="k", tool="pey")["detail"]
    assert "invoice" in api.post("/v1/calls", 422, key="k", tool="pay")["detail"]
    api.of(scopes=["read"]).post("/v1/calls", 403, key="k", **PAY)
    assert api.get("/v1/runs")["items"] == []


def test_another_tenant_does_not_find_a_call(api):
    api.of(tenant="other").get(f"/v1/calls/{api.post('/v1/calls', key='k', **PAY)['id']}", 404)


def test_a_signal_with_a_key_counts_once(api):
    run = api.app.start(listens)
    for key, value in [("1", "a"), ("1", "a"), ("2", "b")]:
        api.post(f"/v1/runs/{run.id}/signals", key=key, name="news", value=value)
    assert run.wait(30).output == ["a", "b"]
    api.post(f"/v1/runs/{run.id}/signals", 409, name="news")
