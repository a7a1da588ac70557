"""The `tools` commands, which try a tool and maintain the catalog."""

from dataclasses import asdict
from typing import Annotated

import typer

from onceward import Agent, NotFoundError, Onceward
from onceward.base.names import DEFAULT_TENANT
from onceward.base.serialization import clip
from onceward.base.units import count
from onceward.catalog import runtime
from onceward.catalog.runtime import OpenCatalog
from onceward.cli.command import As, ExitCode, Json, Tenant, login_name, open_app, parse_object
from onceward.cli.output import Screen, warn

group = typer.Typer(help="Try tools outside a run, and look after the catalog.", rich_markup_mode=None)

AgentName = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Whose tools, if agents differ.")]


@group.command()
def call(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A read tool.")],
    arguments: Annotated[str, typer.Argument(metavar="JSON", help="Its arguments, as an object.")] = "{}",
    agent: AgentName = None,
    tenant: Tenant = DEFAULT_TENANT,
    actor: As = None,
    json: Json = False,
) -> None:
    """Run a read tool, and print its result. Nothing is recorded."""
    screen = Screen(json)
    args = parse_object(arguments, "The second argument")
    with open_app() as app:
        result = app.try_tool(name, args, agent=agent, tenant=tenant, actor=actor or login_name())
    screen.json(result)
    screen.value(result)


@group.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="What you want done, or a tool's name.")],
    limit: Annotated[int, typer.Option("--limit", metavar="N", min=1, max=20, help="How many matches.")] = 5,
    agent: AgentName = None,
    tenant: Tenant = DEFAULT_TENANT,
    actor: As = None,
    json: Json = False,
) -> None:
    """Show what an agent would find in its catalog."""
    screen = Screen(json)
    with open_app() as app:
        (owner, catalog), *others = _catalogs(app, agent).items()
        if any(each is not catalog or other.scopes != owner.scopes for other, each in others):
            warn(f"Searching as the agent {owner.name}. Choose another with --agent.")
        found = catalog.search(query, limit, app._outside_a_run(tenant, actor or login_name()), owner.scopes)
    screen.json(found)
    for tool in found["tools"]:
        marks = [mark.replace("_", " ") for mark in ("writes", "may_need_approval", "weak_match") if tool.get(mark)]
        screen.say(tool["name"] + (f" ({', '.join(marks)})" if marks else ""), "bold")
        screen.say(f"  {clip(' '.join(tool['description'].split()), screen.width - 2)}")
    if "advice" in found:
        screen.say(found["advice"], "yellow")
    for name, why in found.get("unavailable", {}).items():
        screen.say(f"Not searched: {name}. {why}", "yellow")


@group.command()
def lint(agent: AgentName = None, tenant: Tenant = DEFAULT_TENANT, actor: As = None, json: Json = False) -> int:
    """Find poor and confusable descriptions, broken schemas and rules that match nothing. Exits 1 if there are any."""
    screen = Screen(json)
    with open_app() as app:
        ctx = app._outside_a_run(tenant, actor or login_name())
        catalogs = dict.fromkeys(_catalogs(app, agent).values())
        found = list(dict.fromkeys(finding for each in catalogs for finding in runtime.findings(each, ctx)))
    screen.json([asdict(each) for each in found])
    for each in found:
        screen.say(f"{each.name}: {each.problem} {each.remedy}")
    if not found:
        screen.say("Nothing to mend.")
    return ExitCode.FAILED if found else ExitCode.OK


@group.command()
def refresh(tenant: Tenant = DEFAULT_TENANT, actor: As = None, json: Json = False) -> int:
    """List and index every catalog now. Exits 1 if a source fails, which keeps its last listing."""
    screen = Screen(json)
    with open_app() as app:
        report = app.refresh_tools(tenant=tenant, actor=actor or login_name())
    screen.json([asdict(each) for each in report])
    for each in report:
        line = f"{each.source}: {count(each.tools, 'tool')}"
        screen.say(f"{line} kept. {each.error}" if each.error else line, "red" if each.error else "")
    if not report:
        screen.say("No agent has a catalog.")
    return ExitCode.FAILED if any(each.error for each in report) else ExitCode.OK


def _catalogs(app: Onceward, agent: str | None) -> dict[Agent, OpenCatalog]:
    agents = [app._agent(agent)] if agent else app.agents.values()
    if not (found := {each: app._services.catalogs[each.name] for each in agents if each.catalog}):
        who = f"The agent {agent!r} has no" if agent else "No agent has a"
        raise NotFoundError(f"{who} catalog. Add one with Agent(catalog=Catalog([...])).")
    return found
