"""A workflow: straight-line async code, each of whose calls is recorded."""

import asyncio
import inspect
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, cast, overload
from uuid import UUID

from onceward.base.errors import ConfigurationError, InvalidInputError, OncewardError
from onceward.base.schemas import Shape
from onceward.base.units import Duration, seconds
from onceward.definitions.agent import Agent, Output, Schedule, SharedLimit, Stop, Throttle
from onceward.definitions.context import Context
from onceward.definitions.files import check_path
from onceward.definitions.messages import Message, Result
from onceward.definitions.pending import ask_person, wait_for_signal, wait_for_time
from onceward.definitions.titles import Title
from onceward.definitions.tool import AnyTool, Tool, doc_of, name_of
from onceward.definitions.toolbox import Toolbox
from onceward.definitions.webhooks import Handler, Webhook

P = ParamSpec("P")
R = TypeVar("R")

WAITS = (ask_person, wait_for_signal, wait_for_time)
"""Every workflow has these tools."""


class CallError(OncewardError):
    """A workflow's call is not done. This class itself says that nobody knows whether it happened."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"{result.tool}: {result.error or result.text}")
        self.result = result


class Failed(CallError):
    """The tool did nothing, and said why; or a child run failed."""


class Denied(CallError):
    """A person denied it."""


class Expired(CallError, TimeoutError):
    """Nobody approved it in time, or the signal did not come."""


class Voided(CallError):
    """A person sent the run a message before it was dispatched. `flow.messages()` has the message."""


Cancelled = asyncio.CancelledError
"""A run's cancel or deadline cancels its function as asyncio does a task, with a message that says which."""

_ERRORS = {"failed": Failed, "denied": Denied, "expired": Expired, "not_run": Voided}


class Execution(Protocol):
    """What answers a `Flow` from its run's record."""

    def request(self, name: str, args: dict[str, Any], files: tuple[str, ...] = ()) -> Awaitable[Result]: ...

    def undo(self) -> Awaitable[Result]: ...

    def sample(self, kind: Literal["now", "uuid"]) -> Any: ...

    def new_messages(self) -> list[Message]: ...

    def say(self, text: str) -> None: ...


