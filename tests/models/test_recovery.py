"""Whatever a provider turns down, the run goes on: by the next model, a compaction, or a person who is told why."""

import pytest

from onceward import Agent, Approval, Read, tool
from onceward.models import FunctionModel, Price, Usage, call, reply
from onceward.state.conversation import SUMMARY_INSTRUCTIONS
from tests.support.providers import Fail, Say, StandIn, in_order

fetch = tool(lambda n: f"page {n} " + "x" * 900, name="fetch", effect=Read())
PAY = Say(calls=call("pay", invoice="A"), thinking="It is due.")
USED = Usage(input_tokens=100, output_tokens=10)
REFUSAL = Say(refused=True, stop_details={"category": "cyber", "explanation": "It may enable harm."}, usage=USED)
MALFORMED = Say(stop="function_call_filter: MALFORMED_FUNCTION_CALL", usage=USED)


def summarizing(respond):
    return lambda request: Say("So far.") if request.system == SUMMARY_INSTRUCTIONS else respond(request)


def windows(run):
    return [each.kind for each in run.facts()].count("window.opened")


def payer(bank, model, **options):
    return Agent("payer", model=model, tools=[bank.tool(approval=Approval("finance"))], **options)


def approved(app, run):
    app.approvals()[0].approve(actor="ana")
    return app.run(run.id).wait(30)


def test_a_refusal_goes_to_the_next_model_and_is_paid_for(laptop, stand_in):
    first, second = stand_in("anthropic", REFUSAL), stand_in("openai", Say("Done", usage=USED))
    run = laptop.start(Agent("auditor", model=[first.model(), second.model()])).wait(30)
    assert (run.output, run.usage.tokens) == ("Done", 220)
    assert run.usage.dollars == pytest.approx(first.model().cost(USED) + second.model().cost(USED))


def test_a_refusal_by_every_model_gives_a_person_the_reason_and_a_message_sends_the_run_on(laptop, stand_in):
    run = laptop.start(Agent("auditor", model=stand_in("anthropic", REFUSAL).model())).wait(30)
    assert (run.status, run.usage.tokens) == ("stuck", 110)
    assert "cyber: It may enable harm." in run.reason
    run.steer("Only list the hosts.")
    assert run.wait(30).output == "Done"


def test_a_retry_after_a_refusal_takes_todays_instructions(laptop):
    def respond(request):
        return Say("Done") if request.system == "New." else REFUSAL if request.number else Say(calls=call(fetch, n=1))

    with StandIn("anthropic", summarizing(respond)) as provider:
        run = laptop.start(Agent("reader", model=provider.model(), instructions="Old.", tools=[fetch])).wait(30)
        assert (run.status, windows(run)) == ("stuck", 1)
        run = laptop.deploy(Agent("reader", model=provider.model(), instructions="New.", tools=[fetch])).run(run.id)
        run.retry()
        assert run.wait(30).output == "Done"


@pytest.mark.parametrize("kind", ["anthropic", "bedrock", "openai"])
@pytest.mark.parametrize("change", ["organization", "provider's tools"])
def test_reasoning_that_is_no_longer_accepted_is_compacted_away(laptop, bank, stand_in, kind, change):
    spare = stand_in("compatible")
    with StandIn(kind, summarizing(in_order(PAY))) as provider:
        run = laptop.start(payer(bank, provider.model())).wait(30)
        options = {}
        if change == "organization":
            provider.organization = "second"
        else:
            options["tools"] = [{"type": "web_search", "name": "web_search"}]
        run = approved(laptop.deploy(payer(bank, [provider.model(options=options), spare.model()])), run)
    assert (run.output, bank.payments, spare.requests) == ("Done", [("A", 100)], [])
    assert [each.rule for each in provider.rejections] == ["thinking"]
    assert "done: pay" in provider.requests[-1].text


def test_a_message_reaches_claude_while_one_of_its_providers_tools_is_open(laptop, bank):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    with StandIn("anthropic", summarizing(in_order(Say(calls=PAY.calls, blocks=[search])))) as provider:
        run = laptop.start(payer(bank, provider.model())).wait(30)
        run.steer("Do not pay A.")
        assert (run.wait(30).output, bank.payments, provider.rejections) == ("Done", [], [])
    assert "Do not pay A." in provider.requests[-1].messages[-1].text


def test_an_overflow_in_unknown_words_is_compacted(laptop, kind):
    answers = in_order(*(Say(calls=call(fetch, n=n)) for n in range(8)))
    with StandIn(kind, summarizing(answers), context_tokens=1500) as provider:
        provider.overflow_wording = "Eingabe zu lang"
        run = laptop.start(Agent("reader", model=provider.model(context_window=200_000), tools=[fetch])).wait(60)
    assert (run.output, run.usage.turns) == ("Done", 9)
    assert {each.rule for each in provider.rejections} == {"context"}


