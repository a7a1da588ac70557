import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from connectors.warehouse import settings
from functions.analytics import analytics
from onceward.models import call
from tests.conftest import missing
from tests.support.providers import Say, StandIn, in_order

ROOT = Path(__file__).parents[2]
CHART = """
import json, os, pandas
frame = pandas.DataFrame(**json.load(open({file!r})))
os.makedirs("out", exist_ok=True)
frame.plot.bar(x=frame.columns[0]).figure.savefig("out/chart.png")
print(round(frame.iloc[:, 1].sum(), 2), [name for name in os.environ if "ONCEWARD" in name])
"""


@pytest.fixture
def model():
    with StandIn("anthropic") as provider:
        os.environ.update(provider.environment, ONCEWARD_MODEL=f"{provider.name}-{os.urandom(4).hex()}")
        yield provider


def saved(run, ending):
    (file,) = [each for each in run.files() if each.path.endswith(ending)]
    with run.open_file(file.path) as stream:
        return stream.read()


def test_without_a_model_it_shows_the_tables_of_the_example_and_takes_another_question(laptop):
    run = laptop.start(analytics, "Which carrier delivers late most often?").wait()
    assert run.output.split("\n\n")[1].startswith("shipments\n")
    assert "ONCEWARD_MODEL" in run.output
    assert "Check these" not in run.output

    run.steer("What do customers complain about?")

    assert run.wait().output.split("\n\n")[1].startswith("support_tickets\n")


def test_without_a_model_a_wrong_setting_fails_the_run_with_its_cause(laptop):
    os.environ[settings.DATABASE] = "absent.db"

    run = laptop.start(analytics, "Orders?").wait()

    assert run.status == "failed"
    assert "absent.db cannot be read" in run.reason


def test_the_answer_carries_its_sql_its_warnings_and_its_doubtful_figures(laptop, sqlite_shop, model):
    inflated = "SELECT sum(total) FROM orders JOIN lines ON order_id = id"
    model.respond = in_order(
        Say(calls=[call("look_up_values", table="lines", column="item"), call("check_sql", sql=inflated)]),
        Say(
            calls=[call("run_sql", sql=inflated, purpose="Sales"), call("run_sql", sql="DROP TABLE lines", purpose="")]
        ),
        Say("Sales were 66, up 17.5%."),
    )

    output = laptop.start(analytics, "What were our sales?").wait().output

    assert output.startswith(
        "Sales were 66, up 17.5%.\n\nCheck these figures, which no query or script returned: 17.5%"
    )
    assert "Query 1: Sales\n1 row from lines, orders in " in output
    assert f"aggregate before joining.\n\n    {inflated}" in output
    assert "DROP" not in output


def test_the_whole_result_is_saved_and_the_model_gets_a_preview(laptop, sqlite_shop, model):
    os.environ["ONCEWARD_ANALYTICS_MAX_ROWS"] = "80"
    sql = "SELECT a.name, a.country, -1 FROM customers a, lines b, lines c, lines d"
    model.respond = in_order(Say(calls=call("run_sql", sql=sql, purpose="../All\nof it")))

    run = laptop.start(analytics, "Everything").wait()

    seen, rows = json.loads(model.requests[1].results[0].text), json.loads(saved(run, ".json"))["data"]
    assert (len(seen["preview"]), seen["preview_is_whole"], len(rows)) == (20, False, 80)
    assert ["=1+1", "NA", -1] in rows
    assert "'=1+1,NA,-1" in saved(run, ".csv").decode().splitlines()
    assert saved(run, ".sql").decode() == f"-- ../All of it\n{sql}\n"
    assert "Warning: Cut at the limit on rows" in run.output


@pytest.mark.parametrize(
    ("earlier", "advice"),
    [
        ([], "call search_tables now"),
        ([Say(calls=call("run_sql", sql="SELECT 1 FROM sales", purpose=""))], "call search_tables now"),
        ([Say(calls=call("search_tables", query="orders"))], "call run_sql with your query now"),
    ],
)
def test_an_answer_that_rests_on_no_query_is_sent_back(laptop, sqlite_shop, model, earlier, advice):
    query = Say(calls=call("run_sql", sql="SELECT sum(total) FROM orders", purpose="Sales"))
    model.respond = in_order(*earlier, Say("SELECT sum(total) FROM orders gives 900."), query, Say("Sales were 35.5."))

    run = laptop.start(analytics, "What were our sales?").wait()

    assert advice in model.requests[-2].text
    assert run.output.startswith("Sales were 35.5.\n\nQuery 1: Sales")


def test_a_second_answer_without_a_query_or_a_figure_is_given_under_a_notice(laptop, model):
    model.respond = in_order(Say("I answer questions."), Say("I answer questions about your data."))

    output = laptop.start(analytics, "What can you do?").wait().output

    assert output == "No query was run, so this is not a finding from the data.\n\nI answer questions about your data."


