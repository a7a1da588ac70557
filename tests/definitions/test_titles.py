import pytest

from onceward import Agent, Approval, ConfigurationError, Flow, Keyed, Onceward, tool, workflow
from onceward.base.redaction import keep_secret


def deployed(harness, title=None, run_title=None):
    @tool(effect=Keyed(), title=title, approval=Approval("finance"))
    def post_bill(supplier: str, cents: int = 5) -> None: ...

    @workflow(tools=[post_bill], title=run_title)
    async def pay_up(flow: Flow, bill: dict) -> None:
        await flow.call(post_bill, **bill)

    return harness.deploy(Onceward([pay_up], tools=[post_bill], roles={"finance": ["ana"]}))


def test_a_run_a_call_a_request_and_a_write_have_the_titles_given(harness):
    app = deployed(harness, lambda args: f"{args.supplier}, {args.cents}", lambda bill: f"Bill of {bill['supplier']}")
    run = app.start("pay_up", {"supplier": "ACME"}).wait()
    (request,) = run.approvals()
    assert (run.title, run.describe()["title"]) == ("Bill of ACME", "Bill of ACME")
    assert (request.title, run.open_calls()[0].title) == ("ACME, 5", "ACME, 5")
    request.approve(actor="ana", args={"cents": 7})
    assert [each.title for each in run.wait().writes()] == ["ACME, 7"]


def test_without_a_title_the_name_and_first_values_are_shown(harness):
    run = deployed(harness).start("pay_up", {"supplier": "ACME"}).wait()
    assert (run.title, run.approvals()[0].title) == ("Pay up: ACME", "Post bill: ACME, 5")


@pytest.mark.parametrize(("title", "shown"), [(lambda args: args.supplier, "ACME"), (None, "Post bill: ACME")])
def test_an_outside_calls_run_has_the_calls_title(harness, title, shown):
    assert deployed(harness, title).call("post_bill", {"supplier": "ACME"}, key="1").run.title == shown


def test_a_title_that_raises_stops_nothing(harness, caplog):
    run = deployed(harness, lambda args: 1 / 0, lambda bill: bill["x"]).start("pay_up", {"supplier": "ACME"})
    assert harness.finish(run).status == "completed"
    assert (run.title, run.writes()[0].title) == ("Pay up: ACME", "Post bill: ACME, 5")
    assert "The title of post_bill raised ZeroDivisionError" in caplog.text


def test_a_title_is_one_short_line_without_secrets(harness):
    keep_secret("s3cr3t-of-a-title-91x")
    app = deployed(harness, run_title=lambda bill: "With\n s3cr3t-of-a-title-91x " + "x" * 999)
    title = app.start("pay_up", {"supplier": "A"}).title
    assert (title[:5], "s3cr3t" in title, len(title)) == ("With ", False, 120)


def test_a_title_is_erased_with_its_run(harness):
    app = deployed(harness, run_title=lambda bill: bill["supplier"])
    run = harness.finish(app.start("pay_up", {"supplier": "ACME"}))
    app.erase(run.id)
    assert run.title == "Pay up"


@pytest.mark.parametrize("title", ["Pay", lambda ctx, args: "Pay"])
def test_a_title_that_is_no_function_of_one_value_is_refused(title):
    with pytest.raises(ConfigurationError, match="a plain function of one value"):
        Agent("payer", title=title)
