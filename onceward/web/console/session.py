"""One request to the console: who made it, and the cookies that say so. Flask's own session is the host's."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass

import flask
from werkzeug.exceptions import Forbidden

from onceward.app.admin import AdminApplication
from onceward.app.approvals import ApprovalRequest
from onceward.app.authorization import Act
from onceward.app.run import Run
from onceward.app.tokens import Token
from onceward.app.views import Pause
from onceward.base.errors import NotAllowedError
from onceward.definitions.approval import Principal
from onceward.web.access import Access, principal_of

SESSION_COOKIE = "onceward_session"
_BROWSER_COOKIE = "onceward_csrf"


@dataclass
class FormError:
    """Why a form was not accepted, and what had been typed into it."""

    form: str
    message: str
    values: dict[str, str]
    placed: bool = False

    def place(self, form: str) -> bool:
        """Whether the error belongs beside this form. One that finds no form is shown at the top of the page."""
        self.placed |= form == self.form
        return form == self.form


class ConsoleSession:
    def __init__(self, app: AdminApplication, access: Access) -> None:
        self.app = app
        self.access = access
        self.token: Token | None = None
        self.identity: Principal | None = None
        self.form_error: FormError | None = None
        self._cookies: dict[str, str] = {}
        self._secret = flask.request.cookies.get(_BROWSER_COOKIE, "")

    def identify(self) -> None:
        if secret := flask.request.cookies.get(SESSION_COOKIE):
            self.token = self.access.tokens.check(secret, "session")
        if secret and self.token:
            self.identity, self._secret = principal_of(self.token), secret
        else:
            self.identity = self.access.by_host(flask.request)

    @property
    def principal(self) -> Principal:
        if self.identity is None:
            raise Forbidden("Sign in first.")
        return self.identity

    def may(self, scope: str) -> bool:
        return self.identity is not None and scope in self.identity.scopes

    @property
    def sections(self) -> list[str]:
        return [
            "inbox",
            "runs",
            "effects",
            "usage",
            *(["connections"] if self.app._services.runtime.credentials else []),
        ]

    @property
    def pauses(self) -> list[Pause]:
        """The tenant's pauses that cover more than one run."""
        found = self.app.pauses(tenant=self.identity.tenant) if self.may("read") and self.identity else []
        return [each for each in found if each.run is None]

    def run(self, run_id: str) -> Run:
        return self.app.run(run_id, tenant=self.principal.tenant, viewer=self.principal.actor)

    def approval(self, approval_id: str) -> ApprovalRequest:
        return self.app.approval(approval_id, tenant=self.principal.tenant, viewer=self.principal.actor)

    def may_read(self, run_id: str) -> bool:
        try:
            self.run(run_id)
        except NotAllowedError:
            return False
        return True

    def may_resolve(self, call: str, act: Act = "resolve") -> bool:
        who = self.principal
        return self.may("approve") and self.app.run_of(call, tenant=who.tenant)._may_resolve(call, who.actor, act)

    def typed(self, form: str, name: str, default: str = "") -> str:
        """What a field held when its form was refused."""
        return (
            self.form_error.values.get(name, default) if self.form_error and self.form_error.form == form else default
        )

    @property
    def csrf(self) -> str:
        """The CSRF token. It derives from a secret that only this browser holds, so workers need share no key."""
        if not self._secret:
            self._secret = self._cookies[_BROWSER_COOKIE] = secrets.token_urlsafe(32)
        who = f"{self.identity.tenant} {self.identity.actor}" if self.identity else ""
        return hmac.new(self._secret.encode("utf-8", "replace"), who.encode(), hashlib.sha256).hexdigest()

    @property
    def is_from_here(self) -> bool:
        # A sibling subdomain, or another port of this host, can plant a cookie. It cannot set this header.
        return flask.request.headers.get("Sec-Fetch-Site", "same-origin") in ("same-origin", "none")

    @property
    def has_lapsed(self) -> bool:
        """Whether a console page sent the request after its person's session had ended."""
        request = flask.request
        was_in = SESSION_COOKIE in request.cookies or request.headers.get("Sec-Fetch-Site") == "same-origin"
        return self.identity is None and was_in and self.is_from_here

    def check_csrf(self) -> None:
        given = flask.request.form.get("csrf", "")
        if not (self.is_from_here and hmac.compare_digest(given.encode("utf-8", "replace"), self.csrf.encode())):
            raise Forbidden("This form is out of date, or came from another site. Check it, and send it again.")

    def begin(self, token: Token, secret: str) -> None:
        self.token, self.identity, self._secret = token, principal_of(token), secret
        self.keep_session(secret)

    def keep_session(self, secret: str) -> None:
        """Set the session cookie. An empty secret removes it."""
        self._cookies[SESSION_COOKIE] = secret

    def write_cookies(self, response: flask.Response) -> None:
        # The header is believed without a trusted proxy because it can only make the cookie stricter.
        secure = flask.request.is_secure or flask.request.headers.get("X-Forwarded-Proto", "").startswith("https")
        for name, value in self._cookies.items():
            # Lax, or a link from Slack would always arrive signed out.
            response.set_cookie(
                name,
                value,
                max_age=None if value else 0,
                path=flask.url_for(".inbox"),
                secure=secure,
                httponly=True,
                samesite="Lax",
            )
