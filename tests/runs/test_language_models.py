"""Whole runs on the real SDKs, against stand-ins that reject what the providers reject."""

import pytest
from pydantic import BaseModel

from onceward import Agent, Approval, Read, tool
from onceward.catalog import Catalog
from onceward.models import FunctionModel, Reply, Usage, call
from onceward.state.conversation import SUMMARY_INSTRUCTIONS
from tests.support.bank import Gate
from tests.support.loopback import eventually
from tests.support.providers import KINDS, Fail, Say, StandIn, in_order

fetch = tool(lambda n: f"page {n} " + "x" * 900, name="fetch", effect=Read())
each_provider = pytest.mark.parametrize("kind", KINDS)


@each_provider
def test_a_rate_limit_is_a_durable_sleep_that_honours_retry_after(laptop, kind):
    with StandIn(kind, in_order(Fail("rate_limit", retry_after=3600))) as provider:
        run = laptop.start(Agent("patient", model=provider.model()))
        eventually(lambda: run.waiting_for == ["timer"])
        laptop.advance(3000)
        assert (run.waiting_for, len(provider.requests)) == (["timer"], 1)
        laptop.advance(601)
        assert run.wait(30).output == "Done"


@pytest.mark.parametrize("fault", ["bad_key", "quota"])
def test_a_bad_key_or_an_empty_account_is_stuck_until_it_is_retried(laptop, fault):
    with StandIn("openai", in_order(Fail(fault))) as provider:
        run = laptop.start(Agent("broke", model=provider.model())).wait(30)
        assert (run.status, len(provider.requests)) == ("stuck", 1)
        assert "retry the run" in run.reason
        run.retry()
        assert run.wait(30).output == "Done"


def test_a_fallback_takes_the_turns_that_the_first_model_cannot_and_hands_back(laptop):
    answers = in_order(Say(calls=call(fetch, n=1), thinking="Signed."), Fail("overloaded"))
    with StandIn("anthropic", answers) as first, StandIn("openai", in_order(Say(calls=call(fetch, n=2)))) as second:
        run = laptop.start(Agent("two", model=[first.model(), second.model()], tools=[fetch])).wait(30)
    models = [each.data["model"].split(":")[0] for each in run.facts() if each.kind == "model.replied"]
    assert (run.output, models) == ("Done", ["anthropic", "openai", "anthropic"])
    assert (first.requests[-1].messages[1].thinking, first.rejections + second.rejections) == (["Signed."], [])


def test_a_model_is_chosen_by_the_setting_and_priced_from_the_list(laptop, monkeypatch):
    with StandIn("anthropic", in_order(Say("Hi", usage=Usage(input_tokens=100_000, output_tokens=1000)))) as provider:
        for name, value in {**provider.environment, "ONCEWARD_MODEL": "anthropic:claude-sonnet-5-5"}.items():
            monkeypatch.setenv(name, value)
        assert laptop.start(Agent("plain")).wait(30).usage.dollars == pytest.approx(0.21)


@each_provider
def test_a_truncated_call_is_never_run(laptop, bank, kind):
    with StandIn(kind, in_order(Say(calls=call("pay", invoice="A"), truncated=True))) as provider:
        run = laptop.start(Agent("cut", model=provider.model(), tools=[bank.tool()])).wait(30)
    assert (run.output, bank.keys, run.usage.turns) == ("Done", [], 2)
    assert "was cut off" in provider.requests[1].text


def test_the_notice_of_a_cut_first_reply_comes_after_all_that_the_model_had_read(laptop):
    with StandIn("openai", in_order(Say("Well", truncated=True))) as provider:
        laptop.start(Agent("cut", model=provider.model(), catalog=Catalog([fetch])), "Fetch a page").wait(30)
    told = provider.requests[1].text
    assert told.index("Fetch a page") < told.index("[Tools]") < told.index("was cut off")


def test_replies_that_stay_truncated_or_are_refused_say_so(laptop):
    with StandIn("anthropic", lambda request: Say("No", truncated=True)) as provider:
        assert "raise its max_output_tokens" in laptop.start(Agent("cut", model=provider.model())).wait(30).reason
    with StandIn("anthropic", lambda request: Say("No", refused=True)) as provider:
        assert laptop.start(Agent("shy", model=provider.model())).wait(30).status == "stuck"


def test_typed_output_is_asked_for_and_corrected(laptop):
    class Resolution(BaseModel):
        pay: bool

    with StandIn("openai", in_order(Say("I would pay."), Say('{"pay": true}'))) as provider:
        run = laptop.start(Agent("judge", model=provider.model(), output=Resolution)).wait(30)
    assert run.output == Resolution(pay=True)
    assert '"pay"' in provider.requests[0].system


