import os
from urllib.parse import urlsplit

from onceward.connectors import ApiKey
from tests.console.person import PREFIX, Person
from tests.support.bookkeeper import bookkeeper, erp


def test_the_console_leads_from_a_waiting_run_through_consent_and_back(laptop, issuer):
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url)])
    run = app.start("bookkeeper", "fetch").wait()
    ana, bo = Person.signed_in(app), Person.signed_in(app, actor="bo")
    assert ana.open("/").follow("Connect erp").path == "/connections"
    leaving = ana.open(f"/runs/{run.id}").follow("Connect erp").press("Connect erp")
    back = urlsplit(issuer.consent(leaving.links("/authorize")[0]))
    callback = f"{back.path.removeprefix(PREFIX)}?{back.query}"
    assert bo.open(callback).status == 403
    assert ana.open(callback).path == f"/runs/{run.id}"
    assert ana.open(callback).status == 403
    assert run.wait().output == ["done", {"user": "ana"}]
    assert "Not connected" in ana.open("/connections").press("Disconnect erp").text


def test_a_personal_key_is_never_shown_and_its_grant_only_to_its_owner(laptop, issuer):
    app = laptop.deploy(bookkeeper(), connectors=[ApiKey("erp", base_url=issuer.url, per_actor=True)])
    refused = Person.signed_in(app).open("/connections").press("Connect erp", {"Key": "k3y"})
    assert "printable ASCII" in refused.alert("Connect erp")
    assert "k3y" not in refused.response.text.replace(refused.form("Connect erp").fields["csrf"], "")
    assert "connected by ana" in refused.press("Connect erp", {"Key": "a-static-key"}).text
    assert "ana" not in Person.signed_in(app, actor="bo").open("/connections").text.split()


def test_the_console_says_which_setting_is_missing(laptop, issuer):
    os.environ["ONCEWARD_PUBLIC_URL"] = "https://ops.example"
    app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url, client_id=None)])
    page = Person.signed_in(app).open("/connections")
    assert "ONCEWARD_ERP_CLIENT_ID" in page.press("Connect erp").alert("Connect erp")
    os.environ["ONCEWARD_ERP_CLIENT_ID"] = "the-client"
    assert "ops.example%2Fconnections%2Fcallback" in page.press("Connect erp").response.headers["Refresh"]
