"""The command, the filters, saved recordings and the call from pytest."""

import io
from contextlib import redirect_stderr
from hashlib import sha256
from pathlib import Path

import pytest

from onceward import Agent, Approval, Context, InvalidInputError, Read, tool
from onceward.cli.program import execute
from onceward.models import FunctionModel, call, reply
from onceward.replay import ReplayError, replay, replay_test
from tests.cli.desk import Desk, Stream
from tests.replay.desks import Talker, app_of, clerk, in_turns, refunding
from tests.support.pictures import picture


@pytest.fixture
def desk(monkeypatch, shop):
    desk = Desk(monkeypatch)

    def deploy(share):
        models = [FunctionModel(refunding(share)), Talker(refunding(0.1), "thrifty")]
        desk.agents = [Agent("clerk", model=models, tools=[shop.order(), shop.refund(above=1000)])]

    desk.deploy = deploy
    deploy(1)
    return desk


def start(desk, *options):
    return desk("run", "clerk", "A-1", "--json", *options).json["id"]


def test_the_command_shows_each_run_and_the_sum_and_exits_1_on_a_difference(desk):
    first, second = start(desk), start(desk)
    assert "2 runs: 2 same." in desk("replay", first, second).words

    desk.deploy(2)
    said = desk("replay", "--agent", "clerk", "--since", "7d", exits=1)

    assert f"{first} (clerk): different changed: refund" in said.words
    assert "cents: 900 -> 1800 needs the approval of finance; before, none" in said.words
    assert "Writes: 2 changed. 2 would need an approval; 0 did." in said.words
    assert said.err == ""


def test_the_command_prints_json_and_takes_another_model(desk):
    run = start(desk)

    report = desk("replay", run, "--model", "thrifty", "--json", exits=1).json

    assert report["runs"][0]["writes"][0]["arguments"] == {"cents": [900, 90]}
    assert (report["ok"], report["totals"]["writes"]["changed"]) == (False, 1)
    assert (report["totals"]["usage_before"]["dollars"], report["totals"]["usage_after"]["dollars"]) == (0, 0.003)


