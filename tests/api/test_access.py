"""Every route under /v1 is closed, needs its scope, and knows one tenant only."""

import io

from onceward.definitions.approval import SCOPES, Principal
from tests.api.office import Client, agents, checked, mount

OPEN = {"GET /v1/openapi.json"}
# See test_metrics.py, test_presigned.py, test_decisions.py and test_outside_calls.py.
APART = {"GET /v1/metrics", "POST /v1/uploads", "POST /v1/calls/<call_id>/worker-gone"}
APART |= {"POST /v1/calls", "GET /v1/calls/<call_id>"}

# Each route's scope, the task of a run on which it succeeds, and a body with which it does.
ROUTES = {
    "GET /v1/agents": ("read", None, None),
    "GET /v1/runs": ("read", None, None),
    "GET /v1/approvals": ("read", None, None),
    "GET /v1/effects": ("read", None, None),
    "GET /v1/effects/csv": ("read", None, None),
    "GET /v1/usage": ("read", None, None),
    "POST /v1/runs": ("start", None, {"agent": "echo", "input": "Mine"}),
    "GET /v1/runs/<run_id>": ("read", "Hello", None),
    "GET /v1/runs/<run_id>/children": ("read", "Hello", None),
    "GET /v1/runs/<run_id>/files": ("read", "Hello", None),
    "GET /v1/runs/<run_id>/files/<path:path>": ("read", "Hello", None),
    "GET /v1/runs/<run_id>/facts": ("read", "Hello", None),
    "GET /v1/runs/<run_id>/facts/<seq>/value": ("read", "Hello", None),
    "GET /v1/runs/<run_id>/events": ("read", "Hello", None),
    "POST /v1/runs/<run_id>/fork": ("start", "Hello", {}),
    "POST /v1/runs/<run_id>/steer": ("control", "Hello", {"text": "Again"}),
    "POST /v1/runs/<run_id>/signals": ("control", "pay", {"name": "news"}),
    "POST /v1/runs/<run_id>/cancel": ("control", "pay", {}),
    "POST /v1/runs/<run_id>/undo": ("control", "pay", {}),
    "POST /v1/runs/<run_id>/retry": ("control", "break", {}),
    "POST /v1/runs/<run_id>/budget": ("control", "pay", {"turns": 9}),
    "POST /v1/calls/<call_id>/complete": ("complete", "export", {}),
    "POST /v1/calls/<call_id>/resolve": ("approve", "wire", {"outcome": "done"}),
    "GET /v1/approvals/<approval_id>": ("read", "pay", None),
    "GET /v1/approvals/<approval_id>/outcome": ("read", "pay", None),
    "POST /v1/approvals/<approval_id>/preview": ("approve", "pay", {"args": {"cents": 1}}),
    "POST /v1/approvals/<approval_id>/approve": ("approve", "pay", {}),
    "POST /v1/approvals/<approval_id>/deny": ("approve", "pay", {}),
}
NOBODY = "run_" + "a" * 16


def filled(rule, run_id):
    stem = run_id.removeprefix("run_")
    for name, value in {
        "run_id": run_id,
        "call_id": f"call_{stem}_1",
        "approval_id": f"apr_{stem}_1",
        "seq": "1",
        "path:path": "in/a.csv",
    }.items():
        rule = rule.replace(f"<{name}>", value)
    return rule


def test_every_route_is_in_the_table_above(api):
    rules = [rule for rule in api.host.url_map.iter_rules() if rule.rule.startswith("/v1")]
    served = {f"{method} {rule.rule}" for rule in rules for method in rule.methods - {"HEAD", "OPTIONS"}}
    assert served == {*ROUTES, *OPEN, *APART}


def test_each_route_opens_only_to_its_scope_in_the_owning_tenant(api):
    stranger = api.of(tenant="rival")
    for route, (scope, task, body) in ROUTES.items():
        method, rule = route.split()
        run = api.halted(task or "pay", tenant="acme", key=route, files={"in/a.csv": "1"} if "/files" in rule else None)
        path, key, before = filled(rule, run.id), {"Idempotency-Key": route}, (run.describe(), run.facts())

        closed = api.host.test_client().open(path, method=method, json=body)
        checked(closed, 401)
        assert closed.headers["WWW-Authenticate"].startswith("Bearer")
        lacking = api.of(tenant="acme", scopes=SCOPES.keys() - {scope})
        assert repr(scope) in checked(lacking.send(method, path, json=body), 403)["detail"]
        checked(stranger.send(method, path, key, json=body, query_string={"tenant": "acme"}), 422)
        foreign = stranger.send(method, path, key, json=body)
        if task:
            absent = stranger.send(method, filled(rule, NOBODY), json=body)
            checked(foreign, 404)
            assert foreign.text.replace(run.id[4:], NOBODY[4:]) == absent.text, route
        else:
            assert foreign.status_code < 300
            assert "acme" not in foreign.text
        assert (run.describe(), run.facts()) == before, route

        assert api.of(tenant="acme", scopes=[scope]).send(method, path, json=body, buffered=True).status_code < 300


def test_another_tenant_is_not_reached_through_a_key_a_cursor_or_a_filter(api):
    run = api.halted("pay", tenant="acme", key="k")
    api.get("/v1/runs", 422, cursor=run.id)
    api.get("/v1/approvals", 422, cursor=run.approvals()[0].id)
    api.get("/v1/approvals", 422, run_id=run.id)
    assert api.post("/v1/runs", 201, key="k", agent="clerk", input="pay")["id"] != run.id


def test_a_token_that_is_revoked_expired_or_for_the_console_opens_nothing(api, laptop):
    revoked, expired = api.of(actor="bo"), api.of(lifetime=60)
    api.app._tokens.revoke(next(each.id for each in api.app._tokens.listed(None) if each.actor == "bo"))
    laptop.advance(61)
    others = [
        f"Bearer {api.app._tokens.issue(kind, 'default', 'ana', SCOPES, None)[1]}" for kind in ("link", "session")
    ]
    for header in [revoked.headers["Authorization"], expired.headers["Authorization"], *others, "Bearer", "Basic YTpi"]:
        checked(api.send("GET", "/v1/runs", {"Authorization": header}), 401)


def test_no_body_is_read_before_the_caller_is_known(api):
    body = io.BytesIO(b"{}")
    checked(api.send("POST", "/v1/runs", {"Authorization": "Bearer x"}, input_stream=body), 401)
    assert body.tell() == 0


def test_a_caller_known_by_cookie_can_post_only_as_json(laptop):
    app = laptop.deploy(*agents(), authenticate=lambda request: Principal("bo") if request.cookies.get("in") else None)
    run = Client(app).halted("pay")
    browser, path = mount(app).test_client(), f"/v1/approvals/{run.approvals()[0].id}/approve"
    checked(browser.post(path, json={}), 401)
    browser.set_cookie("in", "1")
    for kind in (None, "text/plain", "text/plain; application/json", "application/x-www-form-urlencoded"):
        checked(browser.post(path, data="{}", content_type=kind, headers={"Authorization": "Bearer x"}), 415)
    assert checked(browser.get(f"/v1/runs/{run.id}"), 200)["waiting_for"] == ["approval"]
    assert checked(browser.post(path, json={}), 200)["approved_by"] == ["bo"]


def test_an_authenticate_function_that_raises_lets_nobody_in_and_tells_only_the_log(laptop, caplog):
    app = laptop.deploy(*agents(), authenticate=lambda request: {}["directory"])
    assert "directory" not in checked(mount(app).test_client().get("/v1/runs"), 503)["detail"]
    assert "in <lambda>\nKeyError" in caplog.text
