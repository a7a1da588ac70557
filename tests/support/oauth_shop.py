"""The shop behind the `mcp` package's own authorization server, which only lets in tokens that were issued for it."""

import secrets
import time
from urllib.parse import parse_qsl

import httpx
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken

from tests.support.issuer import query_of
from tests.support.shop import HttpShop

RESOURCE_METADATA = "/.well-known/oauth-protected-resource/mcp"
ISSUER_METADATA = "/.well-known/oauth-authorization-server"


class OAuthShop(HttpShop):
    """It is also the storage behind that server. Everyone consents, and refresh tokens rotate."""

    def __init__(self):
        super().__init__(sessions=False)
        self.origin = self.url.removesuffix("/mcp")
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.exchanges = []
        """The form of each request for a token."""

    def application(self):
        options = ClientRegistrationOptions(enabled=True, valid_scopes=["shop", "admin"])
        auth = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["shop"],
            client_registration_options=options,
        )
        verifier = provider.ProviderTokenVerifier(self)
        return self.server().streamable_http_app(auth=auth, auth_server_provider=self, token_verifier=verifier)

    def published(self, path):
        return httpx.get(self.origin + path, trust_env=False).json()

    def consent(self, url):
        """Where the browser is sent."""
        return httpx.get(url, trust_env=False).headers["location"]

    def connect(self, app, actor="ana", tenant="default", **extra):
        url = app.connections.begin("shop", "http://localhost/back", actor=actor, tenant=tenant)
        return app.connections.finish(query_of(self.consent(url)) | extra, actor=actor, tenant=tenant)

    async def _front(self, scope, receive, send):
        if (path := scope.get("path")) in self.documents:
            return await super()._front(scope, receive, send)

        async def recorded():
            message = await receive()
            if path == "/token" and message.get("body"):
                self.exchanges.append(dict(parse_qsl(message["body"].decode())))
            return message

        return await self._app(scope, recorded, send)

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, asked = secrets.token_urlsafe(), params.model_dump(exclude={"state"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **asked
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, granted, scopes=None):
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        claims = granted.model_dump(include={"client_id", "scopes", "resource"})
        self.access[access] = provider.AccessToken(token=access, **claims)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **claims)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code
