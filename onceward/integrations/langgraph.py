"""An app's open tools for LangGraph and LangChain agents."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt

from onceward.base.errors import ConfigurationError
from onceward.base.names import DEFAULT_TENANT
from onceward.base.serialization import as_text
from onceward.definitions.tool import AnyTool
from onceward.integrations.jobs import Answer, History, Jobs, PerRun, carried
from onceward.service import Onceward

__all__ = ["tools"]

_Runtime: TypeAlias = ToolRuntime[Any, Any]
# LangChain passes arguments by keyword, beside its own `config` and `runtime`, so one of a tool's would be lost.
_ARGUMENTS = "onceward_arguments"


def tools(
    app: Onceward,
    *,
    job: PerRun[_Runtime, str] | None = None,
    actor: PerRun[_Runtime, str | None] = None,
    tenant: PerRun[_Runtime, str] = DEFAULT_TENANT,
    messages_key: str = "messages",
) -> list[BaseTool]:
    """For `create_agent` or a `ToolNode`. A call that needs a person is an interrupt.

    Args:
        job: A name that a retry of the same work also has. The default is the `thread_id`.
        actor: Who asks. Like `job` and `tenant`, it may be a function of the `ToolRuntime`.
        messages_key: Where the graph's state holds the conversation.
    """
    jobs = Jobs(app, _thread_id if job is None else job, actor, tenant)
    return [_convert(each, jobs, messages_key) for each in jobs.tools]


class _Tool(StructuredTool):
    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[str, ...], dict[str, Any]]:
        arguments = dict(tool_input)
        if (runtime := arguments.pop("onceward_runtime", None)) is None:
            raise ConfigurationError(f"Tool {self.name!r} needs the graph's state. Run it in a ToolNode or an agent.")
        return (), {"onceward_runtime": runtime, _ARGUMENTS: arguments}


def _convert(tool: AnyTool, jobs: Jobs[_Runtime], messages_key: str) -> BaseTool:
    # The value that resumes an interrupt is ignored: only Onceward's record says whether the call may go on.
    def call(onceward_runtime: ToolRuntime, **given: Any) -> ToolMessage:
        history = _history(onceward_runtime, messages_key)
        while (answer := jobs.call(onceward_runtime, tool.name, given[_ARGUMENTS], history)).pause:
            interrupt(answer.pause)
        return _message(tool, onceward_runtime, history, answer)

    async def acall(onceward_runtime: ToolRuntime, **given: Any) -> ToolMessage:
        history = _history(onceward_runtime, messages_key)
        while (answer := await jobs.acall(onceward_runtime, tool.name, given[_ARGUMENTS], history)).pause:
            interrupt(answer.pause)
        return _message(tool, onceward_runtime, history, answer)

    return _Tool(name=tool.name, description=tool.description, args_schema=tool.schema, func=call, coroutine=acall)


def _thread_id(runtime: _Runtime) -> str:
    if (thread := runtime.config.get("configurable", {}).get("thread_id")) is None:
        raise ConfigurationError(
            "A retry of this graph could not be recognized. Give it a thread_id in its config, or tools(app, job=...)."
        )
    return str(thread)


def _history(runtime: _Runtime, key: str) -> History[set[str]]:
    state = runtime.state
    messages: Sequence[Any] = (
        state
        if isinstance(state, list)
        else state.get(key, ())
        if isinstance(state, Mapping)
        else getattr(state, key, ())
    )
    for position, message in reversed(list(enumerate(messages))):
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        for index, own in enumerate(calls):
            if own["id"] == runtime.tool_call_id:
                artifacts = (each.artifact for each in messages[:position] if isinstance(each, ToolMessage))
                ahead = [each["args"] for each in calls[:index] if each["name"] == own["name"]]
                return History(own["id"] or "", carried(artifacts), ahead)
    raise ConfigurationError(
        f"The graph's state has no message with this tool call under {key!r}, so a new call cannot be told from a "
        "repeat. Name the conversation's place with tools(app, messages_key=...)."
    )


def _message(tool: AnyTool, runtime: _Runtime, history: History[set[str]], answer: Answer) -> ToolMessage:
    return ToolMessage(
        as_text(answer.content),
        name=tool.name,
        tool_call_id=runtime.tool_call_id,
        status="error" if answer.failed else "success",
        artifact=answer.to_carry(history.told),
    )
