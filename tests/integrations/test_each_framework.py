"""What is particular to one framework."""

import pytest

from onceward import Approval, ConfigurationError, tool
from tests.support.frameworks import LangGraph, OpenAIAgents, PydanticAI

pytestmark = pytest.mark.slow

PAY = ("pay", {"invoice": "A"})


@tool
def reverse(invoice: str) -> str:
    return "Reversed."


@pytest.fixture
def gated(laptop, model, bank):
    model.turns = [PAY]
    return laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])


def approve(app):
    (request,) = app.approvals()
    request.approve(actor="ana")
    app.run(request.run_id).wait()


def test_a_denial_in_pydantic_ai_withdraws_the_request_and_the_model_can_ask_anew(gated, laptop, model, bank):
    model.turns = [PAY, PAY]
    agent = PydanticAI(laptop, model)
    (first,) = agent.start()
    (second,) = agent.resume(approve=False)
    assert gated.run(first["run_id"]).status == "cancelled"
    assert [each.run_id for each in gated.approvals()] == [second["run_id"]]
    assert bank.payments == []


def test_a_denial_in_pydantic_ai_that_comes_after_the_write_does_not_hide_it(gated, laptop, model):
    agent = PydanticAI(laptop, model)
    agent.start()
    approve(gated)
    assert agent.resume(approve=False) == []
    assert '"receipt":1' in model.told[0]
    assert "denied" not in model.told[0]


@pytest.mark.parametrize("framework", [LangGraph, OpenAIAgents])
def test_a_rejection_in_the_other_frameworks_decides_nothing(framework, gated, laptop, model):
    agent = framework(laptop, model)
    assert agent.start() == agent.resume(approve=False)
    approve(gated)
    assert agent.resume(approve=False) == []
    assert '"receipt":1' in model.told[0]


def test_langgraph_resumes_with_no_value(gated, laptop, model):
    agent = LangGraph(laptop, model)
    agent.start()
    assert agent.graph.invoke(None, agent.config)["__interrupt__"]
    approve(gated)
    assert agent.graph.invoke(None, agent.config)["messages"][-1].content == "Done"


def test_a_write_is_remembered_after_its_messages_are_trimmed(laptop, model, bank):
    from langchain_core.messages import RemoveMessage

    laptop.deploy(tools=[bank.tool(), reverse])
    model.turns = [PAY, ("reverse", {"invoice": "A"})]
    agent = LangGraph(laptop, model)
    agent.start()
    payment = agent.graph.get_state(agent.config).values["messages"][1:3]
    agent.graph.update_state(agent.config, {"messages": [RemoveMessage(each.id) for each in payment]})
    model.turns = [PAY]
    assert [each["status"] for each in agent.say()] == ["waiting"]


def _tool_node(app, state_type, **options):
    from langgraph.graph import START, StateGraph
    from langgraph.prebuilt import ToolNode

    from onceward.integrations.langgraph import tools

    node = ToolNode(tools(app, **options), messages_key="chat")
    return StateGraph(state_type).add_node("tools", node).add_edge(START, "tools").compile()


def test_a_graph_must_name_its_job_and_where_its_messages_are(laptop, bank):
    from langchain_core.messages import AIMessage

    app = laptop.deploy(tools=[bank.tool()])
    state = {"chat": [AIMessage("", tool_calls=[{"id": "1", "name": "pay", "args": {"invoice": "A"}}])]}
    with pytest.raises(ConfigurationError, match="thread_id"):
        _tool_node(app, dict, messages_key="chat").invoke(state)
    with pytest.raises(ConfigurationError, match="messages_key"):
        _tool_node(app, dict, job="T-1").invoke(state)
    assert bank.payments == []
    assert _tool_node(app, dict, job="T-1", messages_key="chat").invoke(state)["chat"][0].content == '{"receipt":1}'


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
def test_a_job_without_a_name_is_refused(framework, gated, laptop, model):
    with pytest.raises(Exception, match="The job's name is None"):
        framework(laptop, model).start(job=lambda ctx: None)
    assert gated.runs() == []


def test_an_openai_guardrail_runs_before_the_write(laptop, model, bank):
    from agents import ToolGuardrailFunctionOutput, tool_input_guardrail

    app = laptop.deploy(tools=[bank.tool()])
    model.turns = [PAY]
    agent = OpenAIAgents(laptop, model)
    agent.guardrails = [tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("No."))]
    agent.start()
    assert (model.told, app.runs()) == (["No."], [])


def test_openai_usage_counts_only_the_real_model(gated, laptop, model):
    agent = OpenAIAgents(laptop, model)
    agent.start()
    approve(gated)
    agent.resume()
    usage = agent.result.context_wrapper.usage
    assert (usage.requests, usage.total_tokens) == (2, 220)


def test_always_approve_cannot_skip_the_wait(gated, laptop, model, bank):
    agent = OpenAIAgents(laptop, model)
    (pause,) = agent.start()
    with pytest.raises(Exception, match="always_approve"):
        agent.resume(always_approve=True)
    assert (agent.resume(), bank.payments) == ([pause], [])


def test_a_denial_of_the_agents_own_tool_is_not_taken_for_one_of_a_like_name(gated, laptop, model):
    from pydantic_ai import Tool

    model.turns = [[PAY, ("confirm_pay", PAY[1])]]
    agent = PydanticAI(laptop, model)
    agent.options = {"tools": [Tool(lambda invoice: "Confirmed.", name="confirm_pay", requires_approval=True)]}
    agent.start()
    approve(gated)
    answers = {each.tool_call_id: each.tool_name == "pay" for each in agent.output.approvals}
    agent._run(None, deferred_tool_results=agent.output.build_results(approvals=answers))
    assert sorted("denied" in each for each in model.told) == [False, True]


def test_a_denial_in_pydantic_ai_withdraws_the_request_of_a_renamed_tool(gated, laptop, model, monkeypatch):
    from onceward.integrations import pydantic_ai

    plain = pydantic_ai.toolset
    monkeypatch.setattr(pydantic_ai, "toolset", lambda *args, **kw: plain(*args, **kw).renamed({"settle": "pay"}))
    model.turns = [("settle", PAY[1])]
    agent = PydanticAI(laptop, model)
    assert len(agent.start()) == 1
    assert (agent.resume(approve=False), gated.approvals()) == ([], [])


def test_arguments_overridden_in_pydantic_ai_make_no_second_call(laptop, model, bank):
    from pydantic_ai import ToolApproved

    laptop.deploy(tools=[bank.tool(approval=Approval("finance", when=lambda ctx, args: args.cents > 50))])
    model.turns = [PAY]
    agent = PydanticAI(laptop, model)
    (first,) = agent.start()
    (same,) = agent.resume(ToolApproved(override_args={"invoice": "A", "cents": 100}))
    assert same["run_id"] == first["run_id"]
    with pytest.raises(ConfigurationError, match="override_args"):
        agent.resume(ToolApproved(override_args={"invoice": "A", "cents": 5}))
    assert bank.payments == []
