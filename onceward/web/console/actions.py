"""What a person does to a run."""

from typing import Any

import flask

from onceward.app.run import Run
from onceward.base.errors import ConflictError, InvalidInputError
from onceward.base.serialization import fingerprint
from onceward.web.console import forms
from onceward.web.console.listings import inbox
from onceward.web.console.render import see
from onceward.web.console.runs import run
from onceward.web.console.session import ConsoleSession
from onceward.web.uploads import digests_of, uploaded_files


def steer(session: ConsoleSession, run_id: str) -> flask.Response:
    text, actor = forms.text("text"), session.principal.actor
    files = uploaded_files(session.app, session.principal.tenant, ())
    # The form says how many messages it was drawn after, so sending it twice is one message.
    key = f"console-{fingerprint(actor, forms.text('messages'), text, *digests_of(files))}"
    if session.run(run_id).steer(text, actor=actor, key=key, files=files).repeated:
        raise ConflictError(
            "You had already sent this message, perhaps from another tab, so it was not sent a second time. "
            "To repeat it all the same, send it again."
        )
    return see(".run", run_id=run_id, _anchor="end")


def signal(session: ConsoleSession, run_id: str) -> flask.Response:
    """Send the signal for one open wait. One that nothing waits for would be kept, and answer the next wait unseen."""
    found, call = session.run(run_id), forms.text("call")
    wait = next((x for x in found.open_calls() if x.id == call and x.waiting_for == "signal"), None)
    value, actor = forms.value("value", "The value"), session.principal.actor
    if not (wait and found.send(wait.reason or "", value, actor=actor, key=f"console-{call}")):
        raise ConflictError("The run no longer waits for that signal, so it was not sent.")
    return see(".run", run_id=run_id)


def cancel(session: ConsoleSession, run_id: str) -> flask.Response:
    session.run(run_id).cancel(actor=session.principal.actor, reason=forms.optional("reason"))
    return see(".run", run_id=run_id)


def retry(session: ConsoleSession, run_id: str) -> flask.Response:
    session.run(run_id).retry(actor=session.principal.actor)
    return see(".run", run_id=run_id)


def fork(session: ConsoleSession, run_id: str) -> flask.Response:
    hop, message, model = _count("hop"), forms.optional("message"), forms.optional("model")
    actor = session.principal.actor
    key = f"console-{fingerprint(actor, forms.text('nonce'), hop, message, model)}"
    forked = session.run(run_id).fork(hop=hop, message=message, model=model, actor=actor, key=key)
    return see(".run", run_id=forked.id)


def raise_budget(session: ConsoleSession, run_id: str) -> flask.Response:
    dollars = forms.optional("dollars")
    session.run(run_id).raise_budget(
        turns=_count("turns"),
        tokens=_count("tokens"),
        dollars=forms.number(dollars, "Dollars") if dollars else None,
        actor=session.principal.actor,
    )
    return see(".run", run_id=run_id)


def resolve(session: ConsoleSession, run_id: str) -> flask.Response:
    outcome: Any = forms.text("outcome")
    found, call = _for_a_call(session, run_id), forms.text("call")
    if outcome == "not_done" and any(each.id == call and not each.can_resend for each in found.unresolved):
        raise ConflictError(
            "It can no longer be sent again, since the run has been stopped or steered. Nothing was recorded."
        )
    found.resolve(
        call,
        outcome,
        attempt=forms.whole(forms.text("attempt"), "The attempt"),
        result=forms.value("result", "The result"),
        note=forms.optional("note"),
        actor=session.principal.actor,
    )
    return _see_after_a_call(session, run_id)


def worker_gone(session: ConsoleSession, run_id: str) -> flask.Response:
    found = _for_a_call(session, run_id)
    found.declare_worker_gone(forms.text("call"), actor=session.principal.actor, note=forms.optional("note"))
    return _see_after_a_call(session, run_id)


def complete(session: ConsoleSession, run_id: str) -> flask.Response:
    result, error = forms.value("result", "The result"), forms.optional("error")
    _for_a_call(session, run_id).complete(forms.text("call"), result, error=error, actor=session.principal.actor)
    return _see_after_a_call(session, run_id)


def answer(session: ConsoleSession, run_id: str) -> flask.Response:
    found = session.run(run_id)
    if (text := forms.optional("answer")) is None:
        raise InvalidInputError("Write an answer first.")
    found.complete(forms.text("call"), text, actor=session.principal.actor)
    return see(".run", run_id=run_id)


def page_of_call(session: ConsoleSession, run_id: str) -> flask.Response:
    """The page with a call's form: the run's, or the inbox if it is somebody else's private run."""
    return run(session, run_id) if session.may_read(run_id) else inbox(session)


def _for_a_call(session: ConsoleSession, run_id: str) -> Run:
    """Get the run even if it is private: the methods for one call do their own authorization."""
    return session.app.run(run_id, tenant=session.principal.tenant)


def _see_after_a_call(session: ConsoleSession, run_id: str) -> flask.Response:
    return see(".run", run_id=run_id) if session.may_read(run_id) else see(".inbox")


def _count(name: str) -> int | None:
    if (given := forms.optional(name)) is None:
        return None
    if (number := forms.whole(given, name.capitalize())) >= 2**53:
        raise InvalidInputError(f"{name.capitalize()} is too large.")
    return number
