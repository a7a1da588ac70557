import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from onceward import LedgerError, Read, ToolError, tool
from onceward.connectors import ApiKey, ClientCredentials
from tests.protocol.lab import Lab, ended
from tests.support.bank import Gate
from tests.support.bookkeeper import CLIENT_ID, CLIENT_SECRET, bookkeeper, erp
from tests.support.issuer import HOUR
from tests.support.loopback import eventually

DAY = 24 * HOUR
ANA = {"user": "ana"}


def kinds(app):
    return [each.kind for each in reversed(app.connections.trail("erp"))]


def test_after_three_days_the_refresh_is_a_step_of_its_own_before_the_intent(site, issuer):
    os.environ["ONCEWARD_VAULT_KEY"] = "k" * 32
    lab = Lab(site)
    app = lab.deploy(bookkeeper(), connectors=[erp(issuer.url)])
    issuer.connect(app)
    run = app.start("bookkeeper", "book")
    lab.parked(run)
    if site.server:  # Its clock cannot be moved, so the grant is dated back instead.
        with app.connections._grants.lock(app.connections._slot("erp", "default", "ana")) as grant:
            grant.row.stale_at = grant.row.expires_at = grant.now - 3 * DAY
    else:
        site.advance(3 * DAY)
    issuer.expire()
    run.approvals()[0].approve(actor="bo")
    assert (ended(run), run.output, len(issuer.requests)) == (["completed"], ["done", ANA], 1)
    refreshes = [each for each in run.facts() if each.kind == "connectors.refreshed"]
    (intent,) = [each for each in run.facts() if "effect" in each.data]
    assert [each.hop for each in refreshes] == [intent.hop - 1]
    expected = ["3 refresh erp", "4 book", "5 model"]
    if not lab.is_local:  # The local engine goes from hop to hop without steps.
        eventually(lambda: [step.label for step in lab.steps][-3:] == expected)
    if site.server:
        eventually(lambda: [step.label for step in site.server.steps(lab.steps[0].owner)][-3:] == expected)
    assert kinds(app) == ["connected", "refreshed", "used"]


def test_a_401_refreshes_once_and_sends_the_same_body_again(app, issuer):
    run = app.start("bookkeeper", "book").wait()
    issuer.expire()
    run.approvals()[0].approve(actor="bo")
    assert run.wait().output == ["done", ANA]
    assert (issuer.refreshes, issuer.bills, len(issuer.requests)) == (1, [{"run": run.id}], 2)


def test_a_second_401_is_the_tools_to_deal_with(app, issuer):
    issuer.answers["api/me"] = lambda: ("No", 401)
    with pytest.raises(ToolError, match="401"):
        app.try_tool("fetch", {})
    assert (issuer.refreshes, len(issuer.requests)) == (1, 2)


def test_the_old_refresh_token_is_kept_when_none_comes_back(app, issuer):
    issuer.rotates = False
    for _ in range(2):
        issuer.expire()
        assert app.try_tool("fetch", {}) == ANA
    assert issuer.refreshes == 2


def test_a_dead_grant_parks_its_runs_and_connecting_wakes_them_all(embedded, issuer):
    os.environ["ONCEWARD_VAULT_KEY"] = "k" * 32
    app = embedded.deploy(bookkeeper(), connectors=[erp(issuer.url)])
    issuer.connect(app)
    issuer.revoke()
    runs = [app.start("bookkeeper", "fetch") for _ in range(3)]
    assert [run.wait().waiting_for for run in runs] == [["reconnect"]] * 3
    assert (issuer.refreshes, app.connections.all()[0].status) == (1, "dead")
    assert "invalid_grant" in runs[0].open_calls()[0].reason
    issuer.connect(app, actor="bo")
    assert [run.wait().output for run in runs] == [["done", {"user": "bo"}]] * 3


def test_a_crash_just_after_connecting_loses_no_wake_up(laptop, issuer):
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url)])
    run = app.start("bookkeeper", "fetch").wait()
    app.close()
    app.connections._store._deliver = lambda signals: None
    issuer.connect(app)
    assert run.waiting_for == ["reconnect"]
    run = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url)]).run(run.id)
    assert (ended(run), run.output) == (["completed"], ["done", ANA])


def test_connecting_before_the_hold_is_recorded_still_wakes_the_run(laptop, issuer, monkeypatch):
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url)])
    broker, gate = app._services.runtime.credentials, Gate()
    ensure = broker.ensure

    def slow_to_report(*arguments):
        try:
            ensure(*arguments)
        finally:
            gate()

    monkeypatch.setattr(broker, "ensure", slow_to_report)
    run = app.start("bookkeeper", "fetch")
    gate.wait()
    issuer.connect(app)
    gate.open()
    assert (ended(run), run.output) == (["completed"], ["done", ANA])


