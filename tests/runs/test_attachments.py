"""Files that come with messages and results, and what is stored of them."""

import base64
from functools import partial

import pytest
from sqlalchemy import update

from onceward import (
    Agent,
    Context,
    Delivery,
    Flow,
    InvalidInputError,
    LedgerError,
    Onceward,
    Read,
    Start,
    Steer,
    ToolError,
    tool,
    workflow,
)
from onceward.app.triggers import receive
from onceward.ledger import schema
from onceward.models import FunctionModel, call, reply
from onceward.replay import replay
from onceward.sandbox import Sandbox
from onceward.testing import crash_test
from tests.support.bank import Gate, Script
from tests.support.pictures import Viewer, opened, pdf, picture, texts_of


def held(run):
    found = {}
    for file in run.files():
        with run.open_file(file.path) as content:
            found[file.path] = content.read()
    return found


def test_a_batch_is_named_to_the_model_and_none_of_it_is_opened(laptop, monkeypatch):
    app = laptop.deploy(Agent("clerk", model=(model := Viewer())))
    blobs, opens = app._ledger.blobs, []
    monkeypatch.setattr(blobs, "open", partial(lambda real, *key: opens.append(key) or real(*key), blobs.open))
    run = app.start("clerk", "Book these.", files={f"{n:02}.pdf": f"%PDF-{n}" for n in range(21)}).wait(30)
    assert (run.status, model.files) == ("completed", [])
    assert "[21 files are in the workspace, too many to show: 00.pdf, 01.pdf" in model.text
    assert {digest for _, digest in opens}.isdisjoint(each.digest for each in run.files())


def test_a_plan_is_given_the_paths_of_a_messages_files_and_nothing_is_decoded(laptop):
    plan = FunctionModel(lambda turn: reply(output=[file.path for each in turn.heard for file in each.files]))
    run = laptop.start(Agent("clerk", model=plan), files={"a.png": picture()}).wait(30)
    run.steer("", files={"b.png": picture((3000, 9)), "/workspace/c.txt": "c"})
    assert run.wait(30).output == ["b.png", "c.txt"]
    assert "files.shown" not in [each.kind for each in run.facts()]


def test_a_messages_files_and_those_of_a_call_under_way_are_both_kept(laptop):
    gate = Gate()

    @tool(effect=Read())
    def save(ctx: Context) -> None:
        """Save a file."""
        ctx.files.write("mine.txt", "tool")
        gate()

    run = laptop.start(Agent("clerk", model=(model := Viewer(call(save))), tools=[save]), files={"a.txt": "old"})
    gate.wait()
    run.steer("Use these.", files={"a.txt": "new", "b.txt": "b"})
    gate.open()
    assert held(run.wait(30)) == {"a.txt": b"new", "b.txt": b"b", "mine.txt": b"tool"}
    assert model.turns[-1].messages[-1].text.splitlines() == [
        "Use these.",
        "[a.txt (3 bytes) is in the workspace.]",
        "[b.txt (1 byte) is in the workspace.]",
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"../a": ""}, "not a path inside"),
        ({"a.txt/b": ""}, "both a file and a folder"),
        ({"b": 1}, "must be text, bytes"),
        (["a"], "maps each name"),
        (dict.fromkeys(map(str, range(101)), ""), "at most 100 files"),
    ],
)
def test_a_message_whose_files_do_not_fit_is_refused_whole(laptop, files, cause):
    run = laptop.start(Agent("clerk", model=Script()), files={"a.txt": "a"}).wait(30)
    with pytest.raises(InvalidInputError, match=cause):
        run.steer("Here.", files=files)
    assert (run.status, run.snapshot().view().messages, held(run)) == ("completed", 0, {"a.txt": b"a"})


def test_a_delivery_brings_its_files_once_whether_it_starts_or_steers(laptop):
    def handle(delivery):
        files = {delivery.id: base64.b64decode(delivery.json["file"])}
        return (
            Steer("k", "More", files=files)
            if delivery.id == "c"
            else Start("Go", key="k", or_steer="Again", files=files)
        )

    app = laptop.deploy(agent := Agent("clerk", model=Script()))
    for name in "abbcac":
        receive(
            app, agent, "test", handle, Delivery(name, {"file": base64.b64encode(name.encode()).decode()}), "default"
        )
    (run,) = app.runs()
    assert (held(run.wait(30)), run.snapshot().view().messages) == ({"a": b"a", "b": b"b", "c": b"c"}, 2)


def test_a_call_that_fails_shows_nothing(laptop):
    @tool(effect=Read())
    def draw(ctx: Context) -> None:
        """Draw."""
        ctx.files.show(ctx.files.write("a.png", picture()).path)
        raise ToolError("The pen broke.")

    run = laptop.start(Agent("clerk", model=(model := Viewer(call(draw))), tools=[draw])).wait(30)
    assert (run.status, model.files, "a.png" in model.text) == ("completed", [], False)


