"""Walks the console's rules. A new one fails here until it is listed with its scope."""

from types import SimpleNamespace

import pytest

from onceward import Principal
from onceward.connectors import ApiKey
from onceward.definitions.approval import SCOPES
from tests.console.person import PREFIX, Person, host_of

PUBLIC = {"asset", "sign_in", "use_token", "sign_out"}
SCOPE_OF = {
    **dict.fromkeys(["inbox", "runs", "run", "live", "fact", "files", "file", "approval", "connections"], "read"),
    **dict.fromkeys(["effects", "export_effects", "effect", "usage"], "read"),
    "undo_effect": "control",
    **dict.fromkeys(["decided", "document_page"], "read"),
    "review": "approve",
    "decide": "approve",  # Its refusal shows the inbox, so it comes before the walk starts a run of its own.
    **dict.fromkeys(["new_run", "start", "offer_upload", "fork"], "start"),
    **dict.fromkeys(["steer", "signal", "cancel", "retry", "raise_budget"], "control"),
    **dict.fromkeys(["approve", "edit", "deny", "resolve", "worker_gone"], "approve"),
    **dict.fromkeys(["complete", "answer"], "complete"),
    **dict.fromkeys(["authorize", "callback", "store_secret", "disconnect"], "connect"),
}


@pytest.fixture
def walk(laptop, payer):
    """A waiting run, which no request of the test may move, and a way to send each route a plausible one."""

    def by_host(request):
        return Principal(request.cookies["user"]) if "user" in request.cookies else None

    app = laptop.deploy(payer, authenticate=by_host, connectors=[ApiKey("erp", base_url="http://127.0.0.1:1")])
    run = app.start("payer", "The secret plan", files={"in/secret plan": "A-1"}).wait()
    (request,) = run.approvals()
    host, before = host_of(app), run.describe()
    rules = {x.endpoint.rpartition(".")[2]: x for x in host.url_map.iter_rules() if ".console." in x.endpoint}
    ids = {"run_id": run.id, "approval_id": request.id, "seq": 1, "name": "console.css", "path": "in/secret plan"}
    ids["call_id"] = request.call_id
    form = {"agent": "payer", "text": "Stop", "turns": "500", "call": request.call_id, "answer": "Yes", "attempt": "1"}
    form |= {"connector": "erp", "secret": "a-static-key", request.id: "", "verdict": "approve"}
    ids["number"] = 1

    def send(person, name, headers=None, **fields):
        path = rules[name].build({key: ids[key] for key in rules[name].arguments})[1]
        if "POST" in rules[name].methods:
            return person.client.post(path, data=form | fields, headers=headers)
        fields.pop("csrf", None)  # A list refuses what is no filter.
        return person.client.get(path, query_string=fields, buffered=True)

    posts = [name for name, rule in rules.items() if "POST" in rule.methods]
    yield SimpleNamespace(app=app, host=host, run=run, request=request, rules=rules, posts=posts, send=send)
    assert run.describe() == before
    assert app.runs() == [run]
    assert app.connections.trail("erp") == []


def test_every_route_is_listed_here(walk):
    assert walk.rules.keys() == PUBLIC | SCOPE_OF.keys()


def test_a_stranger_is_sent_to_sign_in(walk):
    stranger = Person(walk.host)
    csrf = stranger.csrf
    for name in SCOPE_OF:
        assert walk.send(stranger, name, csrf=csrf).location.startswith(f"{PREFIX}/sign-in"), name


@pytest.mark.parametrize("mode", ["session", "host"])
def test_no_form_is_taken_without_this_browsers_token_or_from_another_site(walk, mode):
    def arrive():
        if mode == "session":
            return Person.signed_in(walk.app, walk.host)
        person = Person(walk.host)
        person.client.set_cookie("user", "ana")
        return person

    ana, elsewhere = arrive(), arrive()
    own, other = ana.csrf, elsewhere.csrf
    for name in walk.posts:
        for csrf, site in (("", "same-origin"), ("é", "same-origin"), (other, "same-origin"), (own, "same-site")):
            response = walk.send(ana, name, {"Sec-Fetch-Site": site}, csrf=csrf)
            assert (response.status_code, "came from another site" in response.text) == (403, True), name


def test_each_route_needs_its_scope(walk):
    for scope in SCOPES:
        person = Person.signed_in(walk.app, walk.host, scopes=SCOPES.keys() - {scope})
        csrf = person.csrf
        for name in (name for name, needed in SCOPE_OF.items() if scope in (needed, "read")):
            response = walk.send(person, name, csrf=csrf)
            assert (response.status_code, "lacks the scope" in response.text) == (403, True), name


def test_another_tenant_sees_and_touches_nothing(walk):
    outsider = Person.signed_in(walk.app, walk.host, tenant="other")
    csrf = outsider.csrf
    for name in SCOPE_OF:
        response = walk.send(outsider, name, csrf=csrf)
        assert "secret plan" not in response.text, name
        assert "A-1" not in response.text, name
        assert (response.status_code == 404) == bool(walk.rules[name].arguments or name == "decide"), name
    for cursor in (f"/?cursor={walk.request.id}", f"/?runs_cursor={walk.run.id}", f"/runs?cursor={walk.run.id}"):
        assert outsider.open(cursor).status == 404
    (own,) = walk.app.runs(tenant="other")
    for act in ("resolve", "worker-gone", "complete", "answer"):
        data = {"csrf": csrf, "call": walk.request.call_id, "outcome": "done", "attempt": "1", "answer": "Yes"}
        assert outsider.client.post(f"{PREFIX}/runs/{own.id}/{act}", data=data).status_code == 404


def test_every_page_has_a_strict_policy_and_nothing_inline(walk):
    ana = Person.signed_in(walk.app, walk.host)
    downloads = {"file", "export_effects", "document_page"}  # A file has a stricter one.
    for name in SCOPE_OF.keys() - walk.posts - downloads - {"callback"}:
        response = walk.send(ana, name)
        assert response.status_code == 200
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert not any(mark in response.text for mark in ("<style", " style=", "<script>", "http://", "https://"))


def test_a_body_that_is_too_large_or_no_form_is_refused(walk):
    ana = Person.signed_in(walk.app, walk.host)
    for name in walk.posts:
        path = walk.rules[name].build(
            {"run_id": walk.run.id, "approval_id": walk.request.id, "call_id": walk.request.call_id}, False
        )[1]
        large = ana.client.post(path, data={"a": "b"}, environ_overrides={"CONTENT_LENGTH": str(6 * 2**20)})
        assert (large.status_code, ana.client.post(path, json={}).status_code) == (413, 415), name


@pytest.mark.parametrize("junk", ["\0", "9" * 5000, "-1", "\u202e<b>"], ids=["nul", "digits", "negative", "markup"])
def test_junk_in_any_field_is_never_the_servers_fault(walk, junk):
    ana = Person.signed_in(walk.app, walk.host)
    names = "agent status before after until hop stamp call attempt turns tokens dollars outcome deadline model form"
    names += " connector secret client_id state code error at request verdict"
    csrf = ana.csrf
    for name in SCOPE_OF.keys() - {"approve", "deny", "steer", "cancel"}:  # Those take any text.
        response = walk.send(ana, name, csrf=csrf, **dict.fromkeys(names.split(), junk))
        assert response.status_code < 500, name
        assert "<b>" not in response.text
