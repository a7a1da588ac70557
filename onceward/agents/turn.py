"""The hop that asks the model for its next turn."""

import re
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from onceward.agents.attachments import Asker, show_new_files
from onceward.agents.context_window import compact, new_window, window_limit
from onceward.agents.model_call import (
    MAX_CORRECTIONS,
    MAX_OVERFLOWS,
    NoReply,
    NotAccepted,
    available_models,
    consult,
    stuck,
)
from onceward.agents.runtime import AgentHop
from onceward.base.errors import InvalidInputError, LedgerError
from onceward.base.redaction import explain, redact
from onceward.base.serialization import round_trip
from onceward.definitions.agent import Agent
from onceward.definitions.effects import ToolError
from onceward.definitions.messages import Message, Reply, ToolSpec, Turn, Usage
from onceward.definitions.toolbox import CALL_TOOL, unwrapped
from onceward.state import facts as f
from onceward.state.conversation import as_sent
from onceward.state.run import replace
from onceward.worker.task import Task

_CUT_OFF = (
    "[Notice] Your last reply was cut off at the output limit, so it was discarded and none of its calls was run. "
    "Reply again more briefly, or split the work over several turns."
)


async def ask_model(hop: AgentHop, agent: Agent) -> list[f.Fact]:
    models = available_models(hop, agent)
    if shown := await show_new_files(hop, models, window_limit(hop, models)):
        return [shown]  # In a hop of its own, since the window may now be full.
    opening = [] if hop.state.window.seq else [await new_window(hop, agent, models)]
    turn, taken_ids = _turn(hop, agent, opening)
    if turn.results and (toolbox := hop.runtime.toolboxes.get(agent.name)):
        await hop.best_effort(partial(toolbox.observe, turn, hop.run_context()))
    try:
        fallbacks, reply = await consult(hop, models, turn, ask := Asker(hop), streams=True)
    except NotAccepted as error:
        if not _new_window_may_help(hop, error):
            raise
        try:
            return [error.failure, *await compact(hop, agent, keep_files=error.why != "refused")]
        except NoReply as second:
            raise NoReply(error.failure, *second.facts) from None
    fallbacks += ask.refusals(reply)
    usage = replace(reply.usage, turns=1)
    if reply.stop == "truncated":
        if _filled_the_window(hop, usage) and hop.state.window.overflows < MAX_OVERFLOWS:
            return [*fallbacks, f.ModelFailed(error="Its reply filled the context window.", overflow=True, usage=usage)]
        if hop.state.corrections >= MAX_CORRECTIONS:
            raise stuck("The model's replies keep being cut off: raise its max_output_tokens", usage)
        return [*fallbacks, *opening, f.ModelFailed(error="Its reply was cut off.", notice=_CUT_OFF, usage=usage)]
    objection = None
    if not reply.calls and reply.output is None and not reply.text.strip():
        objection = "The reply was empty."
    elif agent.conclude and not reply.calls:
        task = Task.of(partial(agent.conclude, turn, reply), models[0].timeout, turn.interrupted)
        if not await hop.wait_for(task) and task.abandon():
            raise NoReply if hop.cancelled_or_fenced() else stuck("The agent's conclude gave no answer in time", usage)
        match task.error:
            case None:
                reply = replace(reply, output=task.value)
            case ToolError():
                objection = redact(str(task.error)) or "That answer was not accepted."
            case LedgerError():
                raise task.error
            case _:
                raise stuck(f"The agent's conclude raised {explain(task.error)}", usage)
    return [*fallbacks, *opening, *_replied(hop, agent, replace(reply, usage=usage), taken_ids, objection)]


def _new_window_may_help(hop: AgentHop, error: NotAccepted) -> bool:
    """A new window has none of the provider's blocks, is shorter, and has today's prompt and tools.

    A rejected conversation gets one at once. Otherwise a person looks first, and each time that they send the run on it
    gets one more, so that a retry never just repeats the request.
    """
    window = hop.state.window
    if not window.seq:  # The first request is as new as can be, unless a file of the task's is to blame.
        with hop.runtime.conversations.of(hop.row, hop.state) as conversation:
            has_files = any(each.tokens for each in conversation.shown)
        if not (has_files and error.why == "refused"):
            return False
    if error.why == "rejected" and window.replies:
        return True
    since = range(hop.state.seq, max(window.seq, hop.state.reply_seq), -1)
    return any(isinstance(hop.fact(seq), f.RunStuck | f.RunForked) for seq in since)


