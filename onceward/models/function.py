"""Drives an agent by code, through the same ledger and gates as a language model."""

import inspect
from collections.abc import Awaitable, Callable
from types import EllipsisType
from typing import Any, Concatenate, ParamSpec, overload

from onceward.base.threads import run_sync
from onceward.base.units import Duration, positive_seconds
from onceward.definitions.agent import Agent
from onceward.definitions.context import Context
from onceward.definitions.messages import Model, ModelError, Reply, ToolCall, Turn, Usage
from onceward.definitions.tool import AnyTool, Tool

P = ParamSpec("P")


class FunctionModel(Model):
    """`plan(turn)` returns each reply. It may run more than once for a turn, so it must not write.

    A ToolError out of `plan` fails the run with that message. Any other exception leaves it stuck until a retry.
    """

    name = "function"

    def __init__(
        self,
        plan: Callable[[Turn], Reply | Awaitable[Reply]],
        *,
        context_window: int = 200_000,
        timeout: Duration = "10m",
    ) -> None:
        self._plan = plan
        self.timeout = positive_seconds(timeout, "FunctionModel's timeout")
        self.context_window = context_window

    def summarize(self, turn: Turn) -> Reply:
        return Reply()

    def cost(self, usage: Usage) -> float:
        return 0.0

    def reply(self, turn: Turn) -> Reply:
        answer: Reply = run_sync(self._call_plan(turn))
        return answer

    def _begin_reply(self, turn: Turn) -> Reply | Awaitable[Reply]:
        return self._call_plan(turn) if type(self).reply is FunctionModel.reply else self.reply(turn)

    def _call_plan(self, turn: Turn) -> Reply | Awaitable[Reply]:
        async def awaited(answer: Awaitable[Reply]) -> Reply:
            return _checked(await answer, turn)

        answer = self._plan(turn)
        return awaited(answer) if inspect.isawaitable(answer) else _checked(answer, turn)


def _checked(answer: object, turn: Turn) -> Reply:
    if not isinstance(answer, Reply):
        raise ModelError(f"The plan returned {type(answer).__name__} on turn {turn.number}. Return reply(...).")
    return answer


@overload
def call(tool: Tool[Concatenate[Context, P], Any], /, *args: P.args, **kwargs: P.kwargs) -> ToolCall: ...
@overload
def call(tool: Tool[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> ToolCall: ...
@overload
def call(tool: str | Agent, /, **kwargs: Any) -> ToolCall: ...
def call(tool: str | AnyTool | Agent, /, *args: Any, **kwargs: Any) -> ToolCall:
    """`call(pay, invoice="A-1")`, which a type checker checks; or by name, `call("pay", invoice="A-1")`."""
    if isinstance(tool, Tool):
        return ToolCall(tool.name, tool.named(args, kwargs))
    if args:
        raise TypeError("A call by name, or of an agent, takes its arguments by name.")
    return ToolCall(tool if isinstance(tool, str) else tool.name, kwargs)


def reply(
    text: str | ToolCall | EllipsisType = ..., /, *calls: ToolCall, output: Any = None, state: Any = None
) -> Reply:
    """A turn. With no calls it ends the run, with `output` or else `text`. `state` is the next `turn.state`."""
    # Ending with nothing to say is the plan's choice, unlike a text that turns out to be blank.
    if isinstance(text, EllipsisType):
        return reply("", *calls, output="" if output is None and not calls else output, state=state)
    if isinstance(text, ToolCall):
        return reply("", text, *calls, output=output, state=state)
    if not isinstance(text, str) or not all(isinstance(each, ToolCall) for each in calls):
        raise TypeError("reply takes text and then calls, as in reply('Paying.', *calls). Give a value as output=.")
    return Reply(text, calls, output, state)
