"""Who serves the functions, and who may call them."""

import hashlib
import hmac
import json
import os
import time

import flask
import inngest
import inngest.flask
import pytest
from werkzeug import Request, Response

from onceward import ConfigurationError, Onceward
from tests.protocol.lab import ended, paid, payer, until
from tests.support.loopback import serve
from tests.support.site import ROLES

KEY = "0123456789abcdef" * 4
EXECUTE = "/api/inngest?fnId=onceward-agent-payer&stepId=step"


def mounted(app):
    service = flask.Flask(__name__)
    service.register_blueprint(app.blueprint())
    return service


@pytest.fixture
def received():
    """Signed mode, against a stand-in for the server. The list fills with the path of each request to that."""
    paths = []

    @Request.application
    def server(request):
        paths.append(request.path)
        return Response('{"ids": ["1"], "status": 200, "ok": true, "data": []}', mimetype="application/json")

    with serve(server) as url:
        os.environ.update(INNGEST_BASE_URL=url, INNGEST_SIGNING_KEY=f"signkey-test-{KEY}", INNGEST_EVENT_KEY="events")
        yield paths


@pytest.fixture
def signed(received, bank):
    with Onceward([payer(bank)]) as app:
        yield app
        assert app.verify().faults == []


def claim(app, key):
    """Ask for the first step of a new run, as the server would. Returns the status and whether it took the run."""
    run = app.start("payer", ["A-1"])
    data = {"run": run.id, "agent": "payer", "tenant": run.tenant, "segment": 1, "seq": 1}
    event = {"name": "onceward/onceward.run.payer", "data": data}
    context = {"attempt": 0, "disable_immediate_execution": False, "run_id": "1", "stack": {}}
    request = {"ctx": context, "event": event, "events": [event], "steps": {}, "use_api": False}
    body = json.dumps(request, sort_keys=True, separators=(",", ":")).encode()
    answer = mounted(app).test_client().post(EXECUTE, data=body, headers=signature(body, key) if key else {})
    return answer.status_code, app._ledger.row(run.id).owner is not None


def signature(body, key):
    now = str(int(time.time()))
    digest = hmac.new(key.encode(), body + now.encode(), hashlib.sha256).hexdigest()
    return {"x-inngest-signature": f"t={now}&s={digest}"}


def test_signed_mode_takes_a_step_for_a_signed_request(signed):
    assert claim(signed, KEY) == (206, True)


@pytest.mark.parametrize("key", [None, "f" * 64], ids=["unsigned", "another key"])
def test_signed_mode_refuses_a_step_without_the_right_signature(signed, key):
    assert claim(signed, key) == (401, False)


def test_signed_mode_refuses_an_unsigned_sync_which_would_register_the_callers_address(signed, received):
    assert mounted(signed).test_client().put("/api/inngest").status_code == 401
    assert received == []


def test_signed_mode_syncs_for_a_signed_request(signed, received):
    assert mounted(signed).test_client().put("/api/inngest", headers=signature(b"", KEY)).status_code == 200
    assert received == ["/fn/register"]


def test_an_unsigned_sync_can_be_allowed_with_inngests_own_variable(signed, received):
    os.environ["INNGEST_ENABLE_UNAUTHED_SYNC"] = "true"
    assert mounted(signed).test_client().put("/api/inngest").status_code == 200
    assert received == ["/fn/register"]


def test_a_real_server_without_a_signing_key_is_refused_at_start_up(received, bank):
    del os.environ["INNGEST_SIGNING_KEY"]
    with Onceward([payer(bank)]) as app, pytest.raises(ConfigurationError, match="INNGEST_SIGNING_KEY"):
        app.blueprint()


@pytest.mark.parametrize("method", ["GET", "POST", "PUT"])
def test_the_embedded_engine_exposes_no_endpoint(bank, method):
    with Onceward([payer(bank)]) as app:
        assert mounted(app).test_client().open(EXECUTE, method=method).status_code == 404


def test_a_service_runs_agents_on_its_own_client_beside_its_own_functions(users_own, bank):
    client, serve_functions = users_own

    @client.create_function(fn_id="order-placed", trigger=inngest.TriggerEvent(event=f"{client.app_id}/order"))
    def order_placed(ctx):
        return ctx.step.run("start", lambda: app.start("payer", ["A-1"], key=ctx.event.id).id)

    with Onceward([payer(bank, gated=True)], roles=ROLES, name=client.app_id, inngest_client=client) as app:
        serve_functions([order_placed, *app.functions])
        client.send_sync(inngest.Event(name=f"{client.app_id}/order"))
        until(app.approvals)[0].approve(actor="ana")
        assert ended(*app.runs()) == ["completed"]
        assert paid(bank) == ["A-1"]
        assert app.verify().faults == []
        assert mounted(app).test_client().get("/api/inngest").status_code == 404