def test_a_run_fails_rather_than_give_figures_that_rest_on_no_query(laptop, model):
    model.respond = in_order(*[Say("Sales were 900.")] * 4)

    run = laptop.start(analytics, "What were our sales?").wait()

    assert run.status == "failed"
    assert "No query has run" in run.reason


def test_a_model_is_not_pointed_to_a_search_for_tools_that_can_find_none(laptop, sqlite_shop, model):
    model.respond = in_order(Say(calls=call("run_query", sql="SELECT 1")))

    laptop.start(analytics, "Orders").wait()

    assert not {"search_tools", "call_tool"} & set(model.requests[0].tools)
    assert "run_sql" in model.requests[1].results[0].text


def test_a_refused_query_comes_back_with_its_tables_columns_and_the_dialect(laptop, sqlite_shop, model):
    sql = "SELECT sum(amount) FROM orders"
    model.respond = in_order(Say(calls=[call("check_sql", sql=sql), call("run_sql", sql=sql, purpose="")]))

    laptop.start(analytics, "Sales").wait()

    checked, ran = (each.text for each in model.requests[1].results)
    assert checked == ran
    assert re.search(r"no such column: amount\. orders has id, .*total.* only sqlite's syntax", ran)


def test_a_model_cannot_ask_as_someone_else(laptop, sqlite_shop, model):
    os.environ[settings.LOGINS] = json.dumps({"default/ana": sqlite_shop.url})
    as_ana = {"sql": "SELECT * FROM orders", "asker": "ana"}
    calls = [call("call_tool", name="warehouse.run_sql", arguments=as_ana), call("run_sql", purpose="", **as_ana)]
    model.respond = in_order(Say(calls=[*calls, call("run_sql", sql=as_ana["sql"], purpose="")]))

    laptop.start(analytics, "Orders", actor="bo").wait()

    assert [each.error for each in model.requests[1].results] == [True] * 3
    assert "'default/bo' has no login" in model.requests[1].results[2].text


def chart_it(laptop, model, question, sql):
    """Search, query, ask; and after a restart, draw what the query saved."""
    if not shutil.which("bwrap"):
        missing("bubblewrap", "apt install bubblewrap")
    model.respond = in_order(
        Say(calls=call("search_tables", query=question)),
        Say(calls=call("run_sql", sql=sql, purpose=question)),
        Say(calls=call("ask_person", question="Bars or a line?")),
    )
    run = laptop.start(analytics, question).wait()
    tables, result = (json.loads(each.results[0].text) for each in model.requests[1:])

    def draw(request):
        if request.number == 3:
            return Say(calls=call("run_python", code=CHART.format(file=result["file"])))
        return Say(f"In all: {json.loads(request.results[0].text)['stdout']}")

    model.respond = draw
    run = laptop.deploy(analytics).run(run.id)
    run.steer("Bars.")

    assert set(result["tables"]) <= {each["name"] for each in tables["tables"]}
    assert saved(run.wait(), "out/chart.png").startswith(b"\x89PNG")
    assert sql in run.output
    assert "Check these" not in run.output
    return run.output.splitlines()[0]


@pytest.mark.slow
def test_a_question_goes_from_search_to_sql_to_a_chart_across_a_restart(laptop, sqlite_shop, model):
    sql = "SELECT item, sum(amount) FROM lines GROUP BY 1"

    assert chart_it(laptop, model, "Amounts by item", sql) == "In all: 35.5 []"


@pytest.mark.slow
def test_a_chinook_question_goes_from_search_to_sql_to_a_chart(laptop, model):
    folder = Path(os.environ.get("ONCEWARD_TEST_DATA", "absent"), "warehouse")
    if not folder.is_dir():
        pytest.skip("ONCEWARD_TEST_DATA names no folder that holds warehouse/.")
    os.environ[settings.DATABASE] = str(folder / "chinook" / "chinook.sqlite")
    case = json.loads((folder / "questions" / "chinook_questions.json").read_text())[0]

    said = chart_it(laptop, model, case["question"], case["gold_sql"])

    assert said == f"In all: {round(sum(row[1] for row in case['rows']), 2)} []"


@pytest.mark.slow
def test_the_largest_result_arrives_whole_from_a_server_over_http_which_logs_its_asker(laptop, sqlite_shop, model):
    token = {settings.TOKEN: "a-long-random-text-0123456789"}
    sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, printf('%.80c', 'x') FROM n"
    model.respond = in_order(Say(calls=call("run_sql", sql=sql, purpose="Many")))
    with subprocess.Popen(
        [sys.executable, "-m", "connectors.warehouse", "--http", "0"],
        env=os.environ | token | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            os.environ.update(token | {settings.URL: server.stdout.readline().strip().partition("=")[2]})
            os.environ[settings.DATABASE] = "known only to the server"
            run = laptop.start(analytics, "Count", actor="ana").wait()
        finally:
            server.kill()
        log = server.stderr.read()

    assert 6_999_000 < len(saved(run, ".json")) < 7_001_000
    assert "Cut at the limit on bytes" in run.output
    assert '"asker": "ana"' in log
