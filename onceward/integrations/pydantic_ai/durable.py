"""A whole Pydantic AI agent as a workflow."""

from collections.abc import Sequence
from typing import Any, Unpack

from pydantic_ai import (
    AbstractToolset,
    Agent,
    AgentRunError,
    FunctionToolset,
    RunContext,
    ToolDefinition,
    ToolFailed,
    ToolsetTool,
    UsageLimits,
    UserPromptPart,
)
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.models import ModelRequestContext

from onceward.base.errors import ConfigurationError
from onceward.base.schemas import Shape
from onceward.base.serialization import as_text
from onceward.definitions.effects import ToolError
from onceward.definitions.tool import AnyTool, Tool
from onceward.definitions.workflow import Flow, Workflow, _Options
from onceward.integrations.pydantic_ai.hops import AgentRun, Backend, Hops, current_run, failure_of
from onceward.integrations.pydantic_ai.tools import described
from onceward.workflows.loop import SameThread

_NOT_FOR_AGENTS = ("catalog", "max_turns", "max_tokens", "max_dollars")


class OncewardDurability(BaseDurabilityCapability[Any]):
    """Inside `as_workflow`, makes each of the agent's model requests and tool calls a recorded call."""

    engine_spec = DurabilityEngineSpec(
        engine_name="Onceward",
        durable_unit_noun="hop",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-outside-durable",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        thread_wakeable_loop=False,
    )

    @property
    def in_durable_context(self) -> bool:
        return current_run.get() is not None

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name)

    async def before_model_request(self, ctx: RunContext[Any], request: ModelRequestContext) -> ModelRequestContext:
        if (run := current_run.get()) and (messages := run.flow.messages()):
            last: Any = request.messages[-1]
            last.parts = [*last.parts, *(UserPromptPart(f"{x.actor or 'A person'}: {x.text}") for x in messages)]
        return await super().before_model_request(ctx, request)


class _OwnTools(AbstractToolset[Any]):
    def __init__(self, flow: Flow, tools: Sequence[AnyTool]) -> None:
        self._flow, self._tools = flow, tools

    @property
    def id(self) -> str:
        return "onceward"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return described(self._tools, self, ctx)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (result := await self._flow.attempt(name, **tool_args)).status != "done":
            raise ToolFailed(failure_of(result))
        if result.note:  # Such as that an approver edited the call.
            return {"result": result.load(), "note": result.note, "arguments": result.args}
        return result.load()


def as_workflow(
    agent: Agent[Any, Any], *, deps: Any = None, usage_limits: UsageLimits | None = None, **options: Unpack[_Options]
) -> Workflow[[Any], Any]:
    """A workflow with the agent's name. Its input is the prompt, and its output the agent's.

    Args:
        deps: The agent's dependencies, or a function of the `Flow` that makes them.
        usage_limits: Pydantic AI's limits, which stand in for `max_turns`, `max_tokens` and `max_dollars`.
        options: Those of `@workflow`. The agent is given `tools` beside its own, with their effects and approvals.
    """
    if (durability := OncewardDurability.from_agent(agent)) is None:
        raise ConfigurationError("as_workflow needs an agent that was made with capabilities=[OncewardDurability()].")
    if refused := [name for name in _NOT_FOR_AGENTS if name in options]:
        raise ConfigurationError(
            f"as_workflow takes no {refused[0]}=. List tools in tools=, and give limits as usage_limits=."
        )
    ours = [each for each in options.get("tools", ()) if isinstance(each, Tool)]
    if len(ours) < len(options.get("tools", ())):
        raise ConfigurationError("as_workflow takes tools= as a list of @tool functions.")
    hops = Hops(_function_tools(agent))

    async def run(flow: Flow, prompt: Any) -> Any:
        current_run.set(AgentRun(flow, hops))
        try:
            with agent.using_thread_executor(SameThread()):
                result = await agent.run(
                    as_text(prompt),
                    deps=deps(flow) if callable(deps) else deps,
                    toolsets=[_OwnTools(flow, ours)],
                    usage_limits=usage_limits,
                    run_id=flow.run_id,
                    conversation_id=flow.run_id,
                )
        except AgentRunError as error:
            raise ToolError(str(error)) from error
        return result.output

    options["tools"] = [*hops.tools, *ours]
    workflow: Workflow[[Any], Any] = Workflow(run, durability.name, agent.description or "", **options)
    workflow.reads_need_its_code = True
    if isinstance(agent.output_type, type):
        workflow.output = Shape(agent.output_type, f"The output of agent {workflow.name!r}")
    return workflow


def _function_tools(agent: Agent[Any, Any]) -> list[ToolDefinition]:
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    return [tool.tool_def for leaf in leaves if isinstance(leaf, FunctionToolset) for tool in leaf.tools.values()]
