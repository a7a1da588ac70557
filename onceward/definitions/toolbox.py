"""The interfaces through which hops reach a catalog of tools and the credentials of outside systems."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from onceward.definitions.approval import Approval
from onceward.definitions.context import CatalogReader, Context
from onceward.definitions.effects import ToolError
from onceward.definitions.messages import Turn
from onceward.definitions.tool import AnyTool

if TYPE_CHECKING:
    import httpx

CALL_TOOL = "call_tool"
CHANGES = "changes"
"""In `ctx._scratch` while the body of a write runs: a list of its requests that may have changed something."""
NESTED = "nested"
"""In `ctx._scratch` during `ctx.read`, whose result is not the call's own."""
RETURNED = "returned"
"""In `ctx._scratch` once the tool has returned, so that a thread which it left behind sends nothing more."""


class Toolbox(ABC):
    """Tools that a model finds by search and calls through `call_tool`, so that its own tools never change."""

    @abstractmethod
    def offered(self, scopes: Collection[str]) -> list[AnyTool]:
        """`search_tools`, and a `call_tool` that is only ever run to explain a malformed call. Or neither."""

    @abstractmethod
    def approvals(self) -> Iterable[tuple[str, Approval]]:
        """Every rule that a call could meet, and whose it is, so that a missing role shows at the start."""

    @abstractmethod
    def undos(self) -> Iterable[AnyTool | str]:
        """Every tool that is declared to undo another."""


class OpenToolbox(CatalogReader, Protocol):
    """A toolbox at work on one app's ledger."""

    def find(self, name: str, tenant: str) -> AnyTool | None:
        """Find a tool in the stored listings, without asking a server. None only if it is known not to exist.

        Raises ToolError(retry=True) while that cannot be known, as when its server has never answered.
        """

    def undo_of(self, tool: AnyTool, tenant: str) -> AnyTool | None:
        """Return a found tool's undo, under the catalog's rules. Raises ConfigurationError if it does not fit."""

    def prepare(self, name: str, ctx: Context) -> None:
        """Before a call, wait for a listing if the stored one lacks the tool. Raises ToolError if none comes."""

    def suggest(self, text: str, ctx: Context, scopes: Collection[str]) -> str | None:
        """The best matches for a task, as a message for the model."""

    def observe(self, turn: Turn, ctx: Context) -> None:
        """Learn from a turn which tool followed which query. It is called before the model is asked."""


class Credentials(Protocol):
    def ensure(self, connector: str, ctx: Context) -> None:
        """Refresh the token if it is near its end. Raises ReconnectError, or ToolError(retry=True)."""

    def client(self, connector: str, ctx: Context) -> "httpx.Client": ...

    def token(
        self, connector: str, ctx: Context, url: str, *, rejected: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """The headers that authorize a request to `url`. Raises as `ensure` does, and ToolError for a foreign host.

        `rejected` is the headers that have just got a 401, which are then renewed: ask once for each request.
        A `ctx` without a run id stands for work outside any run, which nobody is to wake.
        """

    def is_connected(self, server: str, tenant: str) -> bool:
        """Whether the tenant has a grant, live or dead, for an MCP server that was given only its URL."""

    def challenge(self, server: str, ctx: Context) -> None:
        """Handle a URL-only server's 401. Raises ReconnectError if it uses OAuth; returns if it has no connector."""

    def finish(self, run_id: str) -> None:
        """Wait until each refresh that this process has begun for the run is saved, or has failed."""


class ReconnectError(ToolError):
    """This attempt did nothing, because a grant is missing or dead. Whoever raises it later signals `Reconnected`."""

    def __init__(self, message: str, connector: str) -> None:
        super().__init__(message)
        self.connector = connector


class SetupError(ToolError):
    """This attempt did nothing, because a setting is wrong. The model cannot fix that, so the run is stuck."""


def unwrapped(args: Any) -> tuple[str, dict[str, Any]] | None:
    """The tool and arguments inside a well-formed `call_tool`."""
    if not isinstance(args, dict) or not args.keys() <= {"name", "arguments"}:
        return None
    name, arguments = args.get("name"), args.get("arguments", {})
    return (name, arguments) if isinstance(name, str) and name != CALL_TOOL and isinstance(arguments, dict) else None
