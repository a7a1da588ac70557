"""`Onceward`: the application, joined to the fronts that serve it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from onceward.app.admin import AdminApplication
from onceward.app.callbacks import outbox_handlers_for
from onceward.app.runtime import drain_on_sigterm, streams_ending_on_signal
from onceward.app.settings import Settings
from onceward.app.triggers import subscriptions
from onceward.base.errors import ConfigurationError
from onceward.base.extras import require_extra
from onceward.base.redaction import keep_configured
from onceward.base.threads import on_host_loop
from onceward.catalog.mcp.config import may_use_oauth
from onceward.definitions.agent import Agent
from onceward.definitions.approval import Principal, Roles
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import Toolbox
from onceward.definitions.webhooks import Callback
from onceward.ledger.retention import register_ledger
from onceward.models.prices import Price

if TYPE_CHECKING:
    import flask
    import inngest

    from onceward.app.doctor import Check
    from onceward.connectors import Connector
    from onceward.slack import Slack
    from onceward.slack.workspace import Workspace
    from onceward.web.asgi import AsgiApp


class Onceward(AdminApplication):
    """A set of agents and the ledger that they run on.

    Args:
        agents: The agents and workflows.
        tools: Tools, and at most one `Catalog`, that are open to outside callers: `call`, the API and MCP.
        deps: Your own objects, such as pools and clients, which tools get as `ctx.deps`.
        roles: Role names to actors, or `fn(tenant, role)` returning the actors.
        connectors: The outside systems that tools reach through `ctx.connector(name)`.
        prices: Model names to `Price`, where the built-in list is wrong or silent.
        authenticate: `fn(request)` returning a `Principal` or None, for HTTP requests without an Onceward token.
        slack: The workspace in which people approve, and talk to an agent.
        callbacks: Where to post when a run waits or ends.
        decision_event: An Inngest event that may carry decisions. Whoever can send events can then decide as anyone.
        secrets: Values to mask beside those that Onceward holds itself, such as the passwords of your own clients.
        name: Names the app and its events in Inngest. Keep it stable.
        inngest_client: Your own client. You then serve `app.functions` yourself.
        home, database_url, blobs: Override the `ONCEWARD_*` settings of the same names.
    """

    def __init__(
        self,
        agents: Sequence[Agent] = (),
        *,
        tools: Sequence[AnyTool | Toolbox] = (),
        deps: object = None,
        roles: Roles | None = None,
        connectors: "Sequence[Connector]" = (),
        prices: Mapping[str, Price] | None = None,
        authenticate: "Callable[[flask.Request], Principal | None] | None" = None,
        slack: "Slack | None" = None,
        callbacks: Sequence[Callback] = (),
        decision_event: str | None = None,
        secrets: Sequence[str | None] = (),
        name: str = "onceward",
        inngest_client: "inngest.Inngest | None" = None,
        home: str | Path | None = None,
        database_url: str | None = None,
        blobs: str | Path | None = None,
    ) -> None:
        super().__init__(
            agents, tools, roles or {}, Settings.load(home, database_url, blobs, prices or {}), name, inngest_client
        )
        if not isinstance(secrets, list | tuple) or not all(isinstance(each, str | None) for each in secrets):
            raise ConfigurationError('Onceward takes secrets as a list of their values: [os.environ["BANK_PIN"]].')
        keep_configured(*secrets)
        if client := inngest_client:
            keep_configured(client.event_key, client.signing_key, client.signing_key_fallback)
        self._ledger.database.opened = partial(register_ledger, self._ledger)
        self._services.runtime.deps = deps
        self._authenticate = authenticate
        self._declared = {
            "tools": tools,
            "roles": roles,
            "connectors": connectors,
            "prices": prices,
            "authenticate": authenticate,
        }
        """What a test's copy of this app keeps, beside the agents."""
        if connectors or any(
            may_use_oauth(x) for each in self._services.catalogs.values() for x in each.declared.values()
        ):
            self._wire_connectors(connectors)
        self._services.subscriptions += subscriptions(self, decision_event)
        self._ledger.outbox_handlers += outbox_handlers_for(callbacks)
        self._slack: Workspace | None = None
        if slack is not None:
            from onceward.slack import outbox, workspace

            self._slack = workspace.Workspace(self, slack, outbox.deliver)

    @contextmanager
    def override(self, *, deps: object) -> Iterator[None]:
        """Give tools these `deps` inside the `with` block, in every thread. It is for tests."""
        runtime = self._services.runtime
        before, runtime.deps = runtime.deps, deps
        try:
            yield
        finally:
            runtime.deps = before

    @asynccontextmanager
    async def lifespan(self, host: object = None, /, *, deps: object = None) -> AsyncIterator[None]:
        """For an ASGI host: `FastAPI(lifespan=app.lifespan)`, or `async with app.lifespan(deps=...)` inside its own.

        Meanwhile runs go on, and async tools run on the host's loop. Leaving it waits for the calls under way.
        """
        services = self._services
        deps = services.runtime.deps if deps is None else deps
        with on_host_loop(), self.override(deps=deps), streams_ending_on_signal(services):
            await asyncio.to_thread(services.work)
            try:
                yield
            finally:
                await asyncio.to_thread(services.pause_work)

    def asgi(self, *, steps: bool = True) -> "AsgiApp":
        """The routes of `blueprint`, to mount in FastAPI or Starlette, or to serve by itself. See `lifespan`."""
        require_extra("a2wsgi", "asgi", "app.asgi()")
        from onceward.web.asgi import AsgiApp

        return AsgiApp(self._routes(steps), self.lifespan, self._services.work)

    def doctor(self) -> "list[Check]":
        """Try every configured part. Each hosted model is asked for one word, and each sandbox is started once."""
        from onceward.app import doctor

        slack = self._slack
        return list(doctor.examine(self, {"slack": lambda _: slack.check()} if slack else {}))

    def drain_on_sigterm(self) -> None:
        """Under a WSGI server, which waits for its requests: on SIGTERM, end bursts and streams, and close at exit."""
        drain_on_sigterm(self._services)

    def blueprint(self, *, steps: bool = True) -> "flask.Blueprint":
        """Onceward's routes, for a Flask app. With the local engine, registering it starts the engine.

        `steps=False` leaves out Inngest's endpoint, for a process that only answers people and webhooks.
        """
        blueprint = self._routes(steps)
        blueprint.record_once(lambda _: self._services.work())
        return blueprint

    def _routes(self, steps: bool) -> "flask.Blueprint":
        from onceward.gateway import routes as gateway
        from onceward.web import build_blueprint
        from onceward.web.access import Access

        blueprint = build_blueprint(self, self._authenticate, steps=steps)
        access = Access(self._tokens, self._authenticate)
        blueprint.register_blueprint(gateway.build_blueprint(self, lambda x: access.by_bearer(x) or access.by_host(x)))
        if self._slack:
            from onceward.slack import routes

            blueprint.register_blueprint(routes.build_blueprint(self._slack))
        return blueprint
