"""Kill each caller with SIGKILL just after it has paid a bank that honours no key, resume it, and count the payments.

The model is a script on loopback that gives each call a new id. Nothing is declared about the tool.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[2]))

from onceward import Flow, Onceward, Run, tool, workflow
from tests.support.chat_model import ChatModel
from tests.support.frameworks import pydantic_model

PROMPT = "Pay invoice A."
_OUTSIDE = ("ONCEWARD_", "INNGEST_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_", "SENTRY_")
_SLOW_IMPORTS = [
    "alembic.command",
    "langchain.agents",
    "langchain_openai",
    "langgraph.checkpoint.sqlite",
    "onceward.integrations.openai_agents",
    "onceward.integrations.pydantic_ai",
    "openai.resources",
    "pydantic_ai.models.openai",
    "flask",
]


def pay(invoice: str) -> str:
    """Pay an invoice."""
    with Path("bank").open("ab", buffering=0) as book:
        book.write(b"1")
        if book.tell() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    return "Paid."


# Each of these runs twice, in two processes, and says how the second ended.


def call(url: str) -> str:
    return _open_tools().call("pay", {"invoice": "A"}, key="A").status


def in_workflow(url: str) -> str:
    payment = tool(pay)

    @workflow(tools=[payment])
    async def settle(flow: Flow, invoice: str) -> str:
        return await flow.call(payment, invoice=invoice)

    return _outcome(Onceward([settle]).start(settle, "A", key="A").wait())


def pydantic_ai(url: str, *, ours: bool) -> str:
    """Its messages are saved after every step, and the next run goes on from them."""
    from pydantic_ai import Agent, DeferredToolRequests, ModelMessagesTypeAdapter

    from onceward.integrations.pydantic_ai import toolset

    tools: Any = {"toolsets": [toolset(_open_tools(), job="A")]} if ours else {"tools": [pay]}
    agent = Agent(pydantic_model(url), output_type=[str, DeferredToolRequests], **tools)
    saved = Path("messages.json")

    async def run() -> Any:
        history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else None
        async with agent.iter(None if history else PROMPT, message_history=history) as steps:
            async for _ in steps:
                saved.write_bytes(steps.all_messages_json())
        return steps.result.output

    output = asyncio.run(run())
    return "completed" if output == "Done" else next(iter(output.metadata.values()))["status"]


def durable_pydantic_ai(url: str) -> str:
    from pydantic_ai import Agent

    from onceward.integrations.pydantic_ai import OncewardDurability, as_workflow

    clerk = as_workflow(Agent(pydantic_model(url), name="clerk", tools=[pay], capabilities=[OncewardDurability()]))
    return _outcome(Onceward([clerk]).start(clerk, PROMPT, key="A").wait())


def langgraph(url: str, *, ours: bool) -> str:
    """Every step is checkpointed before the next, and the thread is resumed with no input."""
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver

    from onceward.integrations.langgraph import tools

    model, config = ChatOpenAI(model="gpt-4o", base_url=url, api_key="none"), {"configurable": {"thread_id": "A"}}
    with SqliteSaver.from_conn_string("graph.db") as saver:
        graph = create_agent(model, tools(_open_tools()) if ours else [pay], checkpointer=saver)
        value = None if graph.get_state(config).next else {"messages": [{"role": "user", "content": PROMPT}]}
        state = graph.invoke(value, config, durability="sync")
    return state["__interrupt__"][0].value["status"] if "__interrupt__" in state else "completed"


def openai_agents(url: str, *, ours: bool) -> str:
    """It has a session on disk, and is run again in that session."""
    from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    from onceward.integrations.openai_agents import tools

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("gpt-4o", AsyncOpenAI(base_url=url, api_key="none"))
    agent = Agent("clerk", model=model, tools=tools(_open_tools(), job="A") if ours else [function_tool(pay)])
    result = Runner.run_sync(agent, PROMPT, session=SQLiteSession("A", "session.db"))
    return json.loads(result.interruptions[0].arguments)["status"] if result.interruptions else "completed"


CALLERS: dict[str, Callable[[str], str]] = {
    "app.call": call,
    "workflow": in_workflow,
    "Pydantic AI in a run": durable_pydantic_ai,
    "Pydantic AI": partial(pydantic_ai, ours=True),
    "LangGraph": partial(langgraph, ours=True),
    "OpenAI Agents": partial(openai_agents, ours=True),
    "Pydantic AI alone": partial(pydantic_ai, ours=False),
    "LangGraph alone": partial(langgraph, ours=False),
    "OpenAI Agents alone": partial(openai_agents, ours=False),
}


def _open_tools() -> Onceward:
    return Onceward(tools=[tool(pay)])


def _outcome(run: Run) -> str:
    return "unknown" if run.waiting_for == ["unknown_outcome"] else run.status


def _attempt(name: str, url: str, folder: str) -> None:
    os.chdir(folder)
    Path("outcome").write_text(CALLERS[name](url))


def trial(name: str, url: str) -> tuple[int, str]:
    """The number of payments, and how the resumed caller ended."""
    with tempfile.TemporaryDirectory() as folder:
        for expected in (-signal.SIGKILL, 0):
            process = multiprocessing.Process(target=_attempt, args=(name, url, folder), daemon=True)
            process.start()
            process.join(120)
            if process.exitcode != expected:
                raise SystemExit(f"A process of {name} ended with {process.exitcode}, not {expected}.")
        return Path(folder, "bank").stat().st_size, Path(folder, "outcome").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=CALLERS, default=list(CALLERS))
    options = parser.parse_args()
    for name in [each for each in os.environ if each.startswith(_OUTSIDE)]:
        del os.environ[name]
    os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", DO_NOT_TRACK="1")
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(_SLOW_IMPORTS)
    with ChatModel(("pay", {"invoice": "A"})).served() as model:
        for name in options.only:
            payments, outcomes = zip(*(trial(name, model.url) for _ in range(options.trials)), strict=True)
            ends = ", ".join(f"{outcome} {times}" for outcome, times in Counter(outcomes).items())
            print(f"{name}: paid twice {sum(each > 1 for each in payments)} of {options.trials}; {ends}", flush=True)


if __name__ == "__main__":
    main()
