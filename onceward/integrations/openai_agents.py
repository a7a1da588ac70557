"""An app's open tools for the OpenAI Agents SDK.

The SDK lets a running tool pause only if it is an agent. So each tool is a small agent with no real model, which makes
the call and asks for the SDK's approval for as long as the call needs a person. Deciding that in `needs_approval`
would send the write before the guardrails have run, and could not pause a second time.
"""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, RunContextWrapper, ToolApprovalItem, Usage
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from onceward.base.errors import ConfigurationError
from onceward.base.names import DEFAULT_TENANT
from onceward.base.serialization import as_json
from onceward.definitions.tool import AnyTool
from onceward.integrations.jobs import Answer, History, Jobs, PerRun, marks_in, may_write, parsed
from onceward.service import Onceward

__all__ = ["tools"]

_Context: TypeAlias = RunContextWrapper[Any]
_MARKS = "onceward_mark"
_MOST_PAUSES = 10**6


def tools(
    app: Onceward,
    *,
    job: PerRun[_Context, str],
    actor: PerRun[_Context, str | None] = None,
    tenant: PerRun[_Context, str] = DEFAULT_TENANT,
) -> list[FunctionTool]:
    """For `Agent(tools=...)`. A call that needs a person is one of the result's `interruptions`.

    Args:
        job: A name that a retry of the same work also has, such as a ticket's id.
        actor: Who asks. Like `job` and `tenant`, it may be a function of the run's context.
    """
    jobs = Jobs(app, job, actor, tenant)
    return [_convert(each, jobs) for each in jobs.tools]


class _SeenMarks:
    """The marks that a run's model has been given.

    A tool is shown the run's input, but not the rest of its history. The newer marks are kept among the run's
    approvals, which is the one place that a tool can write and that a saved `RunState` keeps.
    """

    def __init__(self, ctx: ToolContext[Any], agent: Agent[Any]) -> None:
        self._ctx, self._agent = ctx, agent
        outputs = (item.get("output") for item in ctx.turn_input if item.get("type") == "function_call_output")
        self._in_input = marks_in(outputs)

    def __contains__(self, mark: object) -> bool:
        return mark in self._in_input or bool(self._ctx.is_tool_approved(_MARKS, str(mark)))

    def add(self, mark: str) -> None:
        self._ctx.approve_tool(ToolApprovalItem(self._agent, _function_call(_MARKS, mark, {})))


@dataclass
class _Invocation:
    call: Callable[[], Awaitable[Answer]]
    answer: Answer | None = None


_invocation: ContextVar[_Invocation] = ContextVar("invocation")
_write_locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()


class _Caller(Model):
    """The inner agent's stand-in model, which makes the call."""

    def __init__(self, name: str) -> None:
        self._name = name

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        invocation = _invocation.get()
        if invocation.answer:
            raise ConfigurationError(
                f"The call of {self._name!r} needs a person, but always_approve or always_reject keeps the run from "
                "pausing. Resume the saved state with a plain state.approve(item)."
            )
        answer = invocation.answer = await invocation.call()
        if answer.pause:
            return ModelResponse([_function_call(self._name, f"call_{uuid.uuid4().hex}", answer.pause)], Usage(), None)
        text = ResponseOutputText(type="output_text", text="Answered.", annotations=[])
        message = ResponseOutputMessage(
            id="answer", type="message", role="assistant", status="completed", content=[text]
        )
        return ModelResponse([message], Usage(), None)

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("The inner agent is never streamed.")


def _convert(tool: AnyTool, jobs: Jobs[_Context]) -> FunctionTool:
    async def resumed(ctx: ToolContext[Any], arguments: str) -> str:
        return "Resumed."

    pause = FunctionTool(tool.name, "", {"type": "object"}, resumed, strict_json_schema=False, needs_approval=True)
    inner = Agent[Any](f"Onceward: {tool.name}", model=_Caller(tool.name), tools=[pause])
    converted = inner.as_tool(
        tool.name,
        tool.description,
        run_config=RunConfig(tracing_disabled=True),  # The outer run's could replace the model.
        max_turns=_MOST_PAUSES,
        failure_error_function=None,
    )
    run_inner = converted.on_invoke_tool

    async def invoke(ctx: ToolContext[Any], arguments: str) -> str:
        told = _SeenMarks(ctx, inner)
        history = History(ctx.tool_call_id, told)
        invocation = _Invocation(lambda: jobs.acall(ctx, tool.name, parsed(arguments), history))
        _invocation.set(invocation)
        async with _one_at_a_time(ctx, tool):
            await run_inner(ctx, json.dumps({"input": arguments}))
            if (answer := invocation.answer) is None or answer.pause:
                return ""  # The SDK discards the output of a tool that has paused.
            if answer.mark:
                told.add(answer.mark)
        return answer.marked_text

    converted.on_invoke_tool, converted.params_json_schema, converted.strict_json_schema = invoke, tool.schema, False
    return converted


def _one_at_a_time(ctx: _Context, tool: AnyTool) -> AbstractAsyncContextManager[Any]:
    """Serialize a run's writes, so that each sees the previous one's mark. A run is known by its `usage` object."""
    return _write_locks.setdefault(id(ctx.usage), asyncio.Lock()) if may_write(tool) else nullcontext()


def _function_call(name: str, call_id: str, arguments: dict[str, Any]) -> ResponseFunctionToolCall:
    return ResponseFunctionToolCall(type="function_call", name=name, call_id=call_id, arguments=as_json(arguments))
