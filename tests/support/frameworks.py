"""An agent of each framework behind one interface. Each step builds it anew from saved state, as a new process would.

`start` begins a job from scratch, `say` adds a user's message, and `resume` gives the framework's own approval. Each
returns what the agent is paused on.
"""

import asyncio
import json


class PydanticAI:
    def __init__(self, site, model):
        self.site, self.model = site, model
        self.options = {}

    def start(self, job="T-1", **options):
        self.saved, self.tool_options = b"[]", {"job": job, **options}
        return self.say()

    def say(self):
        return self._run("Go")

    def resume(self, approve=True):
        answers = {each.tool_call_id: approve for each in self.output.approvals}
        return self._run(None, deferred_tool_results=self.output.build_results(approvals=answers))

    def _run(self, prompt, **options):
        from pydantic_ai import Agent, DeferredToolRequests, ModelMessagesTypeAdapter

        from onceward.integrations.pydantic_ai import toolset

        tools = toolset(self.site.app, **self.tool_options)
        model = pydantic_model(self.model.url)
        agent = Agent(model, toolsets=[tools], output_type=[str, DeferredToolRequests], **self.options)
        history = ModelMessagesTypeAdapter.validate_json(self.saved)
        result = asyncio.run(agent.run(prompt, message_history=history, **options))
        self.saved, self.output = result.all_messages_json(), result.output
        return [] if self.output == "Done" else list(self.output.metadata.values())


def pydantic_model(url):
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0)
    return OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))


class LangGraph:
    def __init__(self, site, model):
        self.site, self.model = site, model
        self.options = {}

    def start(self, job="T-1", **options):
        from langgraph.checkpoint.memory import InMemorySaver

        self.saver, self.config, self.tool_options = InMemorySaver(), {"configurable": {"thread_id": job}}, options
        return self.say()

    def say(self):
        return self._run({"messages": [{"role": "user", "content": "Go"}]})

    def resume(self, approve=True):
        from langgraph.types import Command

        return self._run(Command(resume={each.id: approve for each in self.interrupts}))

    def _run(self, value):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        from onceward.integrations.langgraph import tools

        model = ChatOpenAI(model="gpt-4o", base_url=self.model.url, api_key="none")
        self.graph = create_agent(
            model, tools(self.site.app, **self.tool_options), checkpointer=self.saver, **self.options
        )
        self.interrupts = self._invoke(value).get("__interrupt__", [])
        return [each.value for each in self.interrupts]

    def _invoke(self, value):
        return self.graph.invoke(value, self.config)


class AsyncLangGraph(LangGraph):
    loop = None  # LangChain shares one HTTP client among its models, and that belongs to one event loop.

    def _invoke(self, value):
        AsyncLangGraph.loop = self.loop or asyncio.new_event_loop()
        return self.loop.run_until_complete(self.graph.ainvoke(value, self.config))


class OpenAIAgents:
    def __init__(self, site, model):
        self.site, self.model = site, model
        self.guardrails = None

    def start(self, job="T-1", **options):
        self.items, self.tool_options = [], {"job": job, **options}
        return self.say()

    def say(self):
        return asyncio.run(self._run(self._agent(), [*self.items, {"role": "user", "content": "Go"}]))

    def resume(self, approve=True, **options):
        from agents import RunState

        async def resume():
            state = await RunState.from_string(agent := self._agent(), self.saved)
            for item in state.get_interruptions():
                (state.approve if approve else state.reject)(item, **options)
            return await self._run(agent, state)

        return asyncio.run(resume())

    def _agent(self):
        from agents import Agent, OpenAIChatCompletionsModel, set_tracing_disabled
        from openai import AsyncOpenAI

        from onceward.integrations.openai_agents import tools

        set_tracing_disabled(True)
        ours = tools(self.site.app, **self.tool_options)
        for each in ours:
            each.tool_input_guardrails = self.guardrails
        client = AsyncOpenAI(base_url=self.model.url, api_key="none")
        return Agent("clerk", model=OpenAIChatCompletionsModel("gpt-4o", client), tools=ours)

    async def _run(self, agent, input):
        from agents import Runner

        result = self.result = await Runner.run(agent, input)
        self.items = result.to_input_list()
        if result.interruptions:
            self.saved = result.to_state().to_string()
        return [json.loads(each.arguments) for each in result.interruptions]