class Flow:
    """A workflow's only way to the outside. Its code is run again from the record when a new process takes it up."""

    def __init__(self, execution: Execution, *, run_id: str, tenant: str, actor: str | None) -> None:
        self._execution = execution
        self.run_id = run_id
        """In a fork, that of the run which began the history."""
        self.tenant = tenant
        self.actor = actor
        """Who started the run."""

    @overload
    async def call(
        self, tool: Tool[Concatenate[Context, P], Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def call(self, tool: Tool[Concatenate[Context, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def call(self, tool: Tool[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def call(self, tool: "Workflow[P, R]", /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def call(self, tool: str, /, **kwargs: Any) -> Any: ...
    async def call(self, tool: AnyTool | Agent | str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool or another workflow, or a catalog's tool by name. Raises a `CallError` unless it is done."""
        value = _value_of(await self.attempt(tool, *args, **kwargs))
        if isinstance(tool, Agent):
            return tool.output.load_or_keep(value)
        return value if isinstance(tool, str) else tool.load_result(value)

    async def run(self, agent: Agent[Output] | str, input: Any = None, *, files: Iterable[str] = ()) -> Output:
        """Start an agent as a child run, and return its output. Its model is shown these files of the workspace."""
        if isinstance(files, str | Mapping):
            raise TypeError("flow.run takes a list of paths in the workspace, as in files=['receipt.pdf'].")
        paths = tuple(dict.fromkeys(map(check_path, files)))
        value = _value_of(await self._execution.request(_name(agent), {"input": input}, paths))
        output: Output = value if isinstance(agent, str) else agent.output.load_or_keep(value)
        return output

    async def attempt(self, tool: AnyTool | Agent | str, /, *args: Any, **kwargs: Any) -> Result:
        """As `call`, but returns how it went: its status, the arguments as approved, and whether it was a repeat."""
        if isinstance(tool, Agent):
            if len(given := [*args, *kwargs.values()]) > 1:
                raise TypeError(f"{tool.name!r} takes one input.")
            kwargs = {"input": next(iter(given), None)}
        elif isinstance(tool, Tool):
            kwargs = tool.named(args, kwargs)
        elif args or not isinstance(tool, str):
            raise TypeError("flow.call takes a @tool function and its arguments, or a name and arguments by name.")
        return await self._execution.request(_name(tool), kwargs)

    async def undo(self) -> None:
        """Undo the run's and its descendants' writes that have an undo, newest first. Raises as `call` does."""
        _value_of(await self._execution.undo())

    async def sleep(self, duration: Duration) -> None:
        is_past = isinstance(duration, timedelta) and duration < timedelta(0)  # As `due - flow.now()` may be.
        await self.call(wait_for_time, 0 if is_past else seconds(duration, "flow.sleep's duration"))

    async def ask(self, question: str) -> Any:
        """Wait for a person's answer."""
        return await self.call(ask_person, question)

    @overload
    async def receive(self, name: str, *, timeout: Duration | None = None) -> Any: ...
    @overload
    async def receive(self, name: str, type: type[R], *, timeout: Duration | None = None) -> R: ...
    async def receive(self, name: str, type: Any = None, *, timeout: Duration | None = None) -> Any:
        """The value of the next signal with this name. Raises `Expired` at the timeout, `Failed` if not a `type`."""
        result = await self.attempt(wait_for_signal, name, None if timeout is None else seconds(timeout, "The timeout"))
        try:
            return Shape(type, f"The signal {name!r}").load(_value_of(result))
        except InvalidInputError as error:
            raise Failed(Result(result.id, result.tool, result.args, "failed", str(error), str(error))) from None

    def now(self) -> datetime:
        """The time, in UTC. It is recorded, so it is the same when the code is run again."""
        return datetime.fromtimestamp(self._execution.sample("now"), UTC)

    def uuid(self) -> UUID:
        """A random id, recorded as `now` is."""
        return UUID(self._execution.sample("uuid"))

    def messages(self) -> list[Message]:
        """What people have sent the run since this was last called."""
        return self._execution.new_messages()

    def say(self, text: str) -> None:
        """Put a line in the run's timeline, beside the next call or the output. A replay does not repeat it."""
        self._execution.say(text)


def _name(tool: AnyTool | Agent | str) -> str:
    return tool if isinstance(tool, str) else tool.name


def _value_of(result: Result) -> Any:
    if result.status != "done":
        raise _ERRORS.get(result.status, CallError)(result)
    return result.load()


class _Options(TypedDict, total=False):
    title: Title | None
    tools: Sequence[AnyTool | Agent | str]
    catalog: Toolbox | None
    scopes: Sequence[str]
    upload: Callable[[str], Mapping[str, str | bytes | Path]] | None
    aliases: Sequence[str]
    max_turns: int | None
    max_tokens: int | None
    max_dollars: float | None
    deadline: Duration | None
    undo_on: Sequence[Stop]
    max_children: int
    max_depth: int
    concurrency: int | SharedLimit | None
    priority: Callable[[Any], int] | None
    tenant_concurrency: int | None
    throttle: Throttle | None
    schedules: Sequence[Schedule]
    webhooks: Sequence[Webhook]
    events: Mapping[str, Handler] | None
    burst: Duration


class Workflow(Agent[R], Generic[P, R]):
    """What `@workflow` makes: an agent that code drives."""

    driver = "workflow"
    reads_need_its_code = False
    """Set where a read works on live objects of the function's, which must then be running in the same process."""

    def __init__(
        self,
        function: Callable[Concatenate[Flow, P], Awaitable[R]],
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[_Options],
    ) -> None:
        name = name or name_of(function) or ""
        parameters = list(inspect.signature(function).parameters) if inspect.iscoroutinefunction(function) else []
        if len(parameters) not in (1, 2):
            raise ConfigurationError(
                f"The workflow {name!r} must be `async def` and take the flow, and at most one input after it. "
                "For several values, take a pydantic model or a dataclass."
            )
        try:
            hints = typing.get_type_hints(function, include_extras=True)
        except NameError as error:
            raise ConfigurationError(
                f"The workflow {name!r} has an annotation that cannot be resolved: {error}. Define it at module level."
            ) from None
        self.function: Callable[..., Any] = function
        self.takes_input = len(parameters) == 2
        options["tools"] = [*options.get("tools", ()), *WAITS]
        options.setdefault("max_turns", None)  # It takes none itself, and each child has its own limit.
        super().__init__(
            name,
            description=(doc_of(function) or "") if description is None else description,
            input=hints.get(parameters[1]) if self.takes_input else None,
            output=cast(Any, hints.get("return")),
            **options,
        )


@overload
def workflow(function: Callable[Concatenate[Flow, P], Awaitable[R]], /) -> Workflow[P, R]: ...
@overload
def workflow(
    *, name: str | None = None, description: str | None = None, **options: Unpack[_Options]
) -> Callable[[Callable[Concatenate[Flow, P], Awaitable[R]]], Workflow[P, R]]: ...
def workflow(function: Any = None, /, **options: Any) -> Any:
    """Make `async def f(flow, input)` a workflow. Its annotations are the types of the run's input and output.

    It takes the options of `Agent` that do not concern a model. `tools` lists all that it may call.
    """
    return Workflow(function, **options) if function else lambda function: Workflow(function, **options)
