"""What an ask without a key means: the call that was made before, or a new one."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from onceward import Approval, Read, ToolError, tool
from onceward.app.keyless import KeylessCaller
from onceward.ledger import claims
from tests.gateway.assistant import ROLES, Assistant, decide, id_of, status, words

DAY = 86400
GATED = {"approval": Approval("finance")}


@pytest.fixture
def serve(laptop, bank):
    def serve(*more, **options):
        laptop.deploy(tools=[bank.tool(**options), *more], roles=ROLES)
        return Assistant(laptop)

    return serve


def test_a_write_that_waits_is_found_again_after_a_restart_and_gives_its_result_once_approved(laptop, serve, bank):
    first = serve(**GATED).call("pay", invoice="A")
    assistant = serve(**GATED)
    laptop.advance(DAY)
    again = assistant.call("pay", invoice="A", cents=100)
    assert (status(first), first.is_error, id_of(again), bank.payments) == ("waiting", True, id_of(first), [])
    decide(laptop.app)
    laptop.advance(DAY)
    for done in (assistant.call("pay", invoice="A"), assistant.call("get_result", call=id_of(first))):
        assert (id_of(done), done.is_error, done.structured_content) == (id_of(first), False, {"receipt": 1})
    assert (len(bank.payments), laptop.app.approvals()) == (1, [])


def test_a_retry_gets_the_first_result_and_is_told_that_nothing_was_sent(serve, bank):
    assistant = serve()
    first, retry = assistant.call("pay", invoice="A"), assistant.call("pay", invoice="A")
    assert (retry.structured_content, len(bank.payments)) == (first.structured_content, 1)
    assert ("No new call was made" in words(first), "No new call was made" in words(retry)) == (False, True)


@pytest.mark.parametrize("between", ["a day", "another write", "a request to repeat it"])
def test_the_same_write_goes_to_a_person_after(laptop, serve, bank, between):
    assistant = serve()
    first = assistant.call("pay", invoice="A")
    if between == "a day":
        laptop.advance(DAY)
    elif between == "another write":
        assistant.call("pay", invoice="B")
    else:
        assistant.call("repeat_call", call=id_of(first))
        assistant.call("repeat_call", call=id_of(first))
    again = assistant.call("pay", invoice="A")
    assert (status(again), id_of(first) in words(again), bank.payments.count(("A", 100))) == ("waiting", True, 1)
    assert decide(laptop.app).repeats == id_of(first)
    assert (status(assistant.call("pay", invoice="A")), bank.payments.count(("A", 100))) == ("done", 2)


def test_writes_that_waited_together_each_give_their_result(laptop, serve, bank):
    assistant = serve(**GATED)
    asked = [assistant.call("pay", invoice=each) for each in "AB"]
    for request in laptop.app.approvals():
        request.approve(actor="ana")
        laptop.app.run(request.run_id).wait(30)
    results = [assistant.call("pay", invoice=each) for each in "AB"]
    assert [(id_of(each), status(each)) for each in results] == [(id_of(each), "done") for each in asked]


def test_a_result_that_was_never_fetched_does_not_answer_an_ask_that_follows_a_later_write(laptop, serve, bank):
    assistant = serve(**GATED)
    for invoice in "AB":
        assistant.call("pay", invoice=invoice)
        decide(laptop.app)
    assert (status(assistant.call("pay", invoice="A")), len(bank.payments)) == ("waiting", 2)


def test_a_failure_is_told_once_and_the_call_can_then_be_tried_again(laptop, serve, bank):
    assistant, bank.before = serve(**GATED), [ToolError("The account is frozen.")]
    assistant.call("pay", invoice="A")
    decide(laptop.app)
    failed = assistant.call("pay", invoice="A")
    assert (status(failed), failed.is_error, words(failed)) == ("failed", True, "The account is frozen.")
    assert status(assistant.call("pay", invoice="A")) == "waiting"
    assert (decide(laptop.app).repeats, len(bank.payments)) == (None, 1)


def test_a_denial_stands_for_a_while_and_is_no_way_round_the_question_of_a_repeat(laptop, serve, bank):
    assistant = serve()
    first = assistant.call("pay", invoice="A")
    laptop.advance(DAY)
    assistant.call("pay", invoice="A")
    decide(laptop.app, "deny")
    assert [status(assistant.call("pay", invoice="A")) for _ in range(2)] == ["denied"] * 2
    laptop.advance(DAY)
    assert status(assistant.call("pay", invoice="A")) == "waiting"
    assert ([each.repeats for each in laptop.app.approvals()], len(bank.payments)) == ([id_of(first)], 1)


def test_a_write_of_unknown_outcome_is_not_sent_again_whatever_is_asked(laptop, serve, bank):
    assistant, bank.after, bank.honours_keys = serve(), [ConnectionError("Cut off")], False
    first = assistant.call("pay", invoice="A")
    assistant.call("pay", invoice="B")
    laptop.advance(DAY)
    for again in (assistant.call("pay", invoice="A"), assistant.call("repeat_call", call=id_of(first))):
        assert (id_of(again), status(again), again.is_error) == (id_of(first), "unknown", True)
    laptop.app.run_of(id_of(first)).resolve(id_of(first), "done", result="Seen at the bank", actor="ana")
    assert "Seen at the bank" in words(assistant.call("pay", invoice="A"))
    assert bank.payments == [("A", 100), ("B", 100)]


def test_an_identity_holds_for_good_and_across_callers(laptop, serve, bank):
    serve(identity=lambda ctx, args: args.invoice).call("pay", invoice="A")
    laptop.advance(DAY)
    for actor in ("bo", "cy"):
        assert "Already done" in words(Assistant(laptop, actor).call("pay", invoice="A"))
    assert "Conflict" in words(Assistant(laptop).call("pay", invoice="A", cents=5))
    assert len(bank.payments) == 1


def test_a_repeatable_write_is_sent_each_time(serve, bank):
    assistant = serve(repeatable=True)
    assert [assistant.call("pay", invoice="A").structured_content for _ in "12"] == [{"receipt": 1}, {"receipt": 2}]


def test_erasing_a_call_does_not_let_it_be_repeated_unasked(laptop, serve, bank):
    assistant = serve()
    first = assistant.call("pay", invoice="A")
    laptop.app.erase(laptop.app.run_of(id_of(first)).id, actor="ana")
    assert "erased" in words(assistant.call("get_result", call=id_of(first)))
    assert (status(assistant.call("pay", invoice="A")), len(bank.payments)) == ("waiting", 1)


def test_a_read_is_made_anew_and_an_approved_one_is_not_given_once_it_is_stale(laptop, serve, bank):
    def count() -> int:
        return len(bank.payments)

    assistant = serve(tool(effect=Read())(count), tool(name="audit", effect=Read(), **GATED)(count))
    assert words(assistant.call("count")) == "0"
    assert id_of(assistant.call("audit")) == id_of(assistant.call("audit"))
    decide(laptop.app)
    assistant.call("pay", invoice="A")
    assert (words(assistant.call("count")), status(assistant.call("audit"))) == ("1", "waiting")
    decide(laptop.app)
    assert (assistant.call("audit").content[0].text, status(assistant.call("audit"))) == ("1", "waiting")


def test_callers_neither_share_calls_nor_read_each_others(laptop, serve, bank):
    first = serve().call("pay", invoice="A")
    for other in (Assistant(laptop, "cy"), Assistant(laptop, tenant="acme")):
        assert "no call" in words(other.call("get_result", call=id_of(first)))
        assert id_of(other.call("pay", invoice="A")) != id_of(first)
    assert len(bank.payments) == 3


def test_many_who_ask_at_once_make_one_request_each_time(embedded, bank):
    app, barrier = embedded.deploy(tools=[bank.tool(**GATED)], roles=ROLES), Barrier(6)

    def ask(number):
        barrier.wait()
        return KeylessCaller(app, "default", "bo").ask(
            "pay", {"invoice": "A"} | ({"cents": 100} if number % 2 else {})
        )[0]

    for times in (1, 2):
        with ThreadPoolExecutor(6) as pool:
            (run,) = set(pool.map(ask, range(6)))
        run.wait(30)
        decide(app)
        assert (status(Assistant(embedded).call("pay", invoice="A")), len(bank.payments)) == ("done", times)
        embedded.advance(DAY)


def test_the_claims_that_a_write_reads_do_not_grow_with_the_times_that_it_was_made(laptop, serve, monkeypatch):
    assistant, looks, costs = serve(), [], []
    conflicting = claims.conflicting
    monkeypatch.setattr(claims, "conflicting", lambda *given: looks.append(1) or conflicting(*given))
    assistant.call("pay", invoice="A")
    for _ in range(4):
        laptop.advance(DAY)
        looks.clear()
        assistant.call("pay", invoice="A")
        costs.append(len(looks))
        decide(laptop.app)
        assistant.call("pay", invoice="A")
    assert costs == [1] * 4


def test_calls_with_keys_in_one_scope_follow_the_rule_for_look_alikes(laptop, serve, bank):
    serve()

    def pay(invoice, key):
        calls = laptop.app._calls
        run = calls.submit("pay", {"invoice": invoice}, key=key, tenant="default", actor="bo", scope="chat")
        return calls.result(run.wait(30))

    assert [(each.status, each.repeated) for each in (pay("A", "1"), pay("A", "2"))] == [
        ("done", False),
        ("done", True),
    ]
    assert [pay("B", "3").status, pay("A", "4").status] == ["done", "waiting"]
    laptop.advance(DAY)
    assert (pay("B", "5").status, len(bank.payments)) == ("waiting", 2)


def test_a_restore_puts_in_doubt_the_calls_that_were_open_and_not_the_callers_later_ones(laptop, serve, bank):
    assistant = serve(approval=Approval("finance", when=lambda ctx, args: args.invoice == "A"))
    assistant.call("pay", invoice="A")
    laptop.app.pause(restored=True, actor="ana")
    laptop.app.resume(actor="ana")
    laptop.app.resume(restored=True, actor="ana")
    assert status(assistant.call("pay", invoice="B")) == "done"
    decide(laptop.app)
    assert (status(assistant.call("pay", invoice="A")), bank.payments) == ("unknown", [("B", 100)])


def test_a_write_that_was_undone_is_not_given_as_done(laptop, serve):
    assistant = serve(undo=tool(lambda invoice: None, name="void"), **GATED)
    asked = assistant.call("pay", invoice="A")
    run = laptop.app.run(decide(laptop.app).run_id)
    run.undo(actor="ana")
    run.wait(30)
    result = assistant.call("get_result", call=id_of(asked))
    assert (result.is_error, result.structured_content, "has been undone" in words(result)) == (True, None, True)
