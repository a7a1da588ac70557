import os
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from onceward import Agent, ConflictError, InvalidInputError, NotFoundError, ToolError
from onceward.models import FunctionModel, reply
from tests.support.bank import Script
from tests.support.loopback import eventually
from tests.support.site import Site

echo = Agent("echo", model=FunctionModel(lambda turn: reply(output=turn.input)))


class Bill(BaseModel):
    amount: Decimal
    due: date


def test_a_reply_without_calls_is_the_output(site):
    run = site.start(echo, {"b": 1, "a": [None, 2.5]}).wait(30)
    assert (run.status, run.output) == ("completed", {"b": 1, "a": [None, 2.5]})
    assert list(run.output) == ["b", "a"]


def test_the_same_key_gives_the_same_run_even_when_racing(embedded):
    app = embedded.deploy(echo)
    with ThreadPoolExecutor(8) as pool:
        runs = set(pool.map(lambda _: app.start("echo", "March", key="k"), range(8)))
    assert runs == set(app.runs()) == {app.find("echo", "k")}


def test_a_key_reused_with_other_input_names_the_run_that_has_it(laptop):
    first = laptop.start(echo, "March", key="k")
    with pytest.raises(ConflictError, match=f"already started {first.id} with another input"):
        laptop.app.start("echo", "April", key="k")


def test_a_key_is_scoped_to_tenant_and_agent(laptop):
    app = laptop.deploy(echo, Agent("other", model=Script()))
    runs = {app.start("echo", "x", key="k"), app.start("other", "x", key="k"), app.start("echo", key="k", tenant="b")}
    assert len(runs) == 3


def test_another_tenants_run_is_not_found(laptop):
    run = laptop.start(echo, tenant="acme")
    assert laptop.app.runs() == []
    with pytest.raises(NotFoundError):
        laptop.app.run(run.id, tenant="default")


def test_an_unknown_agent_gets_the_nearest_name(laptop):
    with pytest.raises(NotFoundError, match="Did you mean 'echo'"):
        laptop.deploy(echo).start("ecko", "x")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": {"a": [object()]}}, "a.0 is a value of type object"),
        ({"input": float("nan")}, "is nan"),
        ({"key": ""}, "A key must be text"),
        ({"tenant": "../up"}, "cannot name a tenant"),
        ({"actor": "a\nb"}, "cannot name an actor"),
    ],
)
def test_a_bad_start_is_refused_with_its_cause_and_stores_nothing(laptop, options, message):
    app = laptop.deploy(echo)
    with pytest.raises(InvalidInputError, match=message):
        app.start("echo", **options)
    assert app.runs() == []


@pytest.mark.parametrize("given", [Bill(amount="9.10", due="2027-01-02"), '{"amount": "9.10", "due": "2027-01-02"}'])
def test_typed_input_and_output_arrive_as_their_types(laptop, given):
    double = FunctionModel(lambda turn: reply(output={"amount": turn.input.amount * 2, "due": turn.input.due}))
    run = laptop.start(Agent("typed", model=double, input=Bill, output=Bill), given).wait(30)
    assert run.output == Bill(amount=Decimal("18.20"), due=date(2027, 1, 2))


def test_input_that_fails_its_type_names_the_field(laptop):
    with pytest.raises(InvalidInputError, match="due: Field required"):
        laptop.start(Agent("typed", model=Script(), input=Bill), {"amount": 1})


def test_a_wrong_output_is_sent_back_for_correction(laptop):
    def plan(turn):
        if turn.number == 0:
            return reply(output={"amount": 1})
        assert "due: Field required" in turn.messages[-1].text
        return reply('```json\n{"amount": 1, "due": "2027-01-02"}\n```')

    assert laptop.start(Agent("typed", model=FunctionModel(plan), output=Bill)).wait(30).output.amount == 1


def test_an_output_that_stays_wrong_fails_the_run(laptop):
    run = laptop.start(Agent("typed", model=Script(), output=Bill)).wait(30)
    assert (run.status, run.usage.turns) == ("failed", 4)
    assert "no valid output" in run.reason


def test_a_plan_that_raises_is_stuck_until_it_is_mended_and_retried(site):
    run = site.start(Agent("plan", model=FunctionModel(lambda turn: 1 / 0))).wait(30)
    assert run.status == "stuck"
    assert "ZeroDivisionError" in run.reason
    run = site.deploy(Agent("plan", model=Script())).run(run.id)
    run.retry()
    assert run.wait(30).output == "Done"
    with pytest.raises(ConflictError, match="nothing to retry"):
        run.retry()


def test_a_plan_can_fail_its_run_with_a_reason(laptop):
    def plan(turn):
        raise ToolError("There is no such folder.")

    run = laptop.start(Agent("plan", model=FunctionModel(plan))).wait(30)
    assert (run.status, run.reason) == ("failed", "There is no such folder.")


def test_runs_are_listed_newest_first_a_page_at_a_time(embedded):
    app = embedded.deploy(echo)
    started = [app.start("echo", number).wait(30) for number in range(5)]
    first = app.runs(limit=3)
    assert first + app.runs(before=first[-1].id) == started[::-1]
    assert app.runs(status="waiting") == app.runs(agent="no\0such") == []


def test_a_default_that_differs_each_time_does_not_make_the_input_another(laptop):
    class Job(BaseModel):
        folder: str
        id: UUID = Field(default_factory=uuid4)

    run = laptop.start(Agent("jobs", model=Script(), input=Job), {"folder": "in"}, key="k")
    assert laptop.app.start("jobs", {"folder": "in"}, key="k") == run


def test_a_runs_segments_link_to_the_inngest_dashboard_when_there_is_one(site):
    run = site.start(echo).wait(30)
    links = site.app._services.dashboard_links(run.id)
    if site.server:
        (segment,) = eventually(lambda: [x for x in site.server.runs(site.name) if x.function.endswith("agent-echo")])
        assert links == [(1, f"{site.server.url}/run?runID={segment.id}")]
    else:
        assert len(links) == site.emulated


def test_in_production_segments_link_only_to_a_dashboard_whose_address_is_given(tmp_path):
    with Site(tmp_path / "home", emulated=True) as site:
        run = site.start(echo).wait(30)
        site.emulator.client.is_production = True
        assert site.app._services.dashboard_links(run.id) == []
        os.environ["ONCEWARD_DASHBOARD_URL"] = "https://inngest.example.com/"
        [(_, link)] = site.app._services.dashboard_links(run.id)
        assert link.startswith("https://inngest.example.com/run?runID=")
