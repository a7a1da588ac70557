"""Opens context windows: the first, and by the compaction hop each later one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from onceward.agents.attachments import carried_files
from onceward.agents.children import offered_as_tool
from onceward.agents.model_call import MAX_OVERFLOWS, NoReply, NotAccepted, available_models, consult
from onceward.agents.runtime import AgentHop
from onceward.base.serialization import as_json
from onceward.definitions.agent import Agent
from onceward.definitions.messages import Message, Model, Reply, Turn
from onceward.state import conversation as compaction
from onceward.state import facts as f
from onceward.state.conversation import preview, shown
from onceward.state.run import CHARACTERS_PER_TOKEN

_USABLE_SHARE = 0.75  # The rest is for the reply, and for the error in the estimate.
_SMALLEST = 500


def window_limit(hop: AgentHop, models: list[Model]) -> int:
    limit = int(min(model.context_window for model in models) * _USABLE_SHARE)
    return max(min(limit, hop.state.window.ceiling or limit), _SMALLEST)


def _answer_instruction(schema: Mapping[str, Any]) -> str:
    """Word the prompt's last line. A small model answers a prompt that ends in a schema with that schema."""
    keys = f", an object with the keys {', '.join(schema['properties'])}" if schema.get("properties") else ""
    return f"When you have finished, reply with nothing but the answer itself as JSON{keys}. Never repeat the schema."


async def new_window(hop: AgentHop, agent: Agent, models: list[Model]) -> f.WindowOpened:
    """Open a context window with the agent's current prompt and tools."""
    system = agent.instructions
    if schema := agent.output.schema:
        system += (
            f"\n\nYour final answer must match this JSON Schema:\n{as_json(schema)}\n\n{_answer_instruction(schema)}"
        )
    tools = dict(agent.tools)
    # An agent without tools may be on a model that takes none.
    if tools or agent.children or hop.fact(1).input.blob:
        tools.setdefault(hop.runtime.read_result.name, hop.runtime.read_result)
    offered = [
        f.Offered(name=each.name, description=each.description, parameters=each.schema) for each in tools.values()
    ]
    offered += [offered_as_tool(hop.runtime.agents[name]) for name in agent.children]
    limit = window_limit(hop, models)
    suggestions = None
    if toolbox := hop.runtime.toolboxes.get(agent.name):
        task = preview(hop.fact(1).input)
        suggestions = await hop.best_effort(partial(toolbox.suggest, task, hop.run_context(), agent.scopes))
    return f.WindowOpened(system=system.strip(), tools=tuple(offered), limit=limit, suggestions=suggestions)


async def compact(hop: AgentHop, agent: Agent, *, keep_files: bool = True) -> list[f.Fact]:
    """Summarize the conversation into a new window. No call is open, so none is separated from its result."""
    models = available_models(hop, agent)
    window = await new_window(hop, agent, models)
    room = window.limit * CHARACTERS_PER_TOKEN // 2 ** max(hop.state.window.overflows - 1, 0)
    fallbacks, reply, room = await _summarize(hop, models, room)
    with hop.runtime.conversations.of(hop.row, hop.state) as conversation:
        summary = reply.text.strip() or compaction.digest(conversation, room // 10)
        opening, steers, writes = compaction.opening(conversation, shown(hop.fact(1).input, 1), summary, room // 2)
        files = carried_files(conversation, window.limit if keep_files else 0, hop.state.window.overflows)
    carried = {"shown": files, "steers": steers.lines, "steers_dropped": steers.dropped}
    carried |= {"writes": writes.lines, "writes_dropped": writes.dropped}
    return [*fallbacks, window.model_copy(update={"opening": opening, "usage": reply.usage} | carried)]


async def _summarize(hop: AgentHop, models: list[Model], room: int) -> tuple[list[f.Fact], Reply, int]:
    """Return failures, a summary and the size that fitted. Any rejection may be an unrecognized overflow."""
    failures: list[f.Fact] = []
    while True:
        with hop.runtime.conversations.of(hop.row, hop.state) as conversation:
            record = compaction.transcript(conversation.messages, room)
        turn = Turn(number=hop.state.replies, system=compaction.SUMMARY_INSTRUCTIONS, messages=[Message(record)])
        try:
            fallbacks, reply = await consult(hop, models, turn, lambda model, turn: model._begin_summary(turn))
        except NotAccepted as error:
            if error.why == "refused":
                return [*failures, error.failure], Reply(), room
            room = min(room, len(record)) // 2
            if len(failures) >= MAX_OVERFLOWS or room < _SMALLEST * CHARACTERS_PER_TOKEN:
                raise NoReply(*failures, *error.facts) from None
            failures.append(error.failure)
        else:
            return [*failures, *fallbacks], reply, room
