"""An MCP server that uses OAuth connects from its URL alone."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from onceward import Agent, ConfigurationError, NotFoundError, OncewardError
from onceward.catalog import Catalog, MCPServer, load_servers
from onceward.cli import server
from onceward.connectors import ApiKey, DiscoveredOAuth, discovery
from onceward.connectors.vault import new_key
from tests.catalog.buyer import Buyer, approve, catalog_of, search, use
from tests.cli.desk import Desk
from tests.console.person import PREFIX, Person
from tests.support.issuer import query_of
from tests.support.oauth_shop import ISSUER_METADATA, RESOURCE_METADATA, OAuthShop

ORDER = use("shop.order", item="ink")
STOCK = use("shop.stock", item="ink")

slow = pytest.mark.slow


@pytest.fixture
def shop():
    served = OAuthShop().start()
    yield served
    served.stop()


def mcp_json(shop, **options):
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"shop": {"url": shop.url, **options}}}))
    return Catalog(load_servers("mcp.json"))


def begin(app, redirect_uri="http://localhost/back"):
    return query_of(app.connections.begin("shop", redirect_uri, actor="ana"))


def test_a_run_waits_until_the_server_is_connected_and_its_token_is_refreshed_for_that_server(laptop, shop):
    buyer = Buyer(laptop, mcp_json(shop))
    run = buyer.run(ORDER)
    assert (run.waiting_for, [each.status for each in buyer.app.connections.all()]) == (["reconnect"], ["missing"])
    shop.connect(buyer.app)
    assert run.wait(30).waiting_for == ["approval"]
    shop.access.clear()
    assert (approve(run).status, len(shop.orders)) == ("completed", 1)
    asked = [(each["grant_type"], each["resource"]) for each in shop.exchanges]
    assert asked == [("authorization_code", shop.url), ("refresh_token", shop.url)]
    assert [each.scope for each in shop.clients.values()] == ["shop"]


@slow
def test_the_command_line_connects_a_server_with_only_an_mcp_json(monkeypatch, shop):
    desk, wait = Desk(monkeypatch), server.await_redirect
    mcp_json(shop)
    monkeypatch.setenv("ONCEWARD_APP", "mcp.json")

    def browsing(listener, url):
        back = shop.consent(url).replace("localhost", "127.0.0.1")
        threading.Thread(target=httpx.get, args=[back], kwargs={"trust_env": False}).start()
        return wait(listener, url)

    monkeypatch.setattr(server, "await_redirect", browsing)
    assert "shop is connected" in desk("connect", "shop", "--port", "0").words
    assert "7" in desk("tools", "call", "shop.stock", '{"item": "ink"}').out
    desk("disconnect", "shop")
    assert "onceward connect shop" in desk("tools", "refresh", exits=1).words


@slow
def test_the_console_leads_from_a_waiting_run_through_consent_and_back(laptop, shop):
    buyer = Buyer(laptop, mcp_json(shop, trusted=True))
    run, ana = buyer.run(ORDER), Person.signed_in(buyer.app)
    leaving = ana.open(f"/runs/{run.id}").follow("Connect shop").press("Connect shop")
    back = urlsplit(shop.consent(leaving.links("/authorize")[0]))
    assert "connected by ana" in ana.open(f"{back.path.removeprefix(PREFIX)}?{back.query}").text
    assert (run.wait(30).status, len(shop.orders)) == ("completed", 1)


@slow
def test_workers_and_tenants_share_one_sealed_client_and_no_token_or_listing(embedded, shop):
    os.environ["ONCEWARD_VAULT_KEY"] = new_key()
    shop.connect(Buyer(embedded, catalog_of(shop)).app, tenant="acme")
    buyer = Buyer(embedded, catalog_of(shop))
    shop.connect(buyer.app, tenant="globex")
    (client,) = shop.clients.values()
    shop.access.clear()
    assert buyer.result_of(STOCK, tenant="acme").value == {"left": 7}
    found = buyer.result_of(search("stock"), tenant="initech").value
    assert (found["tools"], "not connected" in found["unavailable"]["shop"]) == ([], True)
    assert buyer.run(STOCK, tenant="initech").waiting_for == ["reconnect"]
    secret = client.client_secret.encode()
    assert [path for path in embedded.home.rglob("*") if path.is_file() and secret in path.read_bytes()] == []


@slow
def test_two_workers_that_register_at_once_use_the_same_client(laptop, shop, monkeypatch):
    app, both, register = Buyer(laptop, catalog_of(shop)).app, threading.Barrier(2, timeout=30), discovery.register
    monkeypatch.setattr(discovery, "register", lambda *given: (register(*given), both.wait())[0])
    with ThreadPoolExecutor(2) as pool:
        assert len({each["client_id"] for each in pool.map(begin, [app, app])}) == 1


@slow
def test_a_client_that_the_issuer_has_dropped_is_registered_again(laptop, shop):
    buyer = Buyer(laptop, catalog_of(shop))
    shop.connect(buyer.app)
    shop.clients.clear()
    shop.access.clear()
    run = buyer.run(ORDER)
    assert run.waiting_for == ["reconnect"]
    shop.connect(buyer.app)
    assert (run.wait(30).status, len(shop.orders)) == ("completed", 1)


@slow
def test_the_client_is_reencrypted_with_the_grants_and_erased_with_the_last(laptop, shop):
    os.environ["ONCEWARD_VAULT_KEY"] = old = new_key()
    buyer = Buyer(laptop, catalog_of(shop))
    for tenant in ("acme", "default"):
        shop.connect(buyer.app, tenant=tenant)
    os.environ["ONCEWARD_VAULT_KEY"] = f"{(new := new_key())},{old}"
    assert buyer.app.connections.reencrypt() == 3
    os.environ["ONCEWARD_VAULT_KEY"] = new
    buyer.app.connections.disconnect("shop", actor="ana", tenant="acme")
    shop.access.clear()
    assert buyer.result_of(STOCK).value == {"left": 7}
    os.environ["ONCEWARD_VAULT_KEY"] = new_key()
    with pytest.raises(ConfigurationError, match="key that this process does not have"):
        shop.connect(buyer.app, tenant="acme")
    buyer.app.connections.disconnect("shop", actor="ana")
    assert shop.connect(buyer.app).status == "connected"


@slow
def test_a_token_does_not_follow_its_name_to_another_server(laptop, shop, web_shop):
    shown = []
    web_shop.accepts = shown.append
    shop.connect(Buyer(laptop, catalog_of(shop)).app)
    run = Buyer(laptop, catalog_of(web_shop)).run(STOCK)
    assert (run.status, "connected to another server" in run.reason, any(shown)) == ("stuck", True, False)


@slow
def test_an_issuer_that_registers_no_clients_takes_one_from_the_settings_which_no_other_issuer_gets(laptop, shop):
    shop.documents[ISSUER_METADATA] = metadata = shop.published(ISSUER_METADATA) | {"registration_endpoint": None}
    buyer = Buyer(laptop, catalog_of(shop))
    with pytest.raises(ConfigurationError, match="http://localhost/back, and set ONCEWARD_SHOP_CLIENT_ID"):
        begin(buyer.app)
    os.environ.update(ONCEWARD_SHOP_CLIENT_ID="ours", ONCEWARD_SHOP_CLIENT_SECRET="hush-hush-of-ours")
    shop.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        client_secret="hush-hush-of-ours",
        redirect_uris=["http://localhost/back"],
        scope="shop",
        token_endpoint_auth_method="client_secret_post",
    )
    shop.connect(buyer.app)
    shop.access.clear()
    assert buyer.result_of(STOCK).value == {"left": 7}
    other = f"{shop.origin}/other"
    shop.documents[RESOURCE_METADATA] = {"resource": shop.url, "authorization_servers": [other]}
    shop.documents["/other/.well-known/openid-configuration"] = metadata | {"issuer": other}
    with pytest.raises(ConfigurationError, match=f"the server now names {other}"):
        begin(buyer.app)


@slow
def test_a_declared_connector_chooses_the_scopes_and_a_grant_for_each_person(laptop, shop):
    connector = DiscoveredOAuth("shop", base_url=shop.url, scopes=["shop", "admin"], per_actor=True)
    catalog = Catalog([MCPServer("shop", url=shop.url, connector="shop", trusted=True)])
    buyer = Buyer(laptop, catalog, connectors=[connector])
    shop.connect(buyer.app)
    assert [each.scopes for each in shop.access.values()] == [["shop", "admin"]]
    assert buyer.result_of(STOCK, actor="ana").value == {"left": 7}
    assert buyer.run(STOCK, actor="bo").waiting_for == ["reconnect"]


@slow
@pytest.mark.parametrize("method", ["none", "client_secret_basic"])
def test_a_client_authenticates_as_its_issuer_offers(laptop, shop, method):
    offer = {"token_endpoint_auth_methods_supported": [method]}
    shop.documents[ISSUER_METADATA] = shop.published(ISSUER_METADATA) | offer
    assert shop.connect(Buyer(laptop, catalog_of(shop)).app).status == "connected"
    assert [each.token_endpoint_auth_method for each in shop.clients.values()] == [method]


@slow
def test_a_code_from_another_issuer_is_not_exchanged(laptop, shop):
    with pytest.raises(OncewardError, match="iss mismatch"):
        shop.connect(Buyer(laptop, catalog_of(shop)).app, iss=f"{shop.origin}/other")
    assert shop.exchanges == []


@slow
def test_nothing_is_registered_on_metadata_that_is_refused(laptop, shop):
    shop.documents[RESOURCE_METADATA] = shop.published(RESOURCE_METADATA) | {"resource": f"{shop.origin}/other"}
    buyer = Buyer(laptop, catalog_of(shop))
    assert "is for another server" in buyer.result_of(STOCK).error
    with pytest.raises(OncewardError, match="is for another server"):
        begin(buyer.app)
    assert shop.clients == {}


@slow
def test_a_server_that_asks_for_a_token_only_at_a_write_has_it_sent_once_after_connecting(laptop, shop, web_shop):
    web_shop.documents[RESOURCE_METADATA] = shop.published(RESOURCE_METADATA) | {"resource": web_shop.url}
    web_shop.faults = [401]
    buyer = Buyer(laptop, catalog_of(web_shop))
    run = buyer.run(ORDER)
    assert (run.waiting_for, run.unresolved) == (["reconnect"], [])
    shop.connect(buyer.app)
    assert (run.wait(30).status, len(web_shop.orders)) == ("completed", 1)
    assert [given for given, _ in web_shop.calls] == [None, f"Bearer {next(iter(shop.access))}"]


@slow
def test_a_server_without_oauth_is_no_connection_and_its_401_is_an_error(laptop, web_shop):
    buyer = Buyer(laptop, catalog_of(web_shop))
    assert buyer.result_of(STOCK).value == {"left": 7}
    web_shop.faults = [401]
    assert "publishes no OAuth metadata" in buyer.result_of(ORDER).error
    assert buyer.app.connections.all() == []


@slow
def test_a_server_gets_no_key_of_a_connector_that_only_shares_its_name(laptop, web_shop):
    buyer = Buyer(laptop, catalog_of(web_shop), connectors=[ApiKey("shop", base_url=web_shop.url)])
    buyer.app.connections.connect("shop", "a-static-key", actor="ana")
    buyer.result_of(STOCK)
    assert [given for given, _ in web_shop.calls] == [None]


def test_two_servers_of_one_name_share_no_connection(laptop, shop):
    catalogs = [Catalog([MCPServer("shop", url=f"{shop.origin}/{path}", trusted=True)]) for path in "ab"]
    app = laptop.deploy(Agent("a", catalog=catalogs[0]), Agent("b", catalog=catalogs[1]))
    with pytest.raises(NotFoundError):
        begin(app)
