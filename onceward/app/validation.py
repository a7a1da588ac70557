"""Collects an app's agents, and checks their names, webhooks and roles against each other."""

from collections import Counter
from collections.abc import Sequence

from onceward.base.errors import ConfigurationError, choices
from onceward.base.names import DEFAULT_TENANT
from onceward.definitions.agent import Agent, OpenTools, SharedLimit
from onceward.definitions.approval import Roles, members


def gather_agents(listed: Sequence[Agent], open_tools: OpenTools | None, roles: Roles) -> list[Agent]:
    """The agents listed, those that they use as tools, and the one that stands for outside callers."""
    if not isinstance(listed, Sequence) or not all(isinstance(each, Agent) for each in listed):
        raise ConfigurationError("Onceward takes a list of agents: Onceward([Agent(...), ...]).")
    agents = list(dict.fromkeys(each for agent in listed for each in agent.with_descendants()))
    if open_tools:
        if any(open_tools.name in agent.names for agent in agents):
            raise ConfigurationError(f"The name {open_tools.name!r} is that of the open tools' runs. Rename the agent.")
        agents.append(open_tools)
    names = Counter(name for agent in agents for name in agent.names)
    for name, count in names.items():
        if count > 1:
            raise ConfigurationError(f"The name {name!r} is used {count} times among the agents and their aliases.")
    for name, count in Counter(hook.name for agent in agents for hook in agent.webhooks).items():
        if count > 1:
            raise ConfigurationError(f"{count} webhooks are named {name!r}. Each needs a route of its own.")
    shared = {agent.concurrency for agent in agents if isinstance(agent.concurrency, SharedLimit)}
    for name, count in Counter(each.name for each in shared).items():
        if count > 1:
            raise ConfigurationError(f"The shared limit {name!r} has {count} sizes. Give its agents one SharedLimit.")
    for agent in agents:
        for child in agent.children.keys() - names:
            raise ConfigurationError(
                f"Agent {agent.name!r} lists {child!r} among its tools, and no agent has that name. "
                + choices(child, names)
            )
        if not callable(roles):
            _check_roles(agent, roles)
    return agents


def _check_roles(agent: Agent, roles: Roles) -> None:
    tools = [*agent.tools.values(), *(each for each in agent.undos() if not isinstance(each, str))]
    own = [(f"Tool {tool.name!r}", rule) for tool in tools for rule in tool.approvals]
    for who, rule in [*own, *(agent.catalog.approvals() if agent.catalog else ())]:
        if rule.escalate_to and not members(roles, DEFAULT_TENANT, rule.escalate_to):
            raise ConfigurationError(
                f"{who} escalates to the role {rule.escalate_to!r}, which has no members. "
                "Add it to Onceward(roles=...)."
            )
        size = len(members(roles, DEFAULT_TENANT, rule.approvers))
        if size < rule.quorum:
            has = f"only {size} of the {rule.quorum} members it needs" if size else "no members"
            raise ConfigurationError(
                f"{who} names the role {rule.approvers!r}, which has {has}. Add it to Onceward(roles=...)."
            )