def test_a_rotated_token_is_saved_through_a_database_blip(app, issuer, monkeypatch):
    grants, faults = app.connections._grants, []
    lock = grants.lock

    @contextmanager
    def flaky(slot):
        with lock(slot) as grant:
            yield grant
            if faults:
                raise faults.pop()

    monkeypatch.setattr(grants, "lock", flaky)
    issuer.after.append(lambda: faults.extend([LedgerError("The database is away.")] * 2))
    issuer.expire()
    assert (app.try_tool("fetch", {}), faults, issuer.refreshes) == (ANA, [], 1)


@pytest.mark.parametrize("revoked", [False, True], ids=["succeeds", "fails"])
def test_a_refresh_that_ends_after_a_new_connection_leaves_that_alone(app, issuer, revoked):
    gate = Gate()
    issuer.after.append(gate)
    (issuer.revoke if revoked else issuer.expire)()
    run = app.start("bookkeeper", "fetch")
    gate.wait()
    issuer.connect(app, actor="bo")
    gate.open()
    assert run.wait().output == ["done", {"user": "bo"}]


def test_an_issuer_that_is_down_costs_a_retry_and_not_the_grant(laptop, app, issuer):
    issuer.before.append(lambda: ({"error": "invalid_grant"}, 503))
    issuer.expire()
    run = app.start("bookkeeper", "fetch")
    eventually(lambda: run.waiting_for == ["timer"])
    laptop.advance(10)
    assert (ended(run), run.output) == (["completed"], ["done", ANA])
    assert "refresh_failed" in kinds(app)


@pytest.mark.parametrize("code", ["interaction_required", "consent_required", "login_required"])
def test_an_issuer_that_wants_to_see_the_person_again_has_the_run_wait_for_them(app, issuer, code):
    issuer.before.append(lambda: ({"error": code}, 400))
    issuer.expire()
    assert app.start("bookkeeper", "fetch").wait().waiting_for == ["reconnect"]


def test_a_resource_is_named_in_every_request_for_a_token(laptop, issuer):
    issuer.resource = "https://erp.example/mcp"
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url, params={"resource": issuer.resource})])
    issuer.connect(app)
    issuer.expire()
    assert (app.try_tool("fetch", {}), issuer.refreshes) == (ANA, 1)


def test_a_token_near_its_end_is_still_used_while_the_issuer_is_down(laptop, app, issuer):
    issuer.before.append(lambda: ("Down", 502))
    laptop.advance(HOUR - 200)
    assert (app.try_tool("fetch", {}), issuer.refreshes) == (ANA, 1)


def test_a_wrong_client_secret_leaves_the_run_stuck_and_the_grant_alive(laptop, app, issuer):
    os.environ["ONCEWARD_ERP_CLIENT_SECRET"] = "not-the-secret"
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url, client_secret=None)])
    run = app.start("bookkeeper", "book").wait()
    issuer.expire()
    run.approvals()[0].approve(actor="bo")
    assert (run.wait().status, run.unresolved) == ("stuck", [])
    assert "invalid_client" in run.reason
    os.environ["ONCEWARD_ERP_CLIENT_SECRET"] = CLIENT_SECRET
    run.retry()
    assert (run.wait().output, len(issuer.bills)) == (["done", ANA], 1)


def test_an_idle_grant_is_kept_alive_without_holding_up_the_sweep(laptop, app, issuer):
    gate = Gate()
    issuer.before.append(gate)
    laptop.advance(8 * DAY)
    app.sweep()
    gate.wait()
    app.sweep()
    gate.open()
    eventually(lambda: kinds(app) == ["connected", "refreshed"])
    assert (app.try_tool("fetch", {}), issuer.refreshes) == (ANA, 1)


def test_grants_are_kept_apart_by_tenant_and_by_actor(laptop, issuer):
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url, per_actor=True)])
    own, colleague, outsider, nobody = (
        app.start("bookkeeper", "fetch", actor=actor, tenant=tenant).wait()
        for actor, tenant in (("ana", "acme"), ("bo", "acme"), ("ana", "other"), (None, "acme"))
    )
    issuer.connect(app, tenant="acme")
    assert own.wait().output == ["done", ANA]
    assert colleague.waiting_for == outsider.waiting_for == ["reconnect"]
    assert "has no actor" in nobody.output[1]


