"""What a tool and its callbacks know about the call they serve."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol

from typing_extensions import TypeVar

from onceward.base.errors import ConfigurationError
from onceward.definitions.files import Files

if TYPE_CHECKING:
    import httpx
    from sqlalchemy import Connection

TRANSACT = "transact"
"""In the scratch of a `Transactional` call: what runs the tool's function in a transaction."""
TRANSACTION = "transaction"

D = TypeVar("D", covariant=True, default=Any)


class CatalogReader(Protocol):
    """The part of an agent's catalog that a running tool can use."""

    def read(self, name: str, arguments: dict[str, Any], ctx: "Context") -> Any: ...

    def search(self, query: str, limit: int, ctx: "Context", scopes: Collection[str]) -> dict[str, Any]: ...


@dataclass(frozen=True, kw_only=True)
class Context(Generic[D]):
    """Passed to a tool whose first parameter is `ctx`, and to every callback. `Context[Shop]` types its `deps`."""

    run_id: str
    agent: str
    tenant: str
    actor: str | None
    """Who started the run, or forked it."""
    call_id: str
    idempotency_key: str
    """The same on every attempt of this call. Hand it to the target."""
    attempt: int = 1
    deps: D = field(default=None, repr=False, compare=False)  # type: ignore[assignment]
    """The app's own objects, such as its pools and clients: `Onceward(deps=...)`."""
    interrupted: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    """Set when the run is cancelled or the call's time is up, so that long work can stop early."""
    _connect: "Callable[[str, Context], httpx.Client] | None" = field(default=None, repr=False, compare=False)
    _toolbox: CatalogReader | None = field(default=None, repr=False, compare=False)
    _files: Files | None = field(default=None, repr=False, compare=False)
    _as_actor: Callable[[], str] | None = field(default=None, repr=False, compare=False)
    _scratch: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """What the runtime keeps for the length of one attempt."""

    @property
    def files(self) -> Files:
        """The run's workspace. What a call changes is kept only if it returns."""
        if self._files is None:
            raise ConfigurationError("Only a call inside a run has a workspace.")
        return self._files

    @property
    def transaction(self) -> "Connection":
        """A `Transactional` tool's connection. It commits if the tool returns, and is rolled back if it raises."""
        connection: Connection | None = self._scratch.get(TRANSACTION)
        if connection is None:
            raise ConfigurationError("Only the body of a tool with effect=Transactional(engine) has ctx.transaction.")
        return connection

    def as_actor(self) -> str:
        """The actor, for a tool that is about to use that person's own rights. The run is then private to them.

        Raises ToolError if there is none, or if anyone else has steered the run or edited the call.
        """
        if self._as_actor:
            return self._as_actor()
        if self.actor is None:
            raise ConfigurationError("This acts with one person's own rights, so it needs an actor.")
        return self.actor

    def connector(self, name: str) -> "httpx.Client":
        """A client that is already authorized, and sends its token only to that connector's hosts."""
        if self._connect is None:
            raise ConfigurationError(f"There is no connector {name!r}. Add it to Onceward(connectors=[...]).")
        return self._connect(name, self)

    def read(self, tool: str, /, **arguments: Any) -> Any:
        """The result of a read tool in the agent's catalog, as JSON. Nothing is recorded.

        Raises ToolError; but in the body of a write, which may have done something already, a plain OncewardError.
        """
        if self._toolbox is None:
            raise ConfigurationError(f"ctx.read({tool!r}) needs a catalog. Give the agent catalog=Catalog(...).")
        return self._toolbox.read(tool, arguments, self)


CallHook = Callable[[Context, Any], Any]
"""`fn(ctx, args)`, with the validated arguments as attributes of `args`. It may be `async`."""
