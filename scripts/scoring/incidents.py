"""Score the evidence, and with ONCEWARD_MODEL the diagnosis. docs/examples/incidents.md describes the folder."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

from scoring import trial

from functions.incidents import incidents, responders
from functions.incidents.investigator import investigator
from onceward import Agent, Onceward
from steps.incidents.evidence import tokens_in
from steps.incidents.survey import TOKENS

# What the evidence must show for a case's cause to be within reach. Model-labelled, from each case's `must_mention`.
# Each is a list of patterns, all of which must be found. A case may give its own as `evidence` in expected.json.
MARKS = {
    "01_oom_kill": ["OOMKilled"],
    "02_crashloop_backoff": [r"wge\b.*not found"],
    "03_cpu_throttling": [r"(?i)Limits:\ncpu: \d"],
    "06_job_failure": ["BackoffLimitExceeded", "prod-db:3333"],
    "10_KubeDeploymentReplicasMismatch": [r"Insufficient \S*gpu"],
    "12_KubePodNotReady": [r"Insufficient \S*gpu"],
    "13_Watchdog": ["always firing"],
}

JUDGE = "For each statement, in order, say whether the diagnosis says the same in meaning. Be strict."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="holds cases/ and runbooks/")


def score(arguments: argparse.Namespace) -> None:
    folder = arguments.folder.absolute()
    if not (labels := folder / "cases" / "expected.json").is_file():
        raise SystemExit(f"There is no {labels}.")
    cases = trial.chosen(list(json.loads(labels.read_text()).items()), arguments)
    model = os.environ.get("ONCEWARD_MODEL", "").strip()
    investigator.max_turns, investigator.deadline = arguments.turns, 60 * arguments.minutes
    with trial.home(arguments.keep, "ONCEWARD_INCIDENTS_") as home:
        os.environ["ONCEWARD_INCIDENTS_SETUP"] = str(_mix(folder, home))
        judges = [Agent("judge", instructions=JUDGE, output=list[bool])] if model else []
        with Onceward([incidents, *judges], roles=responders) as app:
            rows = [_score_case(app, folder / "cases" / name, case, bool(model)) for name, case in cases]
    shown = [held for held, _ in rows if held is not None]
    print(f"The evidence holds the cause, within {TOKENS:,} tokens: {sum(shown)} of {len(shown)}")
    if model:
        print(f"{model}, judged by itself, makes every statement: {sum(right for _, right in rows)} of {len(rows)}")
    else:
        print("Diagnosis: not scored. Set ONCEWARD_MODEL to score a model's.")


def _mix(folder: Path, home: Path) -> Path:
    """Every case's command output in one folder, under names that give nothing away. Earlier findings are left out."""
    (home / "output").mkdir(exist_ok=True)
    for number, path in enumerate(sorted(folder.glob("cases/*/kubectl*.txt"))):
        header, _, rest = path.read_text().partition("\n")
        call = json.loads(header)
        name = re.sub(r"[^\w-]+", " ", " ".join([call["tool_name"], *map(str, call["match_params"].values())]))
        (home / "output" / f"{name} {number}").write_text(re.sub(r'\A\{"schema_version".*\n', "", rest))
    setup = home / "incidents.toml"
    setup.write_text(f'logs = "output/*"\nrunbooks = {json.dumps(str(folder / "runbooks"), ensure_ascii=False)}\n')
    return setup


def _payload(request: dict[str, Any]) -> dict[str, Any]:
    subject = request["subject"]
    kind = subject.get("kind") or subject.get("subject_type") or "pod"
    labels = {key: subject.get(key) for key in ("namespace", "container", "node")}
    labels |= {"alertname": request["title"].rstrip("."), "job_name" if kind == "job" else kind: subject.get("name")}
    alert = {"status": "firing", "startsAt": "2025-01-01T00:00:00Z", "labels": labels}
    return {"groupKey": "case", "alerts": [alert | {"annotations": {"description": request["description"]}}]}


def _score_case(app: Onceward, folder: Path, case: dict[str, Any], judged: bool) -> tuple[bool | None, bool]:
    payload = _payload(json.loads((folder / "investigate_request.json").read_text()))
    (notice,) = app.try_tool("read_alert", {"given": payload})
    found = app.try_tool("survey", {"alerts": notice["alerts"]})
    brief = found["brief"]
    size = tokens_in(json.dumps(brief, ensure_ascii=False, separators=(",", ":")))
    # A runbook lists every possible cause, so it counts only where it says that nothing is wrong.
    lines = [line for each in brief["evidence"] for line in each["lines"]]
    text = brief["runbook"]["text"] if found["routine"] and brief["runbook"] else "\n".join(lines)
    marks = case.get("evidence") or MARKS.get(folder.name)
    held = size <= TOKENS and all(re.search(each, text) for each in marks) if marks else None
    verdict = {True: "holds the cause", False: "MISSES the cause", None: "is not labelled"}[held]
    print(f"{folder.name}: the evidence {verdict}; {size:,} tokens from {len(brief['evidence'])} sources")
    if not judged:
        return held, False
    run = app.start(incidents, payload).wait()
    trial.write_transcript(folder.name, run, *run.children())
    statements = case["must_mention"]
    if run.status != "completed":
        print(
            f"  No diagnosis: the run is {run.status}. {run.reason or ' '.join(x.reason or '' for x in run.children())}"
        )
        trial.stop(run)
        return held, False
    # The title is the alert's own words, and the timeline says everything again.
    diagnosis = run.output.partition("\n")[2].partition("Timeline (UTC):")[0]
    made = app.start("judge", {"diagnosis": diagnosis, "statements": statements}).wait().output or []
    print(f"  {sum(made)} of {len(statements)} statements made, in {run.usage.tokens:,} tokens")
    return held, made == [True] * len(statements)
