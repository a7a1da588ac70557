"""Score table search, and with ONCEWARD_MODEL the agent's answers. docs/examples/analytics.md describes the folder."""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scoring import trial

from connectors.warehouse import settings
from connectors.warehouse.dbt import read_dbt
from connectors.warehouse.search import TableSearch
from connectors.warehouse.tables import Column, ForeignKey, Table
from functions.analytics import analytics
from functions.analytics.citations import unsupported_figures
from onceward import Onceward, Run

Case = dict[str, Any]

_NO_HELP = "Nobody can answer. Take the most usual reading, and say which."
_MOST_QUESTIONS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="holds questions/, and spider/, dbt/ or chinook/")
    parser.add_argument("--embedder", help="also score hybrid search, such as with 'local'")


def score(arguments: argparse.Namespace) -> None:
    folder = arguments.folder.absolute()
    spider, dbt, chinook = (_cases(folder, name) for name in ("spider", "dbt", "chinook"))
    if not (spider or dbt or chinook):
        raise SystemExit(f"{folder} has no questions/spider_questions.json, nor those of dbt or chinook.")
    for embedder in dict.fromkeys([None, arguments.embedder]):
        kind = "hybrid" if embedder else "lexical"
        if spider:
            _score_spider(list(_spider_tables(folder / "spider" / "tables.json")), spider, embedder, kind)
        if dbt:
            _score_dbt(read_dbt(folder / "dbt"), dbt, embedder, kind)
    if chinook and os.environ.get("ONCEWARD_MODEL", "").strip():
        _score_answers(folder / "chinook" / "chinook.sqlite", chinook, arguments)
    elif chinook:
        print("Chinook: not scored. Set ONCEWARD_MODEL to score a model's answers.")


def _cases(folder: Path, name: str) -> list[Case]:
    path = folder / "questions" / f"{name}_questions.json"
    return json.loads(path.read_bytes()) if path.is_file() else []


def _spider_tables(path: Path) -> Iterator[Table]:
    """As a live database would give them: a schema for each, original names and foreign keys, no descriptions."""
    for database in json.loads(path.read_bytes()):
        schema, names, columns = database["db_id"], database["table_names_original"], database["column_names_original"]
        references = [(*columns[own], *columns[other]) for own, other in database["foreign_keys"]]
        for number, name in enumerate(names):
            links = [ForeignKey((a,), f"{schema}.{names[to]}", (b,)) for of, a, to, b in references if of == number]
            yield Table(schema, name, tuple(Column(each) for of, each in columns if of == number), links=tuple(links))


def _score_spider(tables: list[Table], cases: list[Case], embedder: str | None, kind: str) -> None:
    search = TableSearch(tables, embedder)
    found = [[hit.name.lower() for hit in search.search(case["question"], 10)] for case in cases]
    gold = [{name.lower() for name in case["gold_tables"]} for case in cases]
    for k in (10, 5):
        right = sum(wanted <= set(names[:k]) for wanted, names in zip(gold, found, strict=True))
        share = f"{right} of {len(cases)} ({right / len(cases):.1%})"
        print(f"Spider, {kind}, {len(tables)} tables: all the right ones in the top {k} for {share}")


def _score_dbt(tables: list[Table], cases: list[Case], embedder: str | None, kind: str) -> None:
    search = TableSearch(tables, embedder)
    right = sum(
        any(hit.name.rpartition(".")[2] in case["any_of_models"] for hit in search.search(case["question"], 5))
        for case in cases
    )
    print(f"dbt, {kind}, {len(tables)} tables: a right model in the top 5 for {right} of {len(cases)}")


def _score_answers(database: Path, cases: list[Case], arguments: argparse.Namespace) -> None:
    numbered = trial.chosen(list(enumerate(cases, 1)), arguments)
    analytics.max_turns = arguments.turns
    with trial.home(arguments.keep, "ONCEWARD_ANALYTICS_"):
        os.environ.update({settings.DATABASE: str(database), settings.EMBEDDER: arguments.embedder or ""})
        with Onceward([analytics]) as app:
            right = sum(_is_answered(app, number, case, arguments.minutes) for number, case in numbered)
    print(f"Chinook, {os.environ['ONCEWARD_MODEL']}: {right} of {len(numbered)} right")


def _is_answered(app: Onceward, number: int, case: Case, minutes: float) -> bool:
    """Each expected value must be in the model's own words, and each expected row in one query's result."""
    run = app.start(analytics, case["question"], deadline=60 * minutes).wait()
    for _ in range(_MOST_QUESTIONS):
        if "input" in run.waiting_for:
            run.steer(_NO_HELP)
            run.wait()
    if run.status != "completed":
        verdict = f"{run.status}: {run.reason or ', '.join(run.waiting_for)}"
        trial.stop(run)
    elif not any(all(_holds(rows, wanted) for wanted in case["rows"]) for rows in _results(run)):
        verdict = "no query gave the expected rows"
    elif not all(_states(run.output.partition("\n\nQuery 1: ")[0], cell) for row in case["rows"] for cell in row):
        verdict = "the answer leaves out an expected value"
    else:
        verdict = "right"
    trial.write_transcript(f"chinook-{number}", run)
    cost = "" if run.usage.dollars is None else f", ${run.usage.dollars:.3f}"
    print(f"  {case['question']} {verdict} ({run.usage.turns} turns, {run.usage.tokens:,} tokens{cost})")
    return verdict == "right"


def _results(run: Run) -> Iterator[list[list[Any]]]:
    for file in run.files():
        if file.path.startswith("results/") and file.path.endswith(".json"):
            with run.open_file(file.path) as stream:
                yield json.load(stream)["data"]


def _holds(rows: list[list[Any]], wanted: list[Any]) -> bool:
    """Further columns and rows do no harm, and a name may be split over two columns."""
    return any(all(_states(" ".join(map(str, row)), cell) for cell in wanted) for row in rows)


def _states(text: str, cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.casefold() in text.casefold()
    return not unsupported_figures(f"{cell:.2f}", [text])
