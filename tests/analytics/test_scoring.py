import json
import os
import runpy
import shutil
import sys
from pathlib import Path

from functions.analytics import analytics
from onceward.models import call
from tests.support.providers import Say, StandIn, in_order

SCRIPT = Path(__file__).parents[2] / "scripts" / "score_agents.py"
SPIDER = {
    "db_id": "zoo",
    "table_names_original": ["Animal", "Pen"],
    "column_names_original": [[-1, "*"], [0, "pen_id"], [1, "id"]],
    "foreign_keys": [[1, 2]],
}


def test_the_script_scores_search_and_tells_right_answers_from_wrong(tmp_path, sqlite_shop, monkeypatch, capsys):
    gold = {"gold_tables": ["zoo.animal", "zoo.pen"]}
    files = {
        "spider/tables.json": [SPIDER],
        "questions/spider_questions.json": [{"question": "Animals?"} | gold, {"question": "Weather?"} | gold],
        "questions/chinook_questions.json": [{"question": f"{each}?", "rows": [[35.5]]} for each in "ZABCDE"],
    }
    for folder in ("spider", "questions", "chinook"):
        (tmp_path / folder).mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    shutil.move(sqlite_shop.url, tmp_path / "chinook" / "chinook.sqlite")
    query = Say(calls=call("run_sql", sql="SELECT sum(total) FROM orders", purpose="Sales"))
    asks = Say(calls=call("ask_person", question="Gross?"))
    options = ["--skip=1", "--limit=4", "--turns=3", "--keep=kept"]
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "analytics", ".", *options])
    monkeypatch.setattr(analytics, "max_turns", analytics.max_turns)  # The script sets it.
    monkeypatch.syspath_prepend(SCRIPT.parent)
    replies = in_order(asks, query, Say("$35.50"), query, Say("About 35."), Say("Many."), Say("Many."), *[query] * 4)

    with StandIn("anthropic", replies) as model:
        os.environ.update(model.environment, ONCEWARD_MODEL=f"{model.name}-scored")
        runpy.run_path(str(SCRIPT), run_name="__main__")

    printed = capsys.readouterr().out
    assert "in the top 10 for 1 of 2 (50.0%)" in printed
    for verdict in ("A? right", "B? the answer leaves out", "C? no query gave", "D? waiting", "1 of 4 right"):
        assert verdict in printed
    assert "SELECT sum(total) FROM orders" in (tmp_path / "kept" / "chinook-2.txt").read_text()
    assert (tmp_path / "kept" / "ledger.db").is_file()
