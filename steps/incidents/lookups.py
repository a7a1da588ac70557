"""The read-only tools that the investigating model finds by search."""

from collections import deque
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import Field

from connectors.production.commands import output_of
from connectors.production.kubernetes import Kind, Verb
from connectors.production.monitoring import MAX_ENTRIES
from onceward import Context, Read, Tool, ToolError, tool
from steps.incidents.evidence import Evidence, Excerpt, condensed, select, verbatim
from steps.incidents.logs import lines_of, log_file
from steps.incidents.runbooks import Runbook, runbook_for
from steps.incidents.setup import KnownCause, Setup, load_setup

TOKENS = 2500

Minutes = Annotated[int, Field(ge=1, le=10_080)]
_Part = TypeVar("_Part")


def metrics(setup: Setup, query: str, minutes: int) -> Evidence:
    return verbatim(
        f"prometheus: {query}", _required(setup.prometheus, "prometheus").history(query, minutes), targeted=True
    )


def streams(setup: Setup, query: str, minutes: int) -> Evidence:
    lines = _required(setup.loki, "loki").entries(query, minutes)
    evidence = condensed(f"loki: {query}", lines, targeted=True)
    if len(lines) >= MAX_ENTRIES:
        evidence.note += f" Only the latest {MAX_ENTRIES:,} entries were read: filter the query to see further back."
    return evidence


def cluster(setup: Setup, verb: Verb, kind: Kind, name: str, namespace: str) -> Evidence:
    lines = _required(setup.kubernetes, "kubernetes").read(verb, kind, name, namespace).splitlines()
    source = " ".join(filter(None, ["kubectl", verb, kind, name, namespace and f"in {namespace}"]))
    return (condensed if verb.endswith("logs") else verbatim)(source, lines, targeted=True)


def changes(setup: Setup) -> Evidence:
    where = _required(setup.changes, "changes")
    if isinstance(where, str):
        return verbatim("recent changes", deque(lines_of(setup.folder / where), 20), targeted=True)
    return verbatim("recent changes", output_of(where, 30, setup.folder).splitlines()[:20], targeted=True)


def _required(part: _Part | None, name: str) -> _Part:
    if part is None:
        raise ToolError(f"The team has not set up `{name}`, so nothing can be looked up there.")
    return part


def _shown(evidence: Evidence) -> Excerpt:
    return select([evidence], TOKENS)[0]


@tool(effect=Read())
def query_prometheus(ctx: Context, query: str, minutes: Minutes = 60) -> Excerpt:
    """Query Prometheus metrics over time: error rate, latency, CPU, memory, disk, saturation, targets that are down.

    Args:
        query: PromQL. Each series comes back with its first, lowest, highest and last value.
        minutes: How far back to look.
    """
    return _shown(metrics(load_setup(ctx.tenant), query, minutes))


@tool(effect=Read())
def query_loki(ctx: Context, query: str, minutes: Minutes = 60) -> Excerpt:
    """Search the logs in Loki, condensed to templates and counts.

    Args:
        query: LogQL, such as {app="api"} |= "timeout".
        minutes: How far back to look.
    """
    return _shown(streams(load_setup(ctx.tenant), query, minutes))


@tool(effect=Read())
def kubectl(ctx: Context, verb: Verb, kind: Kind = "pod", name: str = "", namespace: str = "") -> Excerpt:
    """Read the Kubernetes cluster: list or describe pods, deployments and nodes; container logs; events; rollouts.

    Args:
        verb: previous_logs are those of a container that crashed, warnings are events, and history lists rollouts.
        kind: The kind of resource.
        name: Leave it out to list all of the kind.
        namespace: Where the resource is.
    """
    return _shown(cluster(load_setup(ctx.tenant), verb, kind, name, namespace))


@tool(effect=Read())
def search_log_file(ctx: Context, file: str, containing: str = "") -> Excerpt:
    """Search a log file on disk, condensed to templates with counts, times and line numbers.

    Args:
        file: Its name. A wrong one is answered with the list of files.
        containing: Keep only the lines with this text, in any letter case.
    """
    wanted = containing.lower()
    # A line that does not match is blanked rather than dropped, so that the numbers stay those of the file.
    lines = (line if wanted in line.lower() else "" for line in lines_of(log_file(load_setup(ctx.tenant), file)))
    return _shown(condensed(file, lines, targeted=True))


@tool(effect=Read())
def read_log_lines(
    ctx: Context, file: str, line: Annotated[int, Field(ge=1)], around: Annotated[int, Field(ge=0, le=25)] = 8
) -> Excerpt:
    """Read the raw lines around a line number of a log file, such as a whole stack trace.

    Args:
        file: Its name.
        line: As given in square brackets.
        around: How many lines before and after.
    """
    lines = islice(
        enumerate(lines_of(log_file(load_setup(ctx.tenant), file)), 1), max(line - around - 1, 0), line + around
    )
    return _shown(verbatim(file, (f"[line {number}] {text}" for number, text in lines), targeted=True))


@tool(effect=Read())
def recent_changes(ctx: Context) -> Excerpt:
    """List recent deploys, releases and configuration changes."""
    return _shown(changes(load_setup(ctx.tenant)))


@tool(effect=Read())
def find_runbook(ctx: Context, name: str) -> Runbook:
    """Read the team's runbook for an alert: what it means, how to diagnose it and how to mitigate it.

    Args:
        name: The alert's name, or words like it.
    """
    if (runbook := runbook_for(load_setup(ctx.tenant), name)) is None:
        raise ToolError(f"No runbook has a name like {name!r:.200}.")
    return runbook


@tool(effect=Read())
def list_known_causes(ctx: Context) -> list[KnownCause]:
    """List the causes that the team has written down, each with the pattern that shows it."""
    return load_setup(ctx.tenant).causes


LOOKUPS: list[Tool[..., Any]] = [
    query_prometheus,
    query_loki,
    kubectl,
    search_log_file,
    read_log_lines,
    recent_changes,
    find_runbook,
    list_known_causes,
]