def test_client_credentials_come_from_settings_or_from_the_tenant(laptop, issuer):
    connector = ClientCredentials("erp", base_url=f"{issuer.url}/api/", token_url=f"{issuer.url}/token")
    app = laptop.deploy(bookkeeper(), connectors=[connector])
    run = app.start("bookkeeper", "fetch", tenant="acme").wait()
    assert run.waiting_for == ["reconnect"]
    app.connections.connect("erp", CLIENT_SECRET, client_id=CLIENT_ID, actor="ana", tenant="acme")
    assert run.wait().output[0] == "done"
    os.environ.update(ONCEWARD_ERP_CLIENT_ID=CLIENT_ID, ONCEWARD_ERP_CLIENT_SECRET=CLIENT_SECRET)
    for seconds in (0, 0, 2 * HOUR):
        laptop.advance(seconds)
        assert app.try_tool("fetch", {}) == {"user": None}
    assert len(issuer.exchanges) == 3


def test_a_refused_key_parks_the_run_until_another_is_given(laptop, issuer):
    app = laptop.deploy(bookkeeper(), connectors=[ApiKey("erp", base_url=f"{issuer.url}/api/", header="X-Key")])
    issuer.answers["api/me"] = lambda: ({}, 200 if issuer.requests[-1].headers["X-Key"] == "the-second-key" else 401)
    app.connections.connect("erp", "the-first-key", actor="ana")
    run = app.start("bookkeeper", "fetch").wait()
    assert run.waiting_for == ["reconnect"]
    app.connections.connect("erp", "the-second-key", actor="ana")
    assert run.wait().output == ["done", {}]


def test_an_issuer_that_is_down_is_not_asked_again_for_every_request(laptop, app, issuer):
    issuer.before.append(lambda: ("Slow down", 429))
    laptop.advance(HOUR - 200)
    assert ([app.try_tool("fetch", {}) for _ in range(3)], issuer.refreshes) == ([ANA] * 3, 1)
    laptop.advance(20)
    assert (app.try_tool("fetch", {}), kinds(app)[-2:]) == (ANA, ["refreshed", "used"])


def test_a_refresh_outside_any_step_is_saved_before_the_app_closes(laptop, app, issuer):
    gate = Gate()
    laptop.advance(2 * HOUR)
    issuer.after.append(gate)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(app.try_tool, "fetch", {})
        gate.wait()
        threading.Timer(0.3, gate.open).start()
        app.close()
        assert "refreshed" in kinds(app)


@pytest.mark.parametrize("site", ["sqlite", "emulator"], indirect=True)
def test_a_refresh_that_outlives_its_call_is_saved_before_the_process_can_stop(site, issuer):
    @tool(effect=Read(), connectors=["erp"], timeout=0.2, retries=0)
    def hasty() -> None:
        """Give up soon."""

    app, gate = site.deploy(bookkeeper(hasty), connectors=[erp(issuer.url)]), Gate()
    issuer.connect(app)
    site.advance(2 * HOUR)
    issuer.after.append(gate)
    run = app.start("bookkeeper", "hasty")
    gate.wait()
    eventually(lambda: run.open_calls() == [])
    threading.Timer(0.3, gate.open).start()
    assert run.wait().status == "completed"
    if not site.emulated:  # On Inngest the process may be frozen after any step; the local engine runs until closed.
        app.close()
        app = site.deploy(bookkeeper(hasty), connectors=[erp(issuer.url)])
    assert kinds(app) == ["connected", "refreshed"]


def test_a_run_that_waits_for_a_client_id_wakes_once_the_settings_have_one(laptop, issuer):
    connector = ClientCredentials("erp", base_url=f"{issuer.url}/api/", token_url=f"{issuer.url}/token")
    app = laptop.deploy(bookkeeper(), connectors=[connector])
    run = app.start("bookkeeper", "fetch").wait()
    app.sweep()
    assert run.waiting_for == ["reconnect"]
    os.environ.update(ONCEWARD_ERP_CLIENT_ID=CLIENT_ID, ONCEWARD_ERP_CLIENT_SECRET=CLIENT_SECRET)
    app.sweep()
    assert run.wait().output == ["done", {"user": None}]


@pytest.mark.parametrize("personal", [True, False])
def test_a_waiting_run_follows_a_deploy_that_changes_whose_grant_it_needs(laptop, issuer, personal):
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url, per_actor=not personal)])
    run = app.start("bookkeeper", "fetch", actor="ana").wait()
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url, per_actor=personal)])
    issuer.connect(app)
    app.sweep()
    assert (ended(run := app.run(run.id)), run.output) == (["completed"], ["done", ANA])


def test_a_run_whose_connector_a_deploy_removed_is_stuck_and_says_so(laptop, issuer):
    run = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url)]).start("bookkeeper", "fetch").wait()
    app = laptop.deploy(bookkeeper(), connectors=[ApiKey("other", base_url=issuer.url)])
    app.sweep()
    assert ended(run := app.run(run.id)) == ["stuck"]
    assert "There is no connector 'erp'" in run.reason