def _filled_the_window(hop: AgentHop, usage: Usage) -> bool:
    """Tell a full window from the output limit, which servers report alike: it cuts two replies at one total."""
    last = hop.fact(hop.state.seq)
    return (
        isinstance(last, f.ModelFailed)
        and last.usage.tokens == usage.tokens
        # A model that rambles after a short prompt would do so after a shorter one.
        and usage.output_tokens < last.usage.output_tokens < last.usage.input_tokens
    )


def _turn(hop: AgentHop, agent: Agent, opening: list[f.WindowOpened]) -> tuple[Turn, set[str]]:
    with hop.runtime.conversations.of(hop.row, hop.state) as conversation:
        turn = Turn(
            number=hop.state.replies,
            system=conversation.system,
            tools=conversation.tools,
            messages=tuple(conversation.messages),
            # Copies, so that a plan which changes what it was given cannot change the cached conversation.
            results=[replace(x, load=_once(x.load), args=round_trip(x.args)) for x in conversation.results],
            heard=[as_sent(x, hop.ledger.load(hop.row.tenant, x.text)) for x in conversation.heard],
            state=round_trip(conversation.state),
            load_input=_once(lambda: agent.input.load(hop.ledger.load(hop.row.tenant, hop.fact(1).input))),
        )
        taken_ids = conversation.ids.copy()
    for window in opening:
        tools = tuple(ToolSpec(each.name, each.description, each.parameters) for each in window.tools)
        suggestions = [Message(window.suggestions)] if window.suggestions else []
        turn = replace(turn, system=window.system, tools=tools, messages=(*turn.messages, *suggestions))
    return turn, taken_ids


def _once(load: Callable[[], Any]) -> Callable[[], Any]:
    loaded: list[Any] = []

    def value() -> Any:
        if not loaded:
            loaded.append(load())
        return loaded[0]

    return value


def _replied(hop: AgentHop, agent: Agent, reply: Reply, taken_ids: set[str], fault: str | None) -> list[f.Fact]:
    try:
        state, raw = round_trip(reply.state), round_trip(reply.raw)
    except InvalidInputError as error:
        raise stuck(f"The reply's state is not JSON: {error}", reply.usage) from None
    calls, refusals = _calls(hop, agent, reply, taken_ids)
    output = None
    if not calls and fault is None:
        try:
            output = hop.ledger.store(hop.row.tenant, agent.output.store_result(_final_value(agent, reply)))
        except InvalidInputError as error:
            fault = str(error)
    fact = f.ModelReplied(
        model=reply.model,
        text=reply.text,
        calls=calls,
        nonce=secrets.token_urlsafe(12) if calls else "",
        output=output,
        correction=fault and f"{fault} That reply was not accepted as your final answer.",
        state=state,
        raw=raw,
        usage=reply.usage,
    )
    if fault and hop.state.corrections >= MAX_CORRECTIONS:
        reason = f"The model gave no valid output in {MAX_CORRECTIONS + 1} tries. {fault}"
        return [fact, f.StopRequested(status="failed", reason=reason)]
    return [fact, *refusals]


def _final_value(agent: Agent, reply: Reply) -> object:
    if reply.output is not None:
        return reply.output
    fenced = agent.output.schema and re.fullmatch(r"```(?:json)?\n(.*)```", reply.text.strip(), re.DOTALL)
    return fenced[1] if fenced else reply.text


def _calls(hop: AgentHop, agent: Agent, reply: Reply, taken_ids: set[str]) -> tuple[tuple[f.Asked, ...], list[f.Fact]]:
    calls: list[f.Asked] = []
    refusals: list[f.Fact] = []
    for number, call in enumerate(reply.calls, hop.state.calls_made + 1):
        given_id = call.id if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call.id) else f"call_{number}"
        while given_id in taken_ids:
            given_id = f"call_{number}_{secrets.token_hex(2)}"
        taken_ids.add(given_id)
        try:
            args = round_trip(call.args)
        except InvalidInputError as error:
            args = {}
            problem = f"The arguments for {call.tool!r} are not JSON: {error}. Call it again with JSON values."
            refusals.append(f.CallSettled(call=number, status="failed", error=problem))
        inner = unwrapped(args) if agent.catalog and call.tool == CALL_TOOL else None
        name, args = inner or (call.tool, args)
        via = CALL_TOOL if inner else None
        calls.append(hop.runtime.asked(agent, hop.row.tenant, number, name, args, id=given_id, via=via))
    return tuple(calls), refusals
