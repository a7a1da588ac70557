"""The first look, by rules: everything that an alert's labels lead to, cut down to one brief."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pydantic import BaseModel

from connectors.alerts import Alert
from connectors.production.kubernetes import Kind, Verb
from onceward import Context, Read, ToolError, redact, tool
from steps.incidents import lookups
from steps.incidents.evidence import Evidence, Excerpt, condensed, select, tokens_in
from steps.incidents.logs import lines_of, log_files
from steps.incidents.runbooks import Runbook, runbook_for, words_of
from steps.incidents.setup import RemedyParameter, Setup, load_setup

TOKENS = 4000
MAX_FILES = 100

_MINUTES = 60
_WORKLOADS: dict[str, Kind] = {
    "deployment": "deployment",
    "statefulset": "statefulset",
    "daemonset": "daemonset",
    "job_name": "job",
}
_KINDS: dict[str, Kind] = {"pod": "pod", **_WORKLOADS, "persistentvolumeclaim": "persistentvolumeclaim"}
_SUBJECTS = (*_KINDS, "service", "service_name", "app")
_MACHINES = ("node", "host", "server_name", "instance", "job")
# What Kubernetes adds to a workload's name, in its alphabet without vowels.
_POD_SUFFIX = re.compile(r"(-[b-df-hj-np-tv-z2-9]{8,10})?-[b-df-hj-np-tv-z2-9]{5}$")

Lookup = tuple[str, Callable[[], list[Evidence] | Evidence]]


class Brief(BaseModel):
    """What the investigation starts from."""

    alerts: list[str]
    runbook: Runbook | None = None
    evidence: list[Excerpt] = []
    failed_lookups: list[str] = []
    actions: dict[str, str] = {}
    parameters: dict[str, dict[str, RemedyParameter]] = {}
    """Each action's parameters, against which a proposed remedy is checked."""
    history: list[str] = []
    engineer_said: list[str] = []
    round: int = 1


class Survey(BaseModel):
    brief: Brief
    routine: bool
    example: bool