def test_a_terminal_is_shown_a_progress_bar(desk, monkeypatch):
    start(desk), start(desk)
    monkeypatch.setenv("TERM", "xterm")
    desk._module.app = desk.app()

    with redirect_stderr(terminal := Stream(terminal=True)):
        assert execute(["replay", "--limit", "2"], out := io.StringIO()) == 0

    assert "1/2" in terminal.text()
    assert "1/2" not in out.getvalue()


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "Name the runs"),
        (["run_aaaaaaaaaaaaaaaa"], "There is no run"),
        (["nowhere"], "no recording"),
        (["--agent", "clerc"], "There is no agent"),
        (["--since", "lately"], "since"),
        (["--status", "done"], "There is no status"),
        (["--limit", "1", "--model", "nobody"], "No provider serves"),
        (["run_aaaaaaaaaaaaaaaa", "--limit", "1"], "not both"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(desk, arguments, says):
    assert says in desk("replay", *arguments, exits=2).words


def test_an_erased_run_is_skipped_by_a_filter_and_an_error_by_name_and_the_rest_are_played(desk):
    erased, kept = start(desk), start(desk)
    with desk.app() as app:
        app.erase(erased)

    by_filter, by_name = desk("replay", "--limit", "9", "--json"), desk("replay", erased, kept, "--json", exits=1)

    assert [each["verdict"] for each in by_filter.json["runs"]] == ["skipped", "same"]
    assert [each["verdict"] for each in by_name.json["runs"]] == ["error", "same"]
    assert "has been erased" in by_name.json["runs"][0]["reason"]


def test_another_persons_private_run_is_refused_or_left_out_and_not_saved(desk):
    @tool(effect=Read())
    def inbox(ctx: Context) -> str:
        """Read my mail."""
        return ctx.as_actor()

    desk.agents = [Agent("clerk", model=FunctionModel(in_turns(reply(call("inbox")), reply("Read."))), tools=[inbox])]
    run = start(desk, "--as", "ana")

    assert "personal access of 'ana'" in desk("replay", run, "--save", "out", exits=1).words
    assert "No runs match." in desk("replay", "--agent", "clerk", "--save", "out").words
    assert not Path("out").exists()
    assert "1 run: 1 same." in desk("replay", "--agent", "clerk", "--as", "ana").words


def test_filters_choose_by_age_agent_status_tenant_and_number(harness, shop):
    done = FunctionModel(lambda turn: reply("Done."))
    app = harness.deploy(app_of(Agent("clerk", model=done), Agent("other", model=done)))
    old = app.start("clerk", "Go").wait()
    harness.advance("8d")
    new, other = app.start("clerk", "Go").wait(), app.start("other", "Go").wait()
    foreign = app.start("clerk", "Go", tenant="acme").wait()
    running = app.start("other", "Go")

    def chosen(**filters):
        return [each.run_id for each in replay(app, **filters).runs]

    assert chosen(agent="clerk") == [old.id, new.id]
    assert chosen(since="7d", status="completed") == [new.id, other.id]
    assert chosen(tenant="acme") == [foreign.id]
    latest = replay(app, limit=1)
    assert [(each.run_id, each.verdict) for each in latest.runs] == [(running.id, "skipped")]
    assert "Older runs match too" in str(latest)


def test_a_saved_recording_is_a_test_without_the_ledger_with_its_files_and_large_results(harness, shop, tmp_path):
    @tool(effect=Read())
    def scan(ctx: Context) -> str:
        """Scan."""
        ctx.files.write("scan.txt", "big")
        return "x" * 50_000

    def app(divisor):
        def plan(turn):
            if turn.number == 1:
                return reply(call("refund", number="A-1", cents=len(turn.results[0].value) // divisor))
            return reply("Done.") if turn.number else reply(call("scan"))

        rule = Approval("finance", when=lambda ctx, args: ctx.files.read_text("scan.txt") != "big")
        agent = Agent("clerk", model=FunctionModel(plan), tools=[scan, shop.refund(approval=rule)])
        return app_of(agent, home=tmp_path / "elsewhere")

    run = harness.deploy(app(1)).start("clerk", "Go").wait()
    replay(app(1), run, save="recordings")

    assert replay_test(app(1), "recordings").runs[0].run_id == run.id
    with pytest.raises(ReplayError) as failure:
        replay_test(app(2), Path("recordings") / f"{run.id}.json")

    assert str(failure.value).endswith(
        f'{run.id} (clerk): different\n  changed: refund {{"number":"A-1","cents":25000}}\n    cents: 50000 -> 25000'
    )
    assert not (tmp_path / "elsewhere").exists()


def test_a_test_that_plays_no_run_fails(harness, shop):
    app = harness.deploy(clerk(refunding(), shop.order(), shop.refund()))

    with pytest.raises(ReplayError, match="No runs match"):
        replay_test(app, agent="clerk")
    with pytest.raises(InvalidInputError, match="not both"):
        replay_test(app, "recordings", agent="clerk")


def test_a_file_that_is_no_recording_or_an_agent_that_is_gone_fails_that_run_alone(harness, shop):
    done = FunctionModel(lambda turn: reply("Done."))
    app = harness.deploy(app_of(Agent("clerk", model=done), Agent("other", model=done)))
    gone, kept = app.start("other", "Go").wait(), app.start("clerk", "Go").wait()
    Path("trail.jsonl").write_text("".join(app.export(kept.id)))
    Path("list.json").write_text("[]")

    report = replay(app_of(Agent("desk", model=done, aliases=["clerk"])), "trail.jsonl", "list.json", gone, kept)

    assert [each.verdict for each in report.runs] == ["error", "error", "error", "same"]
    assert "--save" in report.runs[0].reason
    assert "no longer defined" in report.runs[2].reason


@pytest.mark.slow
def test_a_model_sees_the_pictures_of_a_saved_run_again(harness):
    @tool(effect=Read())
    def draw(ctx: Context) -> None:
        """Draw a chart."""
        ctx.files.write("chart.png", picture(color="blue"))
        ctx.files.show("chart.png")

    def look(turn):
        seen = [[x.path, sha256(x.read()).hexdigest()] for each in turn.messages for x in getattr(each, "files", ())]
        return reply(output=seen) if turn.number else reply(call("draw"))

    (model := Talker(look)).vision = True
    app = clerk(model, draw)
    run = harness.deploy(app).start("clerk", "Look", files={"photo.png": picture()}).wait()
    run.steer("And this", files={"more.png": picture(color="green")})
    replay(app, run.wait(), save="recordings")

    (result,) = replay_test(app, "recordings").runs

    assert [path for path, _ in result.after.output] == ["photo.png", "chart.png", "more.png"]


@pytest.mark.slow
def test_runs_are_read_from_either_database(embedded, shop):
    agent = Agent("clerk", model=FunctionModel(refunding()), tools=[shop.order(), shop.refund()])
    run = embedded.start(agent, "A-1").wait(30)

    assert [each.run_id for each in replay_test(embedded.app, since="1h").runs] == [run.id]
    assert shop.ran == ["order", "refund"]
