"""The accounts that agents act through, and connecting them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import flask

from onceward.app.views import RunSummary
from onceward.base.errors import ConflictError, LedgerError, NotAllowedError, NotFoundError, OncewardError
from onceward.http import classify, is_callers_fault
from onceward.web.console import forms
from onceward.web.console.render import page, see
from onceward.web.console.session import ConsoleSession, FormError

_TRAIL = 10
_RUNS_LISTED = 10


def connections(session: ConsoleSession) -> flask.Response:
    """Show the connections. For a personal connector, only the viewer's own grant is shown."""
    store, who = session.app.connections, _who(session)
    names = dict.fromkeys(each.connector for each in store.all(tenant=who["tenant"]))
    found = [store.get(name, **who) for name in names]
    trails = {
        each.connector: store.trail(each.connector, tenant=each.tenant, owner=each.actor, limit=_TRAIL)
        for each in found
    }
    waiting = {each.connector: _waiting(session, each.connector) for each in found if each.status != "connected"}
    woken = _summaries(session, flask.request.args.getlist("woken")[:_RUNS_LISTED])
    return page(session, "connections.html", connections=found, trails=trails, waiting=waiting, woken=woken)


def authorize(session: ConsoleSession) -> flask.Response:
    name, root = forms.text("connector"), session.app._services.settings.public_url
    redirect_uri = f"{root}/connections/callback" if root else flask.url_for(".callback", _external=True)
    with _explained():
        url = session.app.connections.begin(name, redirect_uri, **_who(session))
    # Not a redirect: a browser holds the redirect after a form to the policy's `form-action 'self'`.
    response = page(session, "leaving.html", connector=name, url=url)
    response.headers["Refresh"] = f"0; url={url}"
    return response


def callback(session: ConsoleSession) -> flask.Response:
    """Finish OAuth, on a GET. `state` stands in for the CSRF token: it was issued to this person, and works once."""
    if flask.request.method != "GET":  # HEAD must not use it up.
        return see(".connections")
    name = session.app.connections._begun(flask.request.args, **_who(session))
    try:
        waiting = _waiting(session, name) if name else []
        with _explained():
            session.app.connections.finish(flask.request.args, **_who(session))
    except Exception as error:
        status, message = classify(error)
        session.form_error = FormError(f"connect-{name}", message, {})
        response = connections(session)
        response.status_code = status
        return response
    return _see_woken(waiting)


def store_secret(session: ConsoleSession) -> flask.Response:
    name, secret, client_id = (forms.text(each).strip() for each in ("connector", "secret", "client_id"))
    waiting = _waiting(session, name)
    with _explained():
        session.app.connections.connect(name, secret, client_id=client_id or None, **_who(session))
    return _see_woken(waiting)


def disconnect(session: ConsoleSession) -> flask.Response:
    session.app.connections.disconnect(forms.text("connector"), **_who(session))
    return see(".connections")


def _waiting(session: ConsoleSession, connector: str) -> list[RunSummary]:
    """A few of the runs that connecting it will wake."""
    found = _summaries(session, session.app.connections._waiters(connector, 3 * _RUNS_LISTED, **_who(session)))
    return [run for run in found if "reconnect" in run.waiting_for][:_RUNS_LISTED]


def _summaries(session: ConsoleSession, run_ids: list[str]) -> list[RunSummary]:
    """The summaries of those runs that this person may read."""
    found = []
    for run_id in run_ids:
        with suppress(NotAllowedError, NotFoundError):
            found.append(session.run(run_id).snapshot().summary())
    return found


def _see_woken(runs: list[RunSummary]) -> flask.Response:
    return see(".run", run_id=runs[0].id) if len(runs) == 1 else see(".connections", woken=[run.id for run in runs])


def _who(session: ConsoleSession) -> dict[str, str]:
    return {"actor": session.principal.actor, "tenant": session.principal.tenant}


@contextmanager
def _explained() -> Iterator[None]:
    """Show a provider's error or a missing setting to the person connecting, instead of a generic 503."""
    try:
        yield
    except OncewardError as error:
        if isinstance(error, LedgerError) or is_callers_fault(error):
            raise
        raise ConflictError(str(error)) from None
