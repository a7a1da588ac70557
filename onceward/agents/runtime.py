"""An app's agents, with their tools and models."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onceward.agents.conversation import Conversations, paging_tool
from onceward.base.errors import ConfigurationError, choices
from onceward.definitions.agent import Agent
from onceward.definitions.approval import Roles
from onceward.definitions.messages import Model, Usage
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import CALL_TOOL, OpenToolbox
from onceward.ledger.store import Ledger
from onceward.models import resolve
from onceward.models.prices import Price
from onceward.state import facts as f
from onceward.worker.dispatch import Dispatcher
from onceward.worker.hop import Hop
from onceward.worker.runtime import Runtime


class AgentRuntime(Runtime):
    def __init__(
        self,
        ledger: Ledger,
        dispatcher: Dispatcher,
        roles: Roles,
        agents: Mapping[str, Agent],
        default_model: str | None,
        prices: Mapping[str, Price],
    ) -> None:
        super().__init__(ledger, dispatcher, roles)
        self.agents = agents
        """The agents, by name and by alias."""
        undos = [undo for agent in agents.values() for undo in agent.undos()]
        self.undo_names = frozenset(undo if isinstance(undo, str) else undo.name for undo in undos)
        self.default_model = default_model
        self.prices = prices
        self.toolboxes: Mapping[str, OpenToolbox] = {}
        """By the name, or alias, of each agent that has a catalog."""
        self.conversations = Conversations(ledger)

    @cached_property
    def read_result(self) -> AnyTool:
        return paging_tool(self.ledger)

    def tools_of(self, caller: str) -> "_AgentTools | None":
        agent = self.agents.get(caller)
        return _AgentTools(self, agent, agent.names, agent.scopes, self.toolboxes.get(caller)) if agent else None

    def child_of(self, agent: Agent, name: str) -> Agent | None:
        child = self.agents.get(name)
        return child if child and any(each in agent.children for each in child.names) else None

    def asked(self, agent: Agent, tenant: str, number: int, tool: str, args: Any, **details: Any) -> f.Asked:
        """Build a call's record. If the tool is not known yet, the hop that finds it corrects the call's kind."""
        found = self.known_tool(agent.name, tool, tenant)
        kind = "child" if self.child_of(agent, tool) else found.kind if found else "read"
        connectors = found.connectors if found else ()
        title = found.title_of(args) if found else None
        return f.Asked(call=number, tool=tool, args=args, kind=kind, connectors=connectors, title=title, **details)

    def models_of(self, agent: Agent, instead: str | None = None) -> list[Model]:
        """List an agent's models in fallback order. `instead` is a fork's choice, and may name one of them."""
        named: Sequence[str | Model] = agent.models or [
            each.strip() for each in (self.default_model or "").split(",") if each.strip()
        ]
        if not named and agent.without_model:
            named = [agent.without_model]
        if instead is not None:
            named = [each for each in named if isinstance(each, Model) and each.name == instead] or [instead]
        if not named:
            raise ConfigurationError(f"Agent {agent.name!r} has no model. Give it model=, or set ONCEWARD_MODEL.")
        return [each if isinstance(each, Model) else resolve(each) for each in named]

    def cost(self, model: Model, usage: Usage) -> float | None:
        return self.prices[model.name].cost(usage) if model.name in self.prices else model.cost(usage)


class AgentHop(Hop):
    runtime: AgentRuntime


@dataclass
class _AgentTools:
    runtime: AgentRuntime
    agent: Agent
    names: Sequence[str]
    scopes: Collection[str]
    catalog: OpenToolbox | None

    def declared(self, name: str) -> AnyTool | None:
        return self.agent.tool(name) or (self.runtime.read_result if name == "read_result" else None)

    def explain_missing(self, name: str) -> str:
        if self.catalog and self.agent.driver != "workflow" and self.agent.tool(CALL_TOOL):
            return f"There is no tool {name!r}. Find the right name with search_tools."
        return f"There is no tool {name!r}. {choices(name, [*self.agent.tools, *self.agent.children])}"