def test_a_bad_option_costs_the_run_none_of_its_conversation(laptop, bank):
    answers = in_order(PAY)
    with StandIn("openai", lambda request: Fail("bad_request") if "odd" in request.body else answers(request)) as it:
        run = laptop.start(payer(bank, it.model())).wait(30)
        run = approved(laptop.deploy(payer(bank, it.model(options={"odd": 1}))), run)
        assert (run.status, "Invalid value" in run.reason) == ("stuck", True)
        run = laptop.deploy(payer(bank, it.model())).run(run.id)
        run.retry()
        assert (run.wait(30).output, windows(run)) == ("Done", 1)


def test_a_rejection_that_outlasts_a_compaction_is_stuck_and_a_retry_takes_todays_tools(laptop):
    answers = in_order(Say(calls=call(fetch, n=1)), Fail("bad_request"), Fail("bad_request"), Fail("bad_request"))
    mended = tool(lambda: None, name="mended", effect=Read())
    with StandIn("openai", summarizing(answers)) as provider:
        run = laptop.start(Agent("reader", model=provider.model(), tools=[fetch])).wait(30)
        assert (run.status, windows(run)) == ("stuck", 2)
        run = laptop.deploy(Agent("reader", model=provider.model(), tools=[mended])).run(run.id)
        run.retry()
        assert (run.wait(30).output, provider.requests[-1].tools[0]) == ("Done", "mended")


def test_a_model_is_told_of_a_malformed_call_and_a_person_if_they_go_on(laptop, stand_in):
    provider = stand_in("compatible", *[MALFORMED] * 4)
    run = laptop.start(Agent("clumsy", model=provider.model(), tools=[fetch])).wait(30)
    assert (run.status, run.usage.tokens, "MALFORMED_FUNCTION_CALL" in run.reason) == ("stuck", 440, True)
    assert "could not be parsed" in provider.requests[1].text
    run.retry()
    assert run.wait(30).output == "Done"


def spending(request):
    return Say(calls=call(fetch, n=request.number), usage=Usage(input_tokens=100_000))


@pytest.mark.parametrize(
    ("kind", "newer", "listed"),
    [
        ("anthropic", "claude-sonnet-9-9", "claude-sonnet-4-6"),
        ("bedrock", "us.anthropic.claude-opus-9-9", "us.anthropic.claude-opus-4-1-20250805-v1:0"),
        ("openai", "gpt-9.9-sol", "gpt-6.2-sol"),
    ],
)
def test_a_model_newer_than_the_price_list_runs_and_is_held_to_its_budget(laptop, kind, newer, listed):
    with StandIn(kind, spending) as provider:
        two_turns = 2 * provider.model(listed).cost(Usage(input_tokens=100_000))
        run = laptop.start(Agent("new", model=provider.model(newer), tools=[fetch], max_dollars=two_turns)).wait(30)
    assert (run.waiting_for, run.usage.dollars) == (["budget"], None)
    assert 1 <= run.usage.turns <= 2


def test_a_childs_unlisted_model_counts_against_a_parent_whose_own_is_free(laptop, stand_in):
    model = stand_in("anthropic", Say("Done", usage=Usage(input_tokens=100_000))).model("claude-sonnet-9-9")
    child = Agent("child", model=model)
    plan = FunctionModel(lambda turn: reply("Done") if turn.number else reply(call(child, input="Go")))
    run = laptop.start(Agent("parent", model=plan, tools=[child], max_dollars=0.1)).wait(30)
    assert run.waiting_for == ["budget"]


def test_a_model_with_no_price_is_passed_over_under_a_budget_in_dollars(laptop, stand_in):
    local, listed = stand_in("compatible"), stand_in("anthropic")
    run = laptop.start(Agent("thrifty", model=[local.model(), listed.model()], max_dollars=1)).wait(30)
    assert (run.output, local.requests) == ("Done", [])
    assert any("is not known" in each.data["error"] for each in run.facts() if each.kind == "model.failed")


def test_a_price_that_is_given_later_replaces_the_estimate_for_earlier_calls(laptop):
    with StandIn("anthropic", spending) as provider:
        model = provider.model("claude-sonnet-9-9")
        agent = Agent("spender", model=model, tools=[fetch], max_dollars=0.01)
        run = laptop.start(agent).wait(30)
        run = laptop.deploy(agent, prices={model.name: Price(input=10, output=0)}).run(run.id)
        run.raise_budget(dollars=3)
        assert (run.wait(30).waiting_for, run.usage.turns) == (["budget"], 3)
