import asyncio
import threading

from onceward import Agent, Keyed, Read, ToolError, tool
from onceward.models import FunctionModel, ToolCall, call, reply
from tests.support.bank import Gate, Script
from tests.support.loopback import eventually


@tool(effect=Read())
def double(n: int) -> int:
    return 2 * n


def results_of(site, tools, *turns):
    script = Script(*turns)
    assert site.start(Agent("calls", model=script, tools=tools)).wait(60).status == "completed"
    return script.results


def test_results_come_in_the_order_of_the_calls(site, bank):
    results = results_of(
        site, [double, bank.tool()], [call("pay", invoice="A"), call(double, n=2), call(double, n="3")]
    )
    assert [each.value for each in results] == [{"receipt": 1}, 4, 6]


def test_the_reads_of_a_turn_run_together_in_one_hop(laptop):
    meeting = threading.Barrier(3, timeout=20)

    @tool(effect=Read())
    def meet(n: int):
        return meeting.wait()

    assert sorted(each.value for each in results_of(laptop, [meet], [call(meet, n=n) for n in range(3)])) == [0, 1, 2]
    assert laptop.app.runs()[0].describe()["hops"] == 3


def test_an_async_tool_is_awaited(laptop):
    @tool
    async def slow(ctx, n: int):
        await asyncio.sleep(0)
        return [ctx.tenant, n]

    assert results_of(laptop, [slow], call(slow, n=1))[0].value == ["default", 1]


def test_the_model_is_told_of_an_unknown_tool_and_of_bad_arguments(laptop, bank):
    calls = [
        call("dubble", n=1),
        call("pay", cents="many", extra=1),
        ToolCall("pay", '{"invoice": "A'),
        call("pay", x=id),
    ]
    unknown, bad, cut, odd = results_of(laptop, [double, bank.tool()], calls)
    assert "Did you mean 'double'" in unknown.error
    assert all(part in bad.error for part in ["invoice: Field required", "cents: Input should be", "extra: Extra"])
    assert "valid dictionary" in cut.error
    assert "not JSON" in odd.error
    assert bank.keys == []


def test_call_ids_that_a_model_repeats_are_renumbered(laptop):
    same = [ToolCall("double", {"n": n}, id="x") for n in range(3)]
    results = results_of(laptop, [double], same[:2], [same[2], ToolCall("double", {"n": 3}, id="call_2")])
    assert len({each.id for each in results}) == 4
    assert [each.value for each in results] == [0, 2, 4, 6]


def test_a_read_whose_result_is_not_json_fails_with_the_place(laptop):
    odd = tool(lambda: {"rows": [b"raw"]}, name="odd", effect=Read())
    assert "rows.0 is a value of type bytes" in results_of(laptop, [odd], call(odd))[0].error


def test_a_write_whose_result_is_not_json_still_counts_as_done(laptop):
    sent = []
    odd = tool(lambda: sent.append(1) or object(), name="odd", effect=Keyed())
    first, again = results_of(laptop, [odd], call(odd), call(odd))
    assert (first.status, again.repeated, sent) == ("done", True, [1])
    assert "not JSON" in first.value


def test_a_bug_in_a_read_goes_to_the_model_without_its_credentials(laptop):
    @tool(effect=Read())
    def fetch():
        raise ValueError("refused: https://app:hunter2hunter2@db/x?access_token=abc123")

    error = results_of(laptop, [fetch], call(fetch))[0].error
    assert error.startswith("ValueError: refused: https://app:[redacted]@db/x?access_token=[redacted] (at tests/")


def test_a_transient_failure_is_retried_after_a_durable_sleep(site):
    attempts = []

    @tool(effect=Read())
    def flaky(ctx):
        attempts.append(ctx.attempt)
        if ctx.attempt == 1:
            raise ConnectionResetError
        return "through"

    assert results_of(site, [flaky], call(flaky))[0].value == "through"
    assert attempts == [1, 2]


def test_retries_stop_at_the_limit_that_the_tool_sets(laptop, bank):
    bank.before = [ToolError("Busy.", retry_after=0)] * 9
    (result,) = results_of(laptop, [bank.tool(retries=2)], call("pay", invoice="A"))
    assert (result.status, result.error) == ("failed", "Busy. (tried 3 times)")
    assert len(bank.keys) == 3


def test_a_long_back_off_outlives_its_process(embedded, bank):
    bank.before = [ToolError("Closed.", retry_after="2h")]
    agent = Agent("payer", model=Script(call("pay", invoice="A")), tools=[bank.tool()])
    run = embedded.start(agent)
    eventually(lambda: run.waiting_for == ["timer"])
    run = embedded.deploy(agent).run(run.id)
    embedded.advance(7000)
    assert run.waiting_for == ["timer"]
    embedded.advance(300)
    assert run.wait(30).status == "completed"
    assert bank.payments == [("A", 100)]


def test_a_read_that_hangs_times_out_and_holds_up_no_other(laptop):
    gate = Gate()
    hang = tool(lambda: gate(), name="hang", effect=Read(), timeout="50ms", retries=0)
    hung, fine = results_of(laptop, [hang, double], [call(hang), call(double, n=1)])
    gate.open()
    assert "no answer within" in hung.error
    assert fine.value == 2


def test_a_plan_gets_its_state_back_and_cannot_spoil_the_record(laptop):
    def plan(turn):
        if turn.number == 3:
            return reply(output=turn.state)
        seen = turn.state or []
        seen.append([each.value for each in turn.results])
        return reply(call(double, n=turn.number), state=seen)

    assert laptop.start(Agent("plan", model=FunctionModel(plan), tools=[double])).wait(30).output == [[], [0], [2]]


def test_a_tool_error_without_text_is_still_an_error(laptop, bank):
    bank.before = [ToolError("")]
    assert "gave no reason" in results_of(laptop, [bank.tool()], call("pay", invoice="A"))[0].text
