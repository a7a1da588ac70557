"""An OAuth issuer on loopback, made of Authlib's server classes, and an API that takes its tokens.

It demands PKCE, or like Slack refuses it. It rotates refresh tokens, and revokes the whole grant when a spent one
comes back.
"""

import os
import threading
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import flask
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin, InvalidRequestError, grants
from authlib.oauth2.rfc7636 import CodeChallenge

from tests.support.bookkeeper import CLIENT_ID, CLIENT_SECRET
from tests.support.loopback import serve

HOUR = 3600


class Issuer(ExitStack):
    def __init__(self):
        super().__init__()
        os.environ["AUTHLIB_INSECURE_TRANSPORT"] = "1"
        self.client_auth, self.rotates = "client_secret_basic", True
        self.pkce = True
        self.resource = None
        """If set, each request for a token must name it."""
        self.codes, self.tokens = {}, []
        self.exchanges = []
        """The form of each request for a token."""
        self.requests = []
        """Each request to the API, let in or not."""
        self.bills = []
        self.before, self.after = [], []
        """A function for each coming request for a token, called before or after the work. It may give the answer."""
        self.restyle = lambda body, status: (body, status)
        self.answers = {}
        """By path, functions that answer in the API's place."""
        self._lock = threading.Lock()
        site = flask.Flask("issuer")
        site.config.update(OAUTH2_REFRESH_TOKEN_GENERATOR=True)
        self._server = AuthorizationServer(site, lambda name: _Client(self) if name == CLIENT_ID else None, self._save)
        self._server.issuer = self
        self._server.register_grant(_CodeGrant, [_AlwaysChallenge()])
        self._server.register_grant(_RefreshGrant)
        self._server.register_grant(grants.ClientCredentialsGrant)
        site.get("/authorize")(self._authorize)
        site.post("/token")(self._token)
        site.route("/<path:path>", methods=["GET", "POST"])(self._api)
        self.refuses_consent = False
        self._browser = site.test_client()
        self.url = self.enter_context(serve(site))

    @property
    def refreshes(self):
        return sum(each["grant_type"] == "refresh_token" for each in self.exchanges)

    def consent(self, url, user="ana"):
        """Where the browser is sent once `user` agrees."""
        return self._browser.get(url, headers={"X-User": user}).location

    def connect(self, app, name="erp", actor="ana", tenant="default", **extra):
        url = app.connections.begin(name, "http://localhost/back", actor=actor, tenant=tenant)
        return app.connections.finish(query_of(self.consent(url, actor)) | extra, actor=actor, tenant=tenant)

    def expire(self):
        for token in self.tokens:
            token.expired = True

    def revoke(self, family=None):
        for token in self.tokens:
            if family in (None, token.family):
                token.expired = token.revoked = True

    def _save(self, issued, request):
        old = getattr(request, "refresh_token", None)
        issued["expires_in"] = HOUR
        if old and not self.rotates:
            del issued["refresh_token"]
        family = old.family if old else object()
        self.tokens.append(_Token(issued["access_token"], issued.get("refresh_token"), request.user, family))

    def _authorize(self):
        user = None if self.refuses_consent else flask.request.headers.get("X-User", "ana")
        return self._server.create_authorization_response(grant=self._server.get_consent_grant(), grant_user=user)

    def _token(self):
        self.exchanges.append(flask.request.form.to_dict())
        if answer := _next(self.before):
            return answer
        if not self.pkce and "code_verifier" in flask.request.form:
            return {"ok": False, "error": "pkce_not_allowed"}
        if flask.request.form.get("resource") != self.resource:
            return {"error": "invalid_target"}, 400
        with self._lock:
            response = self._server.create_token_response()
        return _next(self.after) or self.restyle(response.json, response.status_code)

    def _api(self, path):
        request = flask.request
        self.requests.append(SimpleNamespace(path=path, headers=dict(request.headers), body=request.get_data()))
        if path in self.answers:
            return self.answers[path]()
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if (token := next((each for each in self.tokens if each.access == given and not each.expired), None)) is None:
            return {"error": f"{given} is no good"}, 401
        if request.method == "POST":
            self.bills.append(request.json)
        return {"user": token.user}


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def _next(plan):
    return plan.pop(0)() if plan else None


class _Token:
    def __init__(self, access, refresh, user, family):
        self.access, self.refresh, self.user, self.family = access, refresh, user, family
        self.expired = self.spent = self.revoked = False

    def check_client(self, client):
        return True

    def get_scope(self):
        return ""


class _Client(ClientMixin):
    client_id = CLIENT_ID

    def __init__(self, issuer):
        self._issuer = issuer

    def get_client_id(self):
        return CLIENT_ID

    def get_allowed_scope(self, scope):
        return scope or ""

    def check_redirect_uri(self, redirect_uri):
        return urlsplit(redirect_uri).hostname in ("localhost", "127.0.0.1")

    def check_client_secret(self, client_secret):
        return client_secret == CLIENT_SECRET

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self._issuer.client_auth

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return True


class _AlwaysChallenge(CodeChallenge):
    """Authlib demands PKCE only of public clients."""

    def validate_code_challenge(self, grant, redirect_uri):
        wanted = "S256" if grant.server.issuer.pkce else None
        if grant.request.payload.data.get("code_challenge_method") != wanted:
            raise InvalidRequestError("PKCE is required." if wanted else "PKCE is not allowed.")
        super().validate_code_challenge(grant, redirect_uri)


class _CodeGrant(grants.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ("client_secret_basic", "client_secret_post", "none")

    def save_authorization_code(self, code, request):
        asked = request.payload.data
        self.server.issuer.codes[code] = SimpleNamespace(
            code=code,
            user=request.user,
            code_challenge=asked.get("code_challenge"),
            code_challenge_method="S256",
            get_redirect_uri=lambda: asked["redirect_uri"],
            get_scope=lambda: asked.get("scope", ""),
        )

    def query_authorization_code(self, code, client):
        return self.server.issuer.codes.get(code)

    def delete_authorization_code(self, authorization_code):
        del self.server.issuer.codes[authorization_code.code]

    def authenticate_user(self, authorization_code):
        return authorization_code.user


class _RefreshGrant(grants.RefreshTokenGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = _CodeGrant.TOKEN_ENDPOINT_AUTH_METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token):
        token = next((each for each in self.server.issuer.tokens if each.refresh == refresh_token), None)
        if token and token.spent:
            self.server.issuer.revoke(token.family)
        return None if token is None or token.revoked else token

    def authenticate_user(self, refresh_token):
        return refresh_token.user

    def revoke_old_credential(self, refresh_token):
        refresh_token.expired, refresh_token.spent = True, self.server.issuer.rotates
