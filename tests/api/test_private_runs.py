"""A run that has used a person's own access shows nothing to anybody else, by any route of the API or console."""

import pytest

from onceward.models import call
from tests.api.office import Client
from tests.api.situations import MAIL, SECRET, mailer, start_as_dee
from tests.api.test_access import ROUTES
from tests.console.person import PREFIX, Person
from tests.support.bank import Gate

PAY = call("pay", invoice="A-1")


@pytest.mark.parametrize("actor", ["ana", "eve"], ids=["in the role", "in no role"])
def test_no_route_shows_or_moves_another_persons_private_run(laptop, bank, actor):
    app = laptop.deploy(mailer(bank, PAY, call("export")), connectors=MAIL)
    run = start_as_dee(app, key="k", input=SECRET, files={"in/a.csv": SECRET}).wait(30)
    (request,), before = run.approvals(), run.describe()
    api, person = Client(app, actor=actor), Person.signed_in(app, actor=actor)
    ids = {"run_id": run.id, "approval_id": request.id, "call_id": request.call_id, "seq": 1, "path": "in/a.csv"}
    form = {"csrf": person.csrf, "agent": "mailer", "key": "k", "input": SECRET[:3], "text": "Stop", "turns": "500"}
    form |= {"call": request.call_id, "attempt": "1", "outcome": "done", "answer": "Yes"}
    walked = 0
    for rule, method in ((x, m) for x in api.host.url_map.iter_rules() for m in x.methods - {"HEAD", "OPTIONS"}):
        decides = "approval_id" in rule.arguments and actor == "ana"
        if rule.arguments - ids.keys() or "sign-" in rule.rule or (decides and rule.rule.endswith(("approve", "deny"))):
            continue
        path = rule.build({name: ids[name] for name in rule.arguments})[1]
        if ".console." in rule.endpoint:
            response = person.client.open(PREFIX + path, method=method, data=form, buffered=True)
        else:
            body = ROUTES.get(f"{method} {rule.rule}", [{}])[-1]
            body = {"agent": "mailer", "input": SECRET} if rule.rule == "/v1/runs" else body
            response = api.send(method, path, {"Idempotency-Key": "k"}, json=body, buffered=True)
        walked += 1
        assert response.status_code < 500, path
        assert SECRET not in response.text, path
        if rule.arguments and not (decides and method == "GET"):
            assert response.status_code >= 400, path
        if actor == "eve":
            assert "A-1" not in response.text, path
            assert method == "POST" or rule.arguments or run.id not in response.text, path
    assert walked > 50
    assert (app.runs(), run.describe()) == ([run], before)
    assert SECRET in api.of(actor="dee").send("GET", f"/v1/runs/{run.id}/facts").text
    assert SECRET in Person.signed_in(app, actor="dee").open(f"/runs/{run.id}").text


def test_a_job_and_the_role_still_settle_the_calls_of_a_private_run(laptop, bank):
    bank.before.append(ConnectionError(SECRET))
    app = laptop.deploy(mailer(bank, PAY, call("export")), connectors=MAIL)
    run, ana = start_as_dee(app).wait(30), Client(app)
    (request,) = ana.get("/v1/approvals", run_id=run.id)["items"]
    job = next(each.id for each in run.open_calls() if each.tool == "export")
    ana.of(actor="job", scopes=["complete"]).post(f"/v1/calls/{job}/complete", result=1)
    ana.post(f"/v1/approvals/{request['id']}/approve")
    run.wait(30)
    assert "Record the outcome" not in Person.signed_in(app, actor="eve").open("/").buttons
    inbox = Person.signed_in(app).open("/")
    assert SECRET not in inbox.text
    assert "Nothing is waiting" in inbox.press("Record the outcome", outcome="done").text
    assert run.wait(30).status == "completed"


def test_a_stream_stops_when_its_run_becomes_private(laptop, bank):
    app = laptop.deploy(mailer(bank, before=(gate := Gate())), connectors=MAIL)
    run, api = start_as_dee(app), Client(app)
    gate.wait()
    with api.send("GET", f"/v1/runs/{run.id}/events") as response:
        events = iter(response.response)
        assert b"run.started" in next(events) + next(events)
        gate.open()
        assert run.wait(30).output == SECRET
        assert SECRET.encode() not in b"".join(events)
    api.get(f"/v1/runs/{run.id}/events", 403)
