"""Checks the bank's books against what people were told, and against the ledger."""

from collections import Counter, defaultdict
from itertools import accumulate

from onceward.ledger.rows import split_call_id
from onceward.state.decide import ENDED
from scripts.chaos.agents import TOOLS, threshold

VIOLATIONS = ("repeated", "unapproved", "lost", "hanging", "misreported", "diverged", "ledger faults")


class Audit:
    def __init__(self, fleet, people):
        self.found = {name: [] for name in VIOLATIONS}
        verification = fleet.desk.verify()
        self.found["ledger faults"] += [f"{fault.run_id}: {fault.text}" for fault in verification.faults]
        self.found["misreported"] += [warning.text for warning in verification.warnings]
        self.found["hanging"] += [f"{job.run.describe()!s:.600}" for job in people.open.values()]
        self.found["hanging"] += map(str, people.callers.open)
        self.found["repeated"] += map(str, [*sent_twice(fleet), *_out_of_turn(fleet.bank.bookings)])
        by_run = defaultdict(list)
        for booking in fleet.bank.bookings:
            by_run[split_call_id(booking.call)[0]].append(booking)
        for run_id in {*by_run, *people.answers}:
            self._check_approvals(people.answers[run_id], by_run[run_id])
        for job in people.jobs.values():
            bookings = by_run.pop(job.run.id, [])
            self._check_answers(job.run, people.answers[job.run.id])
            self._check_inputs(job, bookings)
            self._check_signals(job)
            self.found["diverged"] += job.divergences
            if job.run.id not in people.open:
                self._check_effects(job, bookings)
                self._check_undos(job, bookings)
        for told in filter(None, people.callers.told.values()):
            run = told[0].result.run
            self._check_answers(run, people.answers[run.id])
            self._check_call(told, by_run.pop(run.id, []), undone=told[0].result.id in people.callers.undone)
        self.found["misreported"] += [f"Nobody was told of {each}" for left in by_run.values() for each in left]

    def _check_effects(self, job, bookings):
        if job.run.status == "completed":
            believed = {invoice for invoice, status in _told(job).items() if status == "done"}
        else:
            believed = {x.args["invoice"] for x in job.run.writes() if x.tool in TOOLS and x.outcome != "undone"}
        paid, wrong = _standing(bookings), self.found["misreported"]
        wrong += [f"The run does not know of {paid[each]}" for each in paid.keys() - believed]
        wrong += [f"{job.run.id} never paid {each}" for each in believed - paid.keys()]

    def _check_undos(self, job, bookings):
        """A workflow undoes its first payment, and all the others if it is cancelled. An agent undoes none."""
        if job.is_workflow and job.run.status == "cancelled":
            self.found["lost"] += [f"A cancel did not undo {each}" for each in _standing(bookings).values()]
            return
        due = job.invoices[:1] if job.is_workflow else []
        undone = [each.invoice for each in bookings if each.cents < 0]
        if undone != due:
            self.found["repeated" if len(undone) > len(due) else "lost"].append(
                f"{job.run.id} undid {undone}, not {due}"
            )

    def _check_call(self, told, bookings, *, undone):
        """Each key names one call, whose result never changes and is what the bank has booked by then."""
        wrong, final = self.found["misreported"], [each for each in told if each.is_final]
        outcomes = {(each.result.status, str(each.result.value)) for each in final}
        if len({each.result.id for each in told}) > 1 or len(outcomes) > 1 or final != told[len(told) - len(final) :]:
            wrong.append(f"One key was told {[each.result for each in told]}")
        if not final:
            return
        payments, result = [each for each in bookings if each.cents > 0], final[0].result
        if bool(payments) != (result.status == "done") or any(each.at > final[0].at for each in payments[:1]):
            wrong.append(f"The caller was told {result}, and the bank has {payments}")
        if (reversals := len(bookings) - len(payments)) != undone:
            self.found["lost" if undone > reversals else "repeated"].append(f"{result.id} was undone {reversals} times")

    def _check_signals(self, job):
        if job.is_workflow and job.run.status == "completed" and (heard := job.run.output["heard"]) != job.signalled:
            kind = "repeated" if len(heard) > len(job.signalled) else "lost"
            self.found[kind].append(f"{job.run.id} was sent the signals {job.signalled}, and received {heard}")

    def _check_approvals(self, answers, bookings):
        for booking in bookings:
            earlier = [each for each in answers if each.call == booking.call and each.at < booking.at]
            approved = any(each.approved and each.cents == booking.cents for each in earlier)
            if booking.cents > threshold(booking.version) and not approved:
                self.found["unapproved"].append(str(booking))
        winners = Counter((each.call, each.request) for each in answers if each.acknowledged)
        self.found["unapproved"] += [f"{each} had two winning answers" for each, count in winners.items() if count > 1]

    def _check_answers(self, run, answers):
        answered = {(x.data["request"], x.data["actor"]) for x in run.facts() if x.kind == "approval.answered"}
        self.found["lost"] += [str(x) for x in answers if x.acknowledged and (x.request, x.actor) not in answered]

    def _check_inputs(self, job, bookings):
        lost, run, facts = self.found["lost"], job.run, job.run.facts()
        heard = [fact.data["text"]["value"] for fact in facts if fact.kind == "message.received"]
        lost += [f"{run.id} did not get the steer {text} once" for text in job.steers if heard.count(text) != 1]
        if job.sent_before_cancel is not None:
            if run.status != "cancelled" and not (job.in_dashboard and run.status == "completed"):
                lost.append(f"{run.id} was cancelled, and is {run.status}")
            after = [x for x in bookings if x.cents > 0 and x.call not in job.sent_before_cancel]
            lost += [f"Sent after a cancel: {booking}" for booking in after[job.in_dashboard :]]
        elif run.status == "completed":
            told = _told(job)
            lost += [f"{run.id} passed over {invoice}" for invoice in job.invoices if invoice not in told]
        elif run.status in ENDED and not job.cancelling:
            lost.append(f"{run.id} ended as {run.status}: {run.reason}")


def sent_twice(fleet):
    """The bookings of each call that was booked twice. Unlike a missed undo, only a fault can cause that."""
    by_call = defaultdict(list)
    for booking in list(fleet.bank.bookings):
        by_call[booking.call].append(booking)
    return [booked for booked in by_call.values() if len(booked) > 1]


def _out_of_turn(bookings):
    """The bookings of each invoice whose payments and reversals do not alternate."""
    return [
        booked
        for booked in _by_invoice(bookings).values()
        if any(list(accumulate(each.cents for each in booked))[1::2]) or any(each.cents < 0 for each in booked[::2])
    ]


def _told(job):
    return job.run.output["told"] if job.is_workflow else job.run.output


def _standing(bookings):
    return {invoice: booked for invoice, booked in _by_invoice(bookings).items() if sum(x.cents for x in booked)}


def _by_invoice(bookings):
    by_invoice = defaultdict(list)
    for booking in bookings:
        by_invoice[booking.invoice].append(booking)
    return by_invoice
