"""The stand-in issuer, made to answer as each provider is documented to."""

import base64
import json

import pytest

from onceward import ConflictError, OncewardError, ToolError
from onceward.connectors import GitHub, Google, QuickBooks, Slack, Xero
from tests.support.bookkeeper import bookkeeper, endpoints
from tests.support.issuer import query_of


@pytest.fixture
def deploy(laptop, issuer):
    def deploy(preset, **options):
        issuer.pkce = preset is not Slack  # Unless the Slack app has opted in.
        return laptop.deploy(bookkeeper(), connectors=[preset("erp", **endpoints(issuer.url) | options)])

    return deploy


def asked(app):
    return query_of(app.connections.begin("erp", "http://localhost/back", actor="ana"))


@pytest.mark.parametrize(
    ("preset", "client_auth", "refusal"),
    [
        (Slack, "client_secret_basic", {"ok": False, "error": "invalid_refresh_token"}),
        (GitHub, "client_secret_post", {"error": "bad_refresh_token"}),
    ],
)
def test_a_refusal_under_http_200_is_a_dead_grant(deploy, issuer, preset, client_auth, refusal):
    issuer.client_auth = client_auth
    issuer.restyle = lambda body, status: (body if status == 200 else refusal, 200)
    app = deploy(preset)
    issuer.connect(app)
    issuer.revoke()
    with pytest.raises(ToolError, match=f"must be connected again.*{refusal['error']}"):
        app.try_tool("fetch", {})


def test_slack_gives_a_persons_token_apart_and_refuses_an_expired_one_under_http_200(deploy, issuer):
    app = deploy(Slack, per_actor=True, scopes=["chat:write", "search:read"])
    assert asked(app)["user_scope"] == "chat:write,search:read"
    issuer.restyle = lambda body, status: {"ok": True, "team": {"id": "T1"}, "authed_user": body}
    assert issuer.connect(app).account == "T1"
    issuer.restyle = lambda body, status: body
    issuer.answers["api/me"] = lambda: {"ok": True} if issuer.refreshes else {"ok": False, "error": "token_expired"}
    issuer.expire()
    assert app.try_tool("fetch", {}, actor="ana") == app.try_tool("fetch", {}, actor="ana") == {"ok": True}
    assert issuer.refreshes == 1


def test_only_a_slack_app_without_a_secret_uses_pkce(deploy, issuer):
    app = deploy(Slack)
    assert (issuer.connect(app).status, "code_challenge" in asked(app)) == ("connected", False)
    app = deploy(Slack, client_secret=None)
    issuer.pkce, issuer.client_auth = True, "none"
    assert (issuer.connect(app).status, "code_challenge" in asked(app)) == ("connected", True)


def test_google_is_asked_for_offline_access(deploy, issuer):
    issuer.client_auth = "client_secret_post"
    app = deploy(Google, params={"login_hint": "ana"})
    assert asked(app).items() >= {"access_type": "offline", "prompt": "consent", "login_hint": "ana"}.items()
    assert issuer.connect(app).status == "connected"


def test_quickbooks_keeps_to_the_company_that_was_connected(deploy, issuer):
    app = deploy(QuickBooks, base_url=f"{issuer.url}/v3/company/{{account}}/")
    with pytest.raises(OncewardError, match="named no company"):
        issuer.connect(app, realmId="../1")
    issuer.connect(app, realmId="42")
    with pytest.raises(ConflictError, match="belongs to the account 42"):
        issuer.connect(app, realmId="43")
    app.try_tool("fetch", {"path": "query"})
    assert issuer.requests[-1].path == "v3/company/42/query"


def test_xero_names_the_organisation_that_was_just_chosen(deploy, issuer):
    app = deploy(Xero, scopes=["accounting.contacts"])
    assert asked(app)["scope"] == "accounting.contacts offline_access"
    issuer.answers["connections"] = lambda: [{"tenantId": f"org-{n}", "authEventId": f"event-{n}"} for n in (1, 2)]
    issuer.answers["api/me"] = dict
    with pytest.raises(OncewardError, match="2 organisations"):
        issuer.connect(app)
    claims = base64.urlsafe_b64encode(json.dumps({"authentication_event_id": "event-2"}).encode()).decode()
    issuer.restyle = lambda body, status: body | {"access_token": f"head.{claims.rstrip('=')}.signature"}
    issuer.connect(app)
    app.try_tool("fetch", {})
    assert issuer.requests[-1].headers["Xero-Tenant-Id"] == "org-2"


@pytest.mark.parametrize("preset", [Slack, Google, GitHub, QuickBooks, Xero])
def test_a_preset_that_is_pointed_elsewhere_no_longer_trusts_its_provider(preset):
    assert str(preset()._hosts).endswith(".com")
    assert str(preset(base_url="http://127.0.0.1:1/")._hosts) == "127.0.0.1:1"