def test_a_cancel_hangs_up_on_a_model_that_is_still_writing(laptop):
    with StandIn("anthropic", in_order(Say("Thinking", ending="stalled"))) as provider:
        run = laptop.start(Agent("slow", model=provider.model()))
        eventually(lambda: provider.requests)
        run.cancel()
        run.steer("Try again")
        assert run.wait(30).output == "Done"


def worker(turns):
    remaining = iter(turns)

    def respond(request):
        if request.system == SUMMARY_INSTRUCTIONS:
            return Say("What the model remembers.")
        calls = next(remaining, [])
        return Say("" if calls else "Done", calls, thinking=["Signed.", ""])

    return respond


@each_provider
def test_the_agents_model_condenses_a_full_window(laptop, kind):
    with StandIn(kind, worker([call(fetch, n=n) for n in range(25)]), context_tokens=4000) as provider:
        run = laptop.start(Agent("reader", model=provider.model(context_window=4000), tools=[fetch]), "Read").wait(60)
    assert (run.output, provider.rejections) == ("Done", [])
    assert "What the model remembers." in provider.requests[-1].messages[0].text
    assert run.usage.turns == 26 < len(provider.requests)


def test_an_overflow_is_compacted_and_teaches_the_true_size_of_the_window(laptop):
    with StandIn("openai", worker([call(fetch, n=n) for n in range(40)]), context_tokens=3000) as provider:
        run = laptop.start(Agent("reader", model=provider.model(context_window=200_000), tools=[fetch])).wait(60)
    assert (run.output, [each.rule for each in provider.rejections]) == ("Done", ["context"])


@pytest.mark.parametrize(
    ("counts", "windows"),
    [([(900, 100), (940, 60)], 2), ([(900, 100), (940, 100)], 1), ([(100, 900), (140, 860)], 1)],
    ids=["window", "output limit", "rambling"],
)
def test_replies_that_are_cut_off_by_the_window_have_it_compacted(laptop, counts, windows):
    cut_off = [Reply(stop="truncated", usage=Usage(input_tokens=read, output_tokens=wrote)) for read, wrote in counts]
    replies = iter([Reply(calls=(call(fetch, n=1),)), *cut_off, Reply("Done")])
    run = laptop.start(Agent("reader", model=FunctionModel(lambda turn: next(replies)), tools=[fetch])).wait(60)
    assert (run.output, [each.kind for each in run.facts()].count("window.opened")) == ("Done", windows)
    assert run.usage.tokens == sum(map(sum, counts))


def test_a_prompt_that_can_never_fit_is_stuck_with_the_remedy(laptop):
    with StandIn("anthropic", worker([]), context_tokens=1000) as provider:
        run = laptop.start(Agent("wordy", model=provider.model(), instructions="word " * 2000)).wait(60)
    assert "shorten the instructions" in run.reason


@pytest.mark.parametrize("position", range(11))
def test_wherever_the_window_fills_among_ten_calls_and_an_approval_no_call_loses_its_result(laptop, bank, position):
    sized = tool(lambda n: "x" * (9000 if n == position else 10), name="sized", effect=Read())
    calls = [*(call(sized, n=n) for n in range(10)), call("pay", invoice="x" * (9000 if position == 10 else 1))]
    with StandIn("anthropic", worker([calls])) as provider:
        tools = [sized, bank.tool(approval=Approval("finance"))]
        run = laptop.start(Agent("wide", model=provider.model(context_window=3000), tools=tools)).wait(30)
        run.approvals()[0].approve(actor="ana")
        kinds = [each.kind for each in run.wait(30).facts()]
    assert (run.output, provider.rejections, len(bank.payments)) == ("Done", [], 1)
    assert (kinds.count("call.settled"), kinds[-3]) == (11, "window.opened")


@each_provider
def test_a_provider_accepts_the_conversation_after_a_cancel_in_mid_write(laptop, bank, kind):
    bank.after = [None, gate := Gate()]
    with StandIn(kind, worker([[call("pay", invoice=name) for name in "ABC"]])) as provider:
        run = laptop.start(Agent("payer", model=provider.model(), tools=[bank.tool()]))
        gate.wait()
        run.cancel()
        gate.open()
        run.wait(30).steer("Where were we?")
        assert (run.wait(30).output, provider.rejections) == ("Done", [])
    assert len(provider.requests[-1].results) == 3
