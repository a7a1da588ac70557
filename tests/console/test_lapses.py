import flask

from onceward import Principal
from tests.console.person import Page, Person, host_of

FROM_HERE = {"Sec-Fetch-Site": "same-origin"}


def test_a_reason_survives_the_hosts_own_sign_in_and_approves_nothing_by_itself(laptop, payer):
    def by_host(request):
        if "user" not in request.cookies:
            flask.abort(flask.redirect("/login"))
        return Principal(request.cookies["user"])

    app = laptop.deploy(payer, authenticate=by_host)
    (request,) = app.start("payer").wait().approvals()
    ana = Person(host_of(app))
    ana.client.environ_base["HTTP_SEC_FETCH_SITE"] = "same-origin"
    ana.client.set_cookie("user", "ana")
    page = ana.open(f"/approvals/{request.id}")
    ana.client.delete_cookie("user")

    lapsed = page.press("Approve", reason="Checked by phone").press("Go on")
    assert (lapsed.status, "You are still signed out." in lapsed.text) == (403, True)
    ana.client.set_cookie("user", "ana")
    again = lapsed.press("Go on")

    assert (again.field("Approve", "Reason (optional)").value.strip(), request.outcome().status) == (
        "Checked by phone",
        "open",
    )
    assert "Approved by ana Checked by phone" in again.press("Approve").text


def test_a_form_from_another_site_is_not_kept_for_after_the_sign_in(laptop, payer):
    (request,) = laptop.start(payer).wait().approvals()
    ana = Person.signed_in(laptop.app)
    action = ana.open(f"/approvals/{request.id}").form("Deny").action
    laptop.advance(13 * 3600)
    answer = ana.client.post(action, data={"reason": "Planted"}, headers={"Sec-Fetch-Site": "cross-site"})
    assert (answer.status_code, "Planted" in answer.text) == (303, False)


def test_a_form_drawn_before_a_new_sign_in_is_refused_and_filled_in_again(laptop, payer):
    (request,) = laptop.start(payer).wait().approvals()
    form = Person.signed_in(laptop.app).open(f"/approvals/{request.id}").form("Deny")
    client = Person.signed_in(laptop.app).client
    page = Page(
        client, client.post(form.action, data=dict(form.form_values()) | {"reason": "Twice"}, headers=FROM_HERE)
    )
    assert (page.status, page.field("Deny", "Reason (optional)").value.strip()) == (403, "Twice")
    assert request.outcome().status == "open"


def test_an_edit_that_another_decision_overtakes_is_still_shown(laptop, payer):
    (request,) = laptop.start(payer).wait().approvals()
    page = Person.signed_in(laptop.app).open(f"/approvals/{request.id}")
    request.deny(actor="bo")
    assert "What you typed was not sent Cents 750" in page.press("Preview the changes", {"Cents": "750"}).text
