"""Runs Pydantic AI's durable operations as a workflow's calls.

An operation works on live objects, such as the whole conversation, which are not recorded with the call. The workflow's
code leaves it here while it waits, and the call's tool picks it up.
"""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from pydantic_ai import ToolCallPart, ToolDefinition
from pydantic_ai.durable_exec import (
    DurableOperation,
    DurableOperationBackend,
    DynamicToolsetCallToolParams,
    JournalOperationNamer,
    ModelRequestId,
    ToolsetCallToolId,
    ToolsetCallToolParams,
    durable_unit_scope,
    model_error_retry_after,
)
from pydantic_ai.exceptions import (
    ModelConnectionError,
    ModelRateLimitError,
    ModelRequestTimeout,
    ModelServerError,
    ModelUnavailableError,
)
from pydantic_core import to_jsonable_python

from onceward.base.errors import OncewardError, is_transient
from onceward.base.serialization import as_json, fingerprint
from onceward.definitions.context import Context
from onceward.definitions.effects import Read, ToolError
from onceward.definitions.messages import Result
from onceward.definitions.tool import AnyTool, Tool
from onceward.definitions.toolbox import SetupError
from onceward.definitions.workflow import WAITS, Flow
from onceward.integrations.jobs import UNKNOWN
from onceward.telemetry.errors import describe_error
from onceward.workflows.execution import Execution

Body = Callable[[], Awaitable[Any]]

_TRANSIENT = (ModelConnectionError, ModelRateLimitError, ModelRequestTimeout, ModelServerError, ModelUnavailableError)
_RETRIES = 8
_LONGEST_RETRY_AFTER = 3600
_RAISED = ("model_retry", "tool_failed", "validation_error", "approval_required", "call_deferred")
"""The exceptions by which a tool says that it has not done its work."""
_WHOLE = "pydantic_ai"
"""Holds a tool's result that is more than a value."""


class Hops:
    """The tools of one agent's workflow, and the operations that wait for them in this process."""

    def __init__(self, function_tools: Sequence[ToolDefinition]) -> None:
        self._waiting: dict[str, dict[Body, None]] = {}
        self.model_request = self._operation_tool("model_request")
        self.operation = self._operation_tool("agent_operation")
        self._found_later = {reads: self._late_tool(reads) for reads in (True, False)}
        self.tools = [self.model_request, self.operation, *self._found_later.values()]
        taken = {each.name for each in (*self.tools, *WAITS)}
        self._named = {x.name: self._function_tool(x.name, is_read(x)) for x in function_tools if x.name not in taken}
        self.tools += self._named.values()

    def tool_for(self, name: str, reads: bool, arguments: Any) -> tuple[AnyTool, dict[str, Any]]:
        if (tool := self._named.get(name)) and tool.writes != reads:
            return tool, {"arguments": arguments}
        return self._found_later[reads], {"name": name, "arguments": arguments}

    async def request(self, flow: Flow, tool: AnyTool, args: dict[str, Any], body: Body) -> Result:
        assert isinstance(flow._execution, Execution)
        key = fingerprint(flow._execution._run.id, tool.name, args)  # In a fork, `flow.run_id` is the origin's.
        self._waiting.setdefault(key, {})[body] = None
        try:
            return await flow.attempt(tool, **args)
        finally:
            del self._waiting[key][body]
            if not self._waiting[key]:
                del self._waiting[key]

    def _body(self, ctx: Context, tool: str, **args: Any) -> Body:
        if bodies := list(self._waiting.get(fingerprint(ctx.run_id, tool, args), ())):
            return bodies[-1]
        raise ToolError("The agent's code no longer asks for this call.", retry=True)

    def _operation_tool(self, name: str) -> AnyTool:
        async def run(ctx: Context, operation: str, number: int) -> Any:
            body = self._body(ctx, name, operation=operation, number=number)
            try:
                return await body()
            except Exception as error:
                if _is_retryable(error) and ctx.attempt <= _RETRIES:
                    after = model_error_retry_after(error, maximum=_LONGEST_RETRY_AFTER)
                    raise ToolError(describe_error(error), retry=True, retry_after=after) from error
                # A failure would be recorded, and replayed for good. A stuck run can be retried.
                raise SetupError(
                    f"The agent's {operation} failed with {describe_error(error)}. Remove the cause."
                ) from error

        return Tool(run, name=name, effect=Read(), retries=_RETRIES, timeout="10m")

    def _function_tool(self, name: str, reads: bool) -> AnyTool:
        async def run(ctx: Context, arguments: Any) -> Any:
            return await self._body(ctx, name, arguments=arguments)()

        return Tool(run, name=name, effect=Read() if reads else None)

    def _late_tool(self, reads: bool) -> AnyTool:
        """Make the tool that runs those of MCP servers and dynamic toolsets, whose names are known only at run time."""
        own_name = "agent_read" if reads else "agent_write"

        async def run(ctx: Context, name: str, arguments: Any) -> Any:
            return await self._body(ctx, own_name, name=name, arguments=arguments)()

        return Tool(run, name=own_name, effect=Read() if reads else None)


