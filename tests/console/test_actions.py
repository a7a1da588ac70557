from onceward import Agent, Approval, Flow, Pending, Read, ask_person, tool, workflow
from onceward.models import FunctionModel, call, reply
from tests.console.person import Person
from tests.support.bank import Script

RESOLVE = "Record the outcome"


def from_the_inbox(laptop, run):
    return Person.signed_in(laptop.app).open("/").follow(f"Open {run.id}")


def page_of(laptop, run):
    return Person.signed_in(laptop.app).open(f"/runs/{run.id}")


def half_paid(laptop, bank):
    pay = bank.tool(approval=Approval("finance", when=lambda ctx, args: args.cents > 100))
    model = Script([call(pay, invoice="small"), call(pay, invoice="large", cents=900)])
    return laptop.start(Agent("payer", model=model, tools=[pay])).wait()


def test_a_start_sent_twice_is_one_run_in_the_persons_name(laptop):
    app = laptop.deploy(Agent("echo", model=FunctionModel(lambda turn: reply(output=turn.input))))
    form = Person.signed_in(app).open("/runs").follow("Start a run")
    refused = form.press("Start the run", input="{", format="json")
    assert "The input is not JSON" in refused.alert("Start the run")
    pages = [refused.press("Start the run", input='{"n": 1}') for _ in range(2)]
    (run,) = app.runs()
    assert {page.path for page in pages} == {f"/runs/{run.id}"}
    assert (run.wait().output, run.describe()["actor"]) == ({"n": 1}, "ana")


def test_a_cancel_shows_what_was_already_dispatched(laptop, bank):
    run = half_paid(laptop, bank)
    text = page_of(laptop, run).press("Cancel the run", reason="Wrong month").text
    assert ("Cancelled by ana" in text, "Pay: small" in text.partition("What was sent")[2]) == (True, True)
    assert (run.wait().status, bank.payments) == ("cancelled", [("small", 100)])


def test_a_message_sent_twice_is_one_and_shows_what_it_came_too_late_for(laptop, bank):
    run = half_paid(laptop, bank)
    page = page_of(laptop, run)
    assert "not empty" in page.press("Send the message", text=" ").alert("Send the message")
    first, again = (page.press("Send the message", text="Stop there") for _ in range(2))
    assert ("Message from ana" in first.text, "What was sent newest first Pay: small" in first.text) == (True, True)
    assert (again.status, "not sent a second time" in again.alert("Send the message")) == (409, True)
    assert [each.text for each in run.wait().facts() if "Stop there" in each.text] == ["Message from ana: Stop there"]


def test_an_answer_about_one_attempt_does_not_settle_the_next(laptop, bank):
    bank.before = [OSError("reset"), OSError("reset")]
    run = laptop.start(Agent("payer", model=Script(call("pay", invoice="A-1")), tools=[bank.tool()])).wait()
    page = from_the_inbox(laptop, run)
    page.press(RESOLVE, outcome="not_done")
    run.wait()
    stale = page.press(RESOLVE, outcome="not_done")
    assert (stale.status, "has now been sent 2 times" in stale.text) == (409, True)
    stale.press(RESOLVE, outcome="done", result="Receipt 7")
    assert (run.wait().status, len(bank.keys)) == ("completed", 2)


def test_a_childs_question_is_answered_on_its_parents_page(laptop):
    model = Script(call(ask_person, question="Which month?"))
    child = Agent("clerk", model=model, tools=[ask_person])
    run = laptop.start(Agent("boss", model=Script(call(child, input="Close")), tools=[child])).wait()
    page = page_of(laptop, run)
    assert page.links(run.children()[0].id)
    page.press("Send the answer", answer="March")
    assert (run.wait().status, model.results[0].value) == ("completed", "March")


def test_a_pending_result_is_handed_in(laptop):
    @tool(effect=Read())
    def export() -> Pending:
        return Pending("The export is running")

    model = Script(call(export))
    run = laptop.start(Agent("exporter", model=model, tools=[export])).wait()
    page_of(laptop, run).press("Hand it in", result='{"rows": 3}', format="json")
    assert (run.wait().status, model.results[0].value) == ("completed", {"rows": 3})


def test_a_stuck_run_is_retried(laptop):
    replies = []
    run = laptop.start(Agent("flaky", model=FunctionModel(lambda turn: replies.pop()))).wait()
    replies.append(reply("Mended"))
    from_the_inbox(laptop, run).press("Retry")
    assert run.wait().output == "Mended"


def test_a_budget_is_raised_to_a_new_total(laptop, bank):
    model = Script(call("pay", invoice="A-1"), call("pay", invoice="A-2"))
    run = laptop.start(Agent("payer", model=model, tools=[bank.tool()], max_turns=2)).wait()
    refused = from_the_inbox(laptop, run).press("Raise the budget", turns=1)
    assert "Give the new total" in refused.alert("Raise the budget")
    refused.press("Raise the budget", turns=5)
    assert run.wait().status == "completed"


def test_a_fork_sent_twice_from_one_page_is_one_run(laptop):
    run = laptop.start(Agent("echo", model=FunctionModel(lambda turn: reply("Hello")))).wait()
    page = page_of(laptop, run)
    first, again, other = (page.press("Fork", message=message).path for message in ("April", "April", "May"))
    afresh = page_of(laptop, run).press("Fork", message="April").path
    assert first == again
    assert len({first, other, afresh}) == len(laptop.app.runs()) - 1 == 3


def test_a_run_is_forked_from_an_entry_of_its_timeline(laptop):
    run = laptop.start(Agent("echo", model=FunctionModel(lambda turn: reply(turn.messages[-1].text)))).wait()
    page = page_of(laptop, run).follow("Fork from here").press("Fork", message="April")
    assert "Forked by ana after hop 0" in page.text
    assert laptop.app.run(page.path.removeprefix("/runs/")).wait().output == "April"


def test_a_resend_that_was_offered_before_a_cancel_is_refused_after_it(laptop, bank):
    bank.before = [OSError("reset")]
    run = laptop.start(Agent("payer", model=Script(call("pay", invoice="A-1")), tools=[bank.tool()])).wait()
    page = page_of(laptop, run)
    run.cancel()
    refused = page.press(RESOLVE, outcome="not_done")
    assert (refused.status, "can no longer be sent again" in refused.text) == (409, True)
    assert len(run.unresolved) == 1


def test_each_person_is_offered_only_the_outcomes_that_they_may_record(laptop, bank, payer):
    bank.before = [OSError("reset")]
    run = laptop.start(payer, actor="ana").wait()
    run.approvals()[0].approve(actor="bo")
    run.wait()
    pages = [Person.signed_in(laptop.app, actor=each).open(f"/runs/{run.id}") for each in ("bo", "ana", "dee")]
    offered = [page.tree.xpath("//input[@name='outcome']/@value") for page in pages]
    assert offered == [["done", "not_done", "failed"], ["done", "failed"], []]


def test_a_signal_sent_twice_does_not_answer_the_next_wait(laptop):
    @workflow()
    async def listen(flow: Flow, task: str) -> list:
        return [await flow.receive("reply"), await flow.receive("reply")]

    run = laptop.start(listen).wait()
    page = page_of(laptop, run)
    assert [page.press("Send the signal", value="Yes").status for _ in range(2)] == [200, 409]
    page_of(laptop, run.wait()).press("Send the signal", value="No")
    assert run.wait().output == ["Yes", "No"]
    assert page_of(laptop, run).buttons == {"Sign out", "Fork"}
