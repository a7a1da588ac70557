"""What every hop of a process shares. It knows tools and people, and no agent or model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Protocol

from onceward.base.errors import ConfigurationError
from onceward.definitions.approval import Roles
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import Credentials, OpenToolbox, SetupError
from onceward.ledger import privacy
from onceward.ledger.blobs import open_workspace
from onceward.ledger.rows import RunRow, call_id
from onceward.ledger.store import Ledger
from onceward.state.facts import Undone
from onceward.state.run import Call, State
from onceward.worker.dispatch import Dispatcher
from onceward.worker.task import AbandonedTasks


class ToolResolver(Protocol):
    """The tools that one caller may use."""

    @property
    def names(self) -> Sequence[str]:
        """The caller's name, and its former ones."""

    @property
    def scopes(self) -> Collection[str]: ...

    @property
    def catalog(self) -> OpenToolbox | None: ...

    def declared(self, name: str) -> AnyTool | None:
        """The tool of that name, if it needs no catalog."""

    def explain_missing(self, name: str) -> str: ...


def caller_of(agent: str, undoes: Undone | None) -> str:
    """Whose tools and scopes a call has. An undo has those of the agent that made the write, which may be a child."""
    return undoes.agent if undoes and undoes.request else agent


class Runtime(ABC):
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, roles: Roles) -> None:
        self.ledger = ledger
        self.dispatcher = dispatcher
        self.roles = roles
        self.deps: Any = None
        self.credentials: Credentials | None = None
        self.undo_names: frozenset[str] = frozenset()
        """The names of all tools that undo another."""
        self.abandoned_tasks = AbandonedTasks()

    @abstractmethod
    def tools_of(self, caller: str) -> ToolResolver | None:
        """None if that caller is no longer defined."""

    def find_tool(self, caller: str, name: str, tenant: str, undoes: Undone | None = None) -> AnyTool | None:
        """The tool for a call, if there is one. Raises ToolError while a catalog cannot tell."""
        if not (undoes and undoes.request):
            return self._find(caller, name, tenant)
        try:
            undo = self.undo_of(undoes.agent, undoes.tool, tenant)
        except ConfigurationError as error:
            raise ToolError(str(error)) from None
        return undo if undo and name in undo.names else self._find(undoes.agent, name, tenant)

    def undo_of(self, caller: str, name: str, tenant: str) -> AnyTool | None:
        """A tool's undo, which the caller need not list. Raises ConfigurationError if a server's tool does not fit."""
        if (tools := self.tools_of(caller)) is None or (write := self._find(caller, name, tenant)) is None:
            return None
        if tools.catalog and not tools.declared(name):
            return tools.catalog.undo_of(write, tenant)
        return None if isinstance(write.undo, str) else write.undo

    def _find(self, caller: str, name: str, tenant: str) -> AnyTool | None:
        if (tools := self.tools_of(caller)) is None:
            return None
        return tools.declared(name) or (tools.catalog.find(name, tenant) if tools.catalog else None)

    def known_tool(self, caller: str, name: str, tenant: str, undoes: Undone | None = None) -> AnyTool | None:
        try:
            return self.find_tool(caller, name, tenant, undoes)
        except ToolError:
            return None

    def context(self, run: RunRow, state: State, call: Call, key: str) -> Context:
        tools = self.tools_of(caller_of(run.agent, call.undoes))
        return Context(
            run_id=run.id,
            agent=run.agent,
            tenant=run.tenant,
            actor=state.actor,
            call_id=call_id(run.id, call.number),
            idempotency_key=key,
            deps=self.deps,
            attempt=max(call.attempts, call.failures) + 1,
            _toolbox=tools.catalog if tools else None,
            _files=open_workspace(self.ledger.blobs, run.tenant, state.workspace),
            _connect=self.credentials.client if self.credentials else None,
            _as_actor=partial(self._as_actor, run, state, call),
        )

    def _as_actor(self, run: RunRow, state: State, call: Call) -> str:
        """Make the run private to its actor, and return the actor. Call it before anything is done as that person."""
        if (actor := state.actor) is None:
            raise ToolError("Not run: it acts for the person who started the run, and this one has no actor.")
        if others := sorted({*state.steerers, *state.undo_askers, call.editor or actor} - {actor}):
            raise ToolError(
                f"Not run: it would act as {actor}, and {', '.join(others)} had a hand in it. "
                "Each of them can fork the run, to go on with their own rights."
            )
        if self.ledger.owner_of(run):
            return actor
        with self.ledger.database.write() as connection:
            privacy.mark_private(connection, run, actor)
        return actor

    def ensure_credentials(self, connectors: Sequence[str], ctx: Context) -> None:
        for name in connectors:
            if self.credentials is None:
                raise SetupError(f"There is no connector {name!r}. Add it to Onceward(connectors=[...]).")
            self.credentials.ensure(name, ctx)