@dataclass
class AgentRun:
    flow: Flow
    hops: Hops
    counts: Counter[str] = field(default_factory=Counter)


current_run: ContextVar[AgentRun | None] = ContextVar("current_run", default=None)


class Backend(DurableOperationBackend[dict[str, Any]]):
    def __init__(self, agent_name: str) -> None:
        self._namer = JournalOperationNamer(agent_name)

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> "_BoundOperation":
        kind = operation.operation_id
        if isinstance(kind, ModelRequestId):  # Named without its model, which a deploy may change.
            return _BoundOperation(operation, "stream" if kind.streaming else "request")
        return _BoundOperation(operation, self._namer.operation_name(kind))

    def config_for_tool(
        self, operation: Any, *, tool: object | None, tool_name: str
    ) -> dict[str, Any] | Literal[False]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


class _BoundOperation:
    def __init__(self, operation: DurableOperation[Any, Any, Any], name: str) -> None:
        self._operation, self._name = operation, name

    @property
    def operation(self) -> DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        run = current_run.get()
        assert run
        is_tool = isinstance(self.operation.operation_id, ToolsetCallToolId)
        return self.operation.result_codec.load(await (self._call_tool if is_tool else self._operate)(run, params))

    async def _body(self, params: Any) -> Any:
        with durable_unit_scope():
            return self.operation.result_codec.dump(await self.operation.handler(params))

    async def _operate(self, run: AgentRun, params: Any) -> Any:
        """Run an operation, keyed by number alone, so that a changed prompt gets the replies that led to the writes."""
        run.counts[self._name] += 1
        tool = run.hops.model_request if isinstance(self.operation.operation_id, ModelRequestId) else run.hops.operation
        args = {"operation": self._name, "number": run.counts[self._name]}
        result = await run.hops.request(run.flow, tool, args, partial(self._body, params))
        if result.status != "done":
            raise ToolError(f"{self._name} failed: {result.error}")
        return result.load()

    async def _call_tool(self, run: AgentRun, params: ToolsetCallToolParams | DynamicToolsetCallToolParams) -> Any:
        if isinstance(params, ToolsetCallToolParams):
            reads = is_read(params.tool.tool_def if params.tool else None)
        else:
            reads = is_read(params.tool_def)
        is_function = getattr(self.operation.operation_id, "toolset_kind", None) == "function"

        async def body() -> Any:
            outcome = await self._body(params)
            # Pydantic AI raises ModelRetry itself for a timeout, and for an MCP server that does not answer.
            wants_retry = outcome["kind"] == "model_retry" and not reads
            if wants_retry and (not is_function or outcome["message"].startswith("Timed out after")):
                raise OncewardError(outcome["message"])
            return _recorded(outcome)

        name, arguments = _as_sent(params)
        return _restored(await run.hops.request(run.flow, *run.hops.tool_for(name, reads, arguments), body))


def is_read(tool: ToolDefinition | None) -> bool:
    return bool(tool and tool.annotations and tool.annotations.read_only)


def failure_of(result: Result) -> str:
    return UNKNOWN if result.status == "unknown" else " ".join(filter(None, [result.note, result.error or result.text]))


def _as_sent(params: ToolsetCallToolParams | DynamicToolsetCallToolParams) -> tuple[str, Any]:
    """Return the call as the model sent it: toolsets may share a name, and validation may generate a default."""
    for message in reversed(params.ctx.messages):
        for part in message.parts:
            if isinstance(part, ToolCallPart) and part.tool_call_id == params.ctx.tool_call_id:
                return part.tool_name, part.args_as_dict()
    return params.name, to_jsonable_python(params.tool_args)


def _recorded(outcome: dict[str, Any]) -> Any:
    """Return what to record. A plain result stays bare, so that people can read it, or give one when resolving."""
    if outcome["kind"] in _RAISED:
        raise ToolError(as_json(outcome))
    value = outcome.get("result")
    is_plain = outcome["kind"] == "tool_return" and not outcome.get("side_effects")
    is_plain &= not (isinstance(value, dict) and (_WHOLE in value or value.get("kind") == "tool-return"))
    return value if is_plain else {_WHOLE: outcome}


def _restored(result: Result) -> Any:
    if result.status != "done":
        with suppress(ValueError):
            if isinstance(outcome := json.loads(result.error or ""), dict) and outcome.get("kind") in _RAISED:
                return outcome
        return {"kind": "tool_failed", "message": failure_of(result)}
    if isinstance(value := result.load(), dict) and _WHOLE in value:
        if not result.repeated:
            return value[_WHOLE]
        value = value[_WHOLE].get("result")
    return {"kind": "tool_return", "result": {"result": value, "note": result.note} if result.note else value}


def _is_retryable(error: Exception) -> bool:
    return isinstance(error, _TRANSIENT) or is_transient(error)
