"""An app's open tools as a Pydantic AI toolset."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    ModelMessage,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
    ToolsetTool,
)
from pydantic_core import SchemaValidator, core_schema

from onceward.base.errors import ConfigurationError
from onceward.base.names import DEFAULT_TENANT
from onceward.definitions.tool import AnyTool
from onceward.integrations.jobs import History, Jobs, PerRun, carried, marks_in, may_write
from onceward.service import Onceward

_Context: TypeAlias = RunContext[Any]
_OWN_NAME = "onceward_tool"
# Onceward validates them, with the tool's own types.
_ANY_ARGUMENTS = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


def toolset(
    app: Onceward,
    *,
    job: PerRun[_Context, str],
    actor: PerRun[_Context, str | None] = None,
    tenant: PerRun[_Context, str] = DEFAULT_TENANT,
) -> AbstractToolset[Any]:
    """For `Agent(toolsets=[...])`. A call that needs a person is among the `approvals` of a `DeferredToolRequests`.

    Args:
        job: A name that a retry of the same work also has, such as a ticket's id. There is no default, since
            Pydantic AI makes up a new conversation id for a run that is given none.
        actor: Who asks. Like `job` and `tenant`, it may be a function of the `RunContext`.
    """
    return _OpenTools(Jobs(app, job, actor, tenant))


def described(tools: Iterable[AnyTool], owner: AbstractToolset[Any], ctx: _Context) -> dict[str, ToolsetTool[Any]]:
    return {
        tool.name: ToolsetTool(
            toolset=owner,
            tool_def=ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.schema,
                sequential=may_write(tool),
                metadata={_OWN_NAME: tool.name},
            ),
            max_retries=ctx.max_retries,
            args_validator=_ANY_ARGUMENTS,
        )
        for tool in tools
    }


class _OpenTools(AbstractToolset[Any]):
    def __init__(self, jobs: Jobs[_Context]) -> None:
        self._jobs = jobs

    @property
    def id(self) -> str:
        return "onceward"

    async def get_tools(self, ctx: _Context) -> dict[str, ToolsetTool[Any]]:
        for part in ctx.messages[-1].parts if ctx.messages else ():
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                await self._withdraw(ctx, part)
        return described(self._jobs.tools, self, ctx)

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: _Context, tool: ToolsetTool[Any]) -> Any:
        call, history = _locate(ctx.messages, ctx.tool_call_id or "")
        asked = call.args_as_dict() if call and ctx.tool_call_approved else tool_args
        if asked != tool_args and await asyncio.to_thread(self._jobs.is_changed, ctx, name, asked, tool_args, history):
            raise ConfigurationError(
                f"override_args would make a second call of {name!r} beside the one that was paused. "
                "Edit that one's request instead, with request.approve(args=...), and resume with a plain approval."
            )
        answer = await self._jobs.acall(ctx, name, tool_args, history)
        if answer.pause:  # Also after Pydantic AI's own approval, which Onceward does not count.
            raise ApprovalRequired(answer.pause)
        if answer.failed:
            raise ToolFailed(answer.marked_text)
        return ToolReturn(answer.content, metadata=answer.to_carry(history.told))

    async def _withdraw(self, ctx: _Context, denial: ToolReturnPart) -> None:
        """Cancel a call that Pydantic AI denied without asking the toolset, or its request would stay open."""
        call, history = _locate(ctx.messages, denial.tool_call_id)
        denied = ctx.tools.get(denial.tool_name)  # The model may know it under another name.
        name = (denied.metadata or {}).get(_OWN_NAME) if denied else None
        if call is None or all(each.name != name for each in self._jobs.tools) or marks_in([denial.content]):
            return
        if answer := await asyncio.to_thread(self._jobs.withdraw, ctx, str(name), call.args_as_dict(), history):
            if answer.failed:
                denial.content = f"{denial.model_response_str()}\n{answer.marked_text}"
            else:  # A person approved it first.
                denial.content, denial.outcome, denial.metadata = (
                    answer.content,
                    "success",
                    answer.to_carry(history.told),
                )


def _locate(messages: Sequence[ModelMessage], call_id: str) -> tuple[ToolCallPart | None, History[set[str]]]:
    """The call, and what came before it. A call that another tool makes is in no message."""
    call, before, ahead = None, messages, []
    for position, message in enumerate(messages):
        calls = [part for part in message.parts if isinstance(part, ToolCallPart)]
        for index, own in enumerate(calls):
            if own.tool_call_id == call_id:
                call, before = own, messages[:position]
                ahead = [each.args_as_dict() for each in calls[:index] if each.tool_name == own.tool_name]
    results = [part for message in before for part in message.parts if isinstance(part, ToolReturnPart)]
    told = carried(each.metadata for each in results) | marks_in(x.content for x in results if x.outcome != "success")
    return call, History(call_id, told, ahead)
