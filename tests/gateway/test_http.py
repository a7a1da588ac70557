"""`/mcp` under a plain WSGI server and as a Lambda handler, and the tasks of both generations of the protocol."""

import base64
import json
from types import SimpleNamespace

import httpx
import pytest

from onceward import Approval, Principal, ToolError
from onceward.aws import runtime
from tests.gateway.assistant import ROLES, RemoteAssistant, decide, id_of, status, token, words

TASKS = "io.modelcontextprotocol/tasks"
PAY = {"name": "pay", "arguments": {"invoice": "A"}}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
ACCEPT = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def app(laptop, bank, monkeypatch):
    monkeypatch.setenv("ONCEWARD_PUBLIC_URL", "https://ops.example")
    return laptop.deploy(tools=[bank.tool(approval=Approval("finance"))], roles=ROLES)


def send(site, version, method, params, actor="bo"):
    headers = ACCEPT | {"Authorization": f"Bearer {token(site.app, actor=actor)}", "MCP-Protocol-Version": version}
    if version == "2026-07-28":
        headers |= {"Mcp-Method": method, "Mcp-Name": params.get("name") or params["taskId"]}
        meta = {"protocolVersion": version, "clientCapabilities": {"extensions": {TASKS: {}}}}
        params = params | {"_meta": {f"io.modelcontextprotocol/{name}": each for name, each in meta.items()}}
    answer = httpx.post(
        f"{site.url}/mcp", headers=headers, json=PING | {"method": method, "params": params}, timeout=60
    )
    return answer.json().get("result") or answer.json()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_token_gives_the_tenant_and_the_actor_and_the_answer_links_to_the_request(site, bank, monkeypatch, mode):
    monkeypatch.setenv("ONCEWARD_PUBLIC_URL", "https://ops.example")
    app = site.deploy(tools=[bank.tool(approval=Approval("finance"))], roles=ROLES)
    assistant = RemoteAssistant(site, "bo", "acme", mode=mode)
    waiting = assistant.call("pay", invoice="A")
    (request,) = app.approvals(tenant="acme")
    assert f"https://ops.example/approvals/{request.id} " in words(waiting)
    assert app.run_of(id_of(waiting)).describe()["actor"] == "bo"
    request.approve(actor="ana")
    assert (status(assistant.call("pay", invoice="A")), len(bank.payments)) == ("done", 1)


def test_a_request_needs_a_token_that_may_start_and_a_body_of_json(laptop, app):
    def post(secret=None, method="POST", **options):
        headers = ACCEPT | ({"Authorization": f"Bearer {secret}"} if secret else {}) | options.pop("headers", {})
        return httpx.request(method, f"{laptop.url}/mcp", headers=headers, **options).status_code

    assert [post(each, json=PING) for each in (None, "wrong", token(app, scopes=["read"]))] == [401, 401, 403]
    good, kind = token(app), {"Content-Type": "application/json"}
    assert [post(good, json=PING), post(good, "GET"), post(good, content=b"{", headers=kind)] == [200, 405, 400]


def test_a_page_of_another_site_is_refused(laptop, app):
    def post(origin):
        headers = ACCEPT | {"Authorization": f"Bearer {token(app)}", "Origin": origin}
        return httpx.post(f"{laptop.url}/mcp", headers=headers, json=PING).status_code

    origins = ["https://ops.example", laptop.url, "https://ops.exam", "http://localhost.example", "null"]
    assert [post(each) for each in origins] == [200, 200, 403, 403, 403]


def test_the_hosts_own_sign_in_counts_but_not_for_what_a_form_can_send(laptop, bank):
    laptop.deploy(tools=[bank.tool()], authenticate=lambda request: Principal("bo"))
    as_text = httpx.post(f"{laptop.url}/mcp", headers=ACCEPT | {"Content-Type": "text/plain"}, content=json.dumps(PING))
    assert (as_text.status_code, httpx.post(f"{laptop.url}/mcp", headers=ACCEPT, json=PING).status_code) == (415, 200)


def test_an_app_without_open_tools_says_how_to_open_some(laptop):
    headers = ACCEPT | {"Authorization": f"Bearer {token(laptop.deploy())}"}
    answer = httpx.post(f"{laptop.url}/mcp", headers=headers, json=PING)
    assert (answer.status_code, "tools=" in answer.json()["detail"]) == (404, True)


def test_a_lambda_handler_answers_a_call_with_no_request_before_it(laptop, bank):
    app = laptop.deploy(tools=[bank.tool()])
    event = {
        "version": "2.0",
        "rawPath": "/mcp",
        "rawQueryString": "",
        "headers": ACCEPT | {"authorization": f"Bearer {token(app)}", "content-type": "application/json"},
        "requestContext": {"http": {"method": "POST", "sourceIp": "127.0.0.1", "protocol": "HTTP/1.1"}},
        "body": json.dumps(PING | {"method": "tools/call", "params": PAY}),
    }
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000, aws_request_id="1")
    answer = runtime.serve(app.blueprint(steps=False))(event, context)
    assert json.loads(base64.b64decode(answer["body"]))["result"]["structuredContent"] == {"receipt": 1}


def test_a_client_with_the_tasks_extension_polls_a_task_which_no_input_can_approve(laptop, app, bank):
    def ask(method, params, **options):
        return send(laptop, "2026-07-28", method, params, **options)

    task = ask("tools/call", PAY)
    own = {"taskId": task["taskId"]}
    assert (task["resultType"], task["status"], "ops.example/approvals/" in task["statusMessage"]) == (
        "task",
        "working",
        True,
    )
    ask("tasks/update", own | {"inputResponses": {"approval": {"action": "accept"}}})
    assert (ask("tools/call", PAY)["taskId"], ask("tasks/get", own)["status"]) == (own["taskId"], "working")
    assert [ask(each, own, actor="cy")["error"]["code"] for each in ("tasks/get", "tasks/cancel")] == [-32602] * 2
    decide(app)
    done = ask("tasks/get", own)
    assert (done["status"], done["result"]["structuredContent"], len(bank.payments)) == ("completed", {"receipt": 1}, 1)


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_cancelling_a_task_withdraws_its_request_and_the_call_can_be_asked_for_again(laptop, app, bank, version):
    def start():
        started = send(laptop, version, "tools/call", PAY | {"task": {}})
        return {"taskId": started.get("task", started)["taskId"]}

    first = start()
    send(laptop, version, "tasks/cancel", first)
    assert (send(laptop, version, "tasks/get", first)["status"], app.approvals()) == ("cancelled", [])
    second = start()
    assert (second != first, len(app.run_of(second["taskId"]).wait(30).approvals()), bank.payments) == (True, 1, [])


def test_a_task_that_failed_can_be_tried_again_and_one_that_is_asked_for_twice_says_so(laptop, bank):
    def ask():
        task = send(laptop, "2025-11-25", "tools/call", PAY | {"task": {}})["task"]
        laptop.app.run_of(task["taskId"]).wait(30)
        own = {"taskId": task["taskId"]}
        if send(laptop, "2025-11-25", "tasks/get", own)["status"] == "failed":
            return "failed"
        return send(laptop, "2025-11-25", "tasks/result", own)["_meta"].get("onceward/repeated", False)

    laptop.deploy(tools=[bank.tool()])
    bank.before = [ToolError("The account is frozen.")]
    assert ([ask() for _ in range(3)], len(bank.payments)) == (["failed", False, True], 1)