@pytest.mark.parametrize("attached_by", ["start", "message"])
def test_a_worker_of_the_previous_format_leaves_a_run_with_attachments_alone(laptop, monkeypatch, attached_by):
    with Onceward([Agent("a", model=Script())], home=laptop.home) as app:
        app._services.local.client_only = True
        run = app.start("a", "Go", files={"a.png": picture()} if attached_by == "start" else None)
        if attached_by == "message":  # To a run that the previous version began, which would not know the field.
            with app._ledger.database.write() as connection:
                connection.execute(update(schema.runs).values(format=1))
            run.steer("Look.", files={"a.png": picture()})
        with app._ledger.database.write() as connection:
            connection.execute(update(schema.runs).values(due_at=1))
        with monkeypatch.context() as previous:
            previous.setattr(schema, "FORMAT", 1)
            assert app.sweep()["offered"] == 0
            with pytest.raises(LedgerError, match="needs a newer Onceward"):
                run.cancel()
        assert app.sweep()["offered"] == 1


@pytest.mark.slow
def test_a_child_is_shown_the_files_that_its_workflow_names_and_no_others(laptop):
    reader = Agent("reader", model=(model := Viewer()))

    @workflow(tools=[reader])
    async def batch(flow: Flow, last: str) -> None:
        await flow.run(reader, "Nothing to see.")
        await flow.run(reader, "Read it.", files=["b.png"])
        await flow.run(reader, "Read it.", files=[last])

    run = laptop.start(batch, "lost.png", files={"a.png": picture(), "b.png": picture(color="blue")}).wait(30)
    assert [[each.read() for each in turn.messages[0].files] for turn in model.turns] == [[], [picture(color="blue")]]
    assert (run.status, "There is no file 'lost.png'" in run.reason) == ("failed", True)


@pytest.mark.slow
def test_only_twenty_files_are_opened_in_one_turn(laptop):
    @tool(effect=Read())
    def show(ctx: Context, first: int) -> None:
        """Show eleven."""
        for number in range(first, first + 11):
            ctx.files.show(ctx.files.write(f"{number}.png", picture()).path)

    model = Viewer([call(show, first=0), call(show, first=11)])
    laptop.start(Agent("clerk", model=model, tools=[show])).wait(60)
    assert [each.path for each in model.files] == [f"{number}.png" for number in range(20)]
    assert "[21.png is in the workspace, and is not shown: only 20 files" in model.text


@pytest.mark.slow
def test_the_model_looks_at_what_the_sandbox_made_and_at_a_later_page(laptop):
    model = Viewer(
        call("run_python", code=f"open('chart', 'wb').write({picture()!r})"),
        [call("read_file", path="chart"), call("read_file", path="a.pdf", offset=1)],
    )
    laptop.start(Agent("analyst", model=model, tools=Sandbox().tools), files={"a.pdf": pdf("One", "Two")}).wait(60)
    _, chart, page = model.files
    assert (chart.read(), texts_of(page.read())) == (picture(), ["Two"])


@pytest.mark.slow
def test_what_was_sent_is_stored_once_outlasts_a_prune_and_a_fork_and_goes_with_an_erasure(laptop):
    app = laptop.deploy(Agent("clerk", model=(model := Viewer())))

    def pictures():
        stored = [app._ledger.blobs.get("default", each.digest) for each in app._ledger.blobs.list("default")]
        return sorted(opened(each).width for each in stored if each.startswith(b"\x89PNG"))

    run = app.start("clerk", "Look.", files={"a.png": picture()}).wait(30)
    run.steer("And these.", files={"b.png": picture((3000, 9)), "c.png": picture()})
    run.wait(30).steer("No, this.", files={"b.png": picture()})
    laptop.advance(3 * 86400)
    run.wait(30), app.prune("30d")
    assert pictures() == [64, 1568, 3000]
    run.fork(message="Again.").wait(30)
    assert [opened(each.read()).width for each in model.files] == [64, 1568, 64, 64]
    app.erase(run.id, forks=True)
    assert pictures() == []


@pytest.mark.slow
def test_a_picture_is_shown_once_wherever_a_worker_dies():
    def scenario(harness):
        app = harness.deploy(Onceward([Agent("clerk", model=(model := Viewer()))]))
        assert app.start("clerk", "Look.", key="k", files={"a.png": picture()}).wait().status == "completed"
        assert [each.read() for each in model.files] == [picture()]

    crash_test(scenario, only="commit")


@pytest.mark.slow
def test_a_picture_whose_message_is_condensed_before_it_is_read_is_still_shown(laptop):
    (model := Viewer()).context_window = 4000
    run = laptop.start(Agent("clerk", model=model)).wait(30)
    run.steer("A long story. " * 1000, files={"a.png": picture()})
    assert (run.wait(30).status, [each.read() for each in model.files]) == ("completed", [picture()])
    assert "was condensed" in model.text


@pytest.mark.slow
def test_a_replay_shows_another_model_the_recorded_pictures(harness):
    @tool(effect=Read())
    def draw(ctx: Context) -> None:
        """Draw."""
        ctx.files.show(ctx.files.write("b.png", picture(color="blue")).path)

    def clerk(model):
        return Onceward([Agent("clerk", model=model, tools=[draw])])

    run = harness.deploy(clerk(first := Viewer(call(draw)))).start("clerk", "Look.", files={"a.png": picture()}).wait()
    run.steer("And this.", files={"c.png": picture(color="green")})
    replay(clerk(second := Viewer(call(draw))), run.wait())
    assert [each.path for each in second.files] == [each.path for each in first.files] == ["a.png", "b.png", "c.png"]