@tool(effect=Read(), timeout="10m")
def survey(ctx: Context, alerts: list[Alert]) -> Survey:
    """Gather the runbook, recent changes, metrics, logs and cluster state that some alerts point to."""
    setup, names = load_setup(ctx.tenant), [each.name for each in alerts]
    brief = Brief(alerts=[_described(each) for each in alerts])
    try:
        brief.runbook = runbook_for(setup, alerts[0].name, alerts[0].runbook_url, limit=2000)
    except ToolError as error:
        brief.failed_lookups.append(f"runbook: {error}")
    if all(name in setup.routine for name in names):
        return Survey(brief=brief, routine=True, example=setup.is_example)
    for name, action in setup.actions.items():
        if action.is_for(names):
            typed = "; ".join(f"{argument}: {kind}" for argument, kind in action.arguments.items())
            brief.actions[name] = f"{action.description} Arguments: {typed or 'none'}."
            brief.parameters[name] = action.arguments
    sources, failures = _look_up(dict(_lookups(setup, alerts)))
    brief.failed_lookups += failures[:8] + [f"and {len(failures) - 8} more"] * (len(failures) > 8)
    room = max(TOKENS - tokens_in(brief.model_dump_json()), TOKENS // 4)
    words = {word for name in names for word in words_of(name) if len(word) > 2} - {"kube", "pod", "high", "not", "the"}
    brief.evidence = select(sources, room, _subjects(alerts), words)
    return Survey(brief=brief, routine=False, example=setup.is_example)


def _described(alert: Alert) -> str:
    labels = ", ".join(f"{name}={value}" for name, value in alert.labels.items() if name != "alertname")
    return f"{alert.name} since {alert.since:%Y-%m-%dT%H:%M:%SZ}. {alert.summary} {labels}".strip()[:700]


def _subjects(alerts: Sequence[Alert]) -> set[str]:
    """Name the alerts' workloads. A machine runs many, so it is the subject only if no workload is named."""
    for labels in (_SUBJECTS, _MACHINES):
        values = {each.labels[label] for each in alerts for label in labels if each.labels.get(label)}
        if values:
            return {_POD_SUFFIX.sub("", value.partition(":")[0]) or value for value in values}
    return set()


def _look_up(planned: dict[str, Callable[[], list[Evidence] | Evidence]]) -> tuple[list[Evidence], list[str]]:
    sources, failures = [], []
    with ThreadPoolExecutor(4) as pool:
        for name, future in [(name, pool.submit(lookup)) for name, lookup in planned.items()]:
            try:
                found = future.result()
                sources += found if isinstance(found, list) else [found]
            except Exception as error:  # One failing source must not lose the others' evidence.
                failures.append(redact(f"{name[:80]}: {error}", 260))
    return sources, failures


def _lookups(setup: Setup, alerts: Sequence[Alert]) -> Iterator[Lookup]:
    if setup.changes:
        yield "recent changes", partial(lookups.changes, setup)
    for alert in alerts:
        if setup.prometheus and alert.query:
            yield f"prometheus: {alert.query}", partial(lookups.metrics, setup, alert.query, _MINUTES)
        if setup.loki and (labels := [each for each in setup.loki.labels if each in alert.labels]):
            query = "{" + ",".join(f"{each}={json.dumps(alert.labels[each])}" for each in labels) + "}"
            yield f"loki: {query}", partial(lookups.streams, setup, query, _MINUTES)
        if setup.kubernetes:
            yield from _in_cluster(setup, alert)
    if setup.prometheus:
        yield "prometheus: up == 0", partial(lookups.metrics, setup, "up == 0", _MINUTES)
    files = log_files(setup)
    for name, path in list(files.items())[:MAX_FILES]:
        yield name, partial(condensed, name, lines_of(path))
    if setup.logs and not 0 < len(files) <= MAX_FILES:
        yield "log files", partial(_fail, f"{len(files)} match {', '.join(setup.logs)}; up to {MAX_FILES} are read.")


def _fail(why: str) -> Evidence:
    raise ToolError(why)


def _in_cluster(setup: Setup, alert: Alert) -> Iterator[Lookup]:
    namespace = alert.labels.get("namespace", "")
    named = {kind: alert.labels[label] for label, kind in _KINDS.items() if label in alert.labels}
    if not named and "node" in alert.labels:
        named = {"node": alert.labels["node"]}
    further: dict[Kind, list[Verb]] = {"pod": ["logs", "previous_logs"], "deployment": ["history"]}
    for kind, name in named.items():
        verbs: list[Verb] = ["describe", *further.get(kind, [])]
        for verb in verbs:
            yield f"kubectl {verb} {kind} {name}", partial(lookups.cluster, setup, verb, kind, name, namespace)
        if kind in _WORKLOADS.values():
            yield f"kubectl: the pods of {name}", partial(_unready_pod, setup, name, namespace)


def _unready_pod(setup: Setup, workload: str, namespace: str) -> list[Evidence]:
    """A workload's status shows only that pods are missing, so the first unready pod is read for the cause."""
    listing = lookups.cluster(setup, "get", "pod", "", namespace)
    listing.lines = [each for each in listing.lines if each.text.startswith(f"{workload}-")]
    rows = [each.text.split() for each in listing.lines]
    unready = [row[0] for row in rows if row[2] != "Completed" and len(set(row[1].split("/"))) > 1]
    if not unready:
        return [listing]
    verbs: list[Verb] = ["describe", "logs", "previous_logs"]
    found = [listing]
    for verb in verbs:
        try:
            found.append(lookups.cluster(setup, verb, "pod", unready[0], namespace))
        except ToolError as error:
            found.append(Evidence(f"kubectl {verb} pod {unready[0]}", [], True, f"The look-up failed. {error}"[:260]))
    return found
