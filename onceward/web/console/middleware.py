"""The checks that every page and form passes, and signing in."""

import json
import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import flask
from werkzeug.exceptions import Forbidden, HTTPException, RequestEntityTooLarge, UnsupportedMediaType

from onceward.app.admin import AdminApplication
from onceward.app.tokens import Token
from onceward.base.errors import InvalidInputError
from onceward.base.serialization import parse
from onceward.http import MAX_BODY, classify, read_body
from onceward.web.access import Access
from onceward.web.console import forms
from onceward.web.console.render import page, redirect, security_policy, see
from onceward.web.console.session import ConsoleSession, FormError
from onceward.web.uploads import MULTIPART, read_multipart

PageHandler = Callable[..., flask.Response]
FormAgain = Callable[[dict[str, str], int, str], flask.Response]

_BAD_TOKEN = "That token is not valid. It may have expired or been revoked."

_ANONYMOUS_BODY = 16 * 1024
_LAPSED_BODY = 2**20
_HEADERS = {
    "Content-Security-Policy": security_policy(),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

SESSION_LIFETIME = 12 * 3600
TOKEN_COMMAND = "onceward.token_command"
"""In the Flask configuration: what the person at this machine runs to get a token."""

# A place under the console's root. Its path has no dot, colon or leading slash with which to leave.
_OWN_PAGE = re.compile(r"((runs|approvals|effects|usage|connections)(/\w+)*)?(\?[\w=&%+.~:@/,*!()-]*)?", re.ASCII)


class Router:
    """Adds routes that authenticate, check scopes and CSRF, and set the security headers."""

    def __init__(self, blueprint: flask.Blueprint, app: AdminApplication, access: Access) -> None:
        self._blueprint = blueprint
        self._app = app
        self._access = access

    def public(self, method: str, rule: str, view: PageHandler) -> None:
        self._add(method, rule, view.__name__, view, None)

    def page(self, rule: str, view: PageHandler, scope: str = "read") -> None:
        self._add("GET", rule, view.__name__, view, scope)

    def form(self, rule: str, view: PageHandler, scope: str, *, back: PageHandler, uploads: bool = False) -> None:
        """Add a POST route. `back` renders the page that holds the form, to show it again if the form is refused."""

        def attempt(session: ConsoleSession, **ids: Any) -> flask.Response:
            try:
                return view(session, **ids)
            except Exception as error:
                status, message = classify(error)
            return _again(session, back, ids, flask.request.form.to_dict(), status, message)

        def too_large(session: ConsoleSession, error: RequestEntityTooLarge, **ids: Any) -> flask.Response:
            """Show the form again, empty: none of it was read. An upload form's id is its view's name."""
            _require(session, scope)
            return _again(session, back, ids, {"form": view.__name__}, 413, f"Nothing was sent. {error.description}")

        self._add("POST", rule, view.__name__, attempt, scope, too_large if uploads else None, back)

    def _add(
        self,
        method: str,
        rule: str,
        name: str,
        view: PageHandler,
        scope: str | None,
        too_large: PageHandler | None = None,
        back: PageHandler | None = None,
    ) -> None:
        """Add a route. Only one with `too_large` takes files."""

        def answer(session: ConsoleSession, **ids: Any) -> flask.Response:
            try:
                again = partial(_again, session, back, ids) if back else None
                refusal = _check_request(session, scope, too_large is not None, again)
            except RequestEntityTooLarge as error:
                if too_large is None:
                    raise
                return too_large(session, error, **ids)
            return refusal or view(session, **ids)

        def serve(**ids: Any) -> flask.Response:
            session = ConsoleSession(self._app, self._access)
            try:
                response = answer(session, **ids)
            except Exception as error:  # Not by an error handler: the host's own for 404 would come before it.
                if isinstance(error, HTTPException) and error.response is not None:
                    raise  # The host's `authenticate` sends the person to its own sign-in.
                status, message = classify(error)
                session.form_error = None
                response = page(session, "error.html", status, heading=HTTPStatus(status).phrase, message=message)
            for header, value in _HEADERS.items():
                response.headers.setdefault(header, value)  # A download brings its own policy.
            session.write_cookies(response)
            return response

        self._blueprint.add_url_rule(rule, name, serve, methods=[method], provide_automatic_options=False)


def _again(
    session: ConsoleSession, back: PageHandler, ids: dict[str, Any], typed: dict[str, str], status: int, message: str
) -> flask.Response:
    """The page that holds the form, with what was typed into it."""
    session.form_error = FormError(typed.get("form", ""), message, typed)
    response = back(session, **ids)
    response.status_code = status
    return response


def _check_request(
    session: ConsoleSession, scope: str | None, uploads: bool, again: FormAgain | None
) -> flask.Response | None:
    request = flask.request
    try:
        session.identify()
    except HTTPException:  # The host's redirect to its own sign-in would lose what was typed.
        if not (again and session.has_lapsed):
            raise
    if scope and again and session.has_lapsed:
        return _after_lapse(session, scope, uploads, again)
    if scope and session.identity is None:
        wanted = (request.script_root + request.full_path).removeprefix(flask.url_for(".inbox")).removesuffix("?")
        return see(".sign_in", next=wanted if wanted and request.method != "POST" else None)
    if request.method == "POST":
        _read_form(MAX_BODY if scope else _ANONYMOUS_BODY, uploads)
        if scope and again and session.is_from_here and "resume" in request.form:
            return _resume(session, scope, again)
        try:
            session.check_csrf()
        except Forbidden as error:
            # The person has signed in anew since the page was drawn. Only the browser's header is trusted for that.
            if not (scope and again and request.headers.get("Sec-Fetch-Site") == "same-origin"):
                raise
            _require(session, scope)
            return again(request.form.to_dict(), 403, str(error.description))
    if scope:
        _require(session, scope)
    return None


def _require(session: ConsoleSession, scope: str) -> None:
    session.principal.require("read")  # Every form answers with a page.
    session.principal.require(scope)


def _after_lapse(session: ConsoleSession, scope: str, uploads: bool, again: FormAgain) -> flask.Response:
    """Handle a form sent after the session expired. The sign-in form carries what was typed; the server keeps none."""
    request = flask.request
    if (request.content_length or _LAPSED_BODY) >= _LAPSED_BODY:
        return see(".sign_in")
    _read_form(_LAPSED_BODY, uploads)
    if "resume" in request.form:
        session.check_csrf()
        secret = forms.text("token").strip()
        if token := session.access.tokens.check(secret, "api"):
            _start_session_by_token(session, token)
            return _resume(session, scope, again)
        session.form_error = FormError("sign-in", _BAD_TOKEN if secret else "You are still signed out.", {})
    typed = request.form.get("resume") or json.dumps({x: y for x, y in request.form.items() if x != "csrf"})
    return page(session, "lapsed.html", 403, address=request.script_root + request.path, typed=typed)


def _resume(session: ConsoleSession, scope: str, again: FormAgain) -> flask.Response:
    """Fill the form in again after a sign-in. To act, the person must send it once more."""
    _require(session, scope)
    typed = parse(forms.text("resume"))
    if not isinstance(typed, dict) or not all(isinstance(each, str) for each in typed.values()):
        raise InvalidInputError("The form could not be filled in again.")
    return again(typed, 200, "Nothing has been sent yet. Check the form, and send it again.")


def _read_form(limit: int, uploads: bool) -> None:
    """Read the body. `limit` is for a plain form: an upload has limits of its own."""
    if uploads and flask.request.mimetype == MULTIPART:
        read_multipart()
        return
    if flask.request.mimetype != "application/x-www-form-urlencoded":
        raise UnsupportedMediaType("The console takes only its own forms. Programs use the API under /v1.")
    flask.request.max_form_memory_size = limit
    read_body(limit)


def sign_in(session: ConsoleSession) -> flask.Response:
    code = flask.request.args.get("code") if flask.request.method == "GET" else None  # HEAD must not use it up.
    link = session.access.tokens.check(code, "link") if code else None
    if link and session.access.tokens.revoke(link.id):
        _start_session(session, link, SESSION_LIFETIME, made_from=None)
        return _redirect_to_next()
    if session.token:
        return _redirect_to_next()
    if code:
        return _refuse(session, "That link has been used, or has expired. Ask for a new one, or use a token.")
    return _form(session)


def use_token(session: ConsoleSession) -> flask.Response:
    token = session.access.tokens.check(forms.text("token").strip(), "api")
    if token is None:
        return _refuse(session, _BAD_TOKEN)
    _start_session_by_token(session, token)
    return _redirect_to_next()


def _start_session_by_token(session: ConsoleSession, token: Token) -> None:
    left = SESSION_LIFETIME if token.expires_at is None else token.expires_at - session.app._now()
    _start_session(session, token, min(SESSION_LIFETIME, left), made_from=token.id)


def sign_out(session: ConsoleSession) -> flask.Response:
    if session.token:
        session.access.tokens.revoke(session.token.id)
    session.keep_session("")
    return see(".sign_in")


def _start_session(session: ConsoleSession, token: Token, lifetime: float, made_from: str | None) -> None:
    if session.token:
        session.access.tokens.revoke(session.token.id)
    issued, secret = session.access.tokens.issue(
        "session", token.tenant, token.actor, token.scopes, lifetime, made_from
    )
    session.begin(issued, secret)


def _next_page() -> str:
    wanted = flask.request.values.get("next", "")
    return wanted if len(wanted) < 1000 and _OWN_PAGE.fullmatch(wanted) else ""


def _redirect_to_next() -> flask.Response:
    return redirect(flask.url_for(".inbox") + _next_page())


def _refuse(session: ConsoleSession, message: str) -> flask.Response:
    session.form_error = FormError("sign-in", message, {})
    return _form(session, 403)


def _form(session: ConsoleSession, status: int = 200) -> flask.Response:
    command = flask.current_app.config.get(TOKEN_COMMAND)
    return page(session, "sign_in.html", status, wanted=_next_page(), token_command=command)
