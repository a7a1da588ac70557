import json
import os
import time

import pytest
from sqlalchemy import select

from onceward import Agent, Approval, ConflictError, Delivery, InvalidInputError, Read, Start, tool
from onceward.app.triggers import receive
from onceward.catalog import store
from onceward.ledger import grants, kv, outbox, retention, schema
from onceward.ledger.drafts import write_draft
from onceward.models import FunctionModel, call, reply
from onceward.state.facts import OutcomeReported
from tests.console.person import Person, host_of, token
from tests.support.bank import Gate, Script

PLANTED = "Xylophone-4471"
DAY = 86400


@tool(effect=Read())
def copy(ctx, text: str) -> str:
    """Save a file, and return too much for a row."""
    ctx.files.write(f"{text}.txt", text)
    return text * 3000


def payer(bank, **options):
    def plan(turn):
        return reply(call("pay", **turn.input)) if turn.number == 0 else reply(output=turn.results[0].error or "Paid")

    return Agent("payer", model=FunctionModel(plan), tools=[bank.tool(**options)])


def places(site):
    """Wherever the planted text is: tables, and files in the home."""
    with site.app._ledger.database.read() as connection:
        tables = [
            each for each in schema.metadata.sorted_tables if PLANTED in repr(connection.execute(select(each)).all())
        ]
    files = [each for each in site.home.rglob("*") if each.is_file() and PLANTED.encode() in each.read_bytes()]
    return {each.name.removeprefix("onceward_") for each in tables} | {
        each.relative_to(site.home).parts[0] for each in files
    }


def test_nothing_of_an_erased_run_is_left_in_any_table_file_or_blob(either, bank):
    pay = bank.tool(approval=Approval("finance", preview=lambda ctx, args: args.invoice))
    child = Agent("child", model=Script(call(copy, text=f"{PLANTED} below")), tools=[copy])
    script = Script(call(child, input=PLANTED * 6000), call("pay", invoice=PLANTED), call("pay", invoice="B"))
    agent = Agent("a", model=script, tools=[pay, child])
    run = either.start(agent, PLANTED, key=PLANTED, actor=PLANTED, files={"in": PLANTED}).wait(30)
    app, ledger = either.app, either.app._ledger
    run.approvals()[0].approve(actor="ana", reason=PLANTED)
    run.wait(30).cancel(reason=PLANTED)
    fork = run.wait(30).fork(message=PLANTED).wait(30)
    run.draft()
    write_draft(ledger.database, ledger.row(run.id), PLANTED)
    store.record_use(ledger.database, "default", run.id, PLANTED, "pay", None)
    with ledger.database.write() as connection:
        for line in (run.id, "slack_U1"):
            outbox.add(connection, "default", line, "slack", outbox.Notice(f"{run.id} {PLANTED}", 9e9), 0, 0)
        kv.remember(connection, "default", "slack.message", "card", PLANTED, run_id=run.id)
        grants.add_event(connection, ("default", "erp", ""), 0, "used", f"call_{run.id[4:]}_2", PLANTED)
    assert places(either) >= {"runs", "approvals", "drafts", "outbox", "memos", "tool_uses", "grant_events", "blobs"}

    with pytest.raises(ConflictError, match=f"{fork.id}.*--forks"):
        app.erase(run.id)
    with pytest.raises(ConflictError, match=f"Erase {run.id}"):
        app.erase(run.children()[0].id)
    usage, done = run.usage, app.erase(run.id, forks=True, actor="dee", reason="Request 12")
    late = OutcomeReported(call=2, source="tool", happened=False, note=PLANTED)
    app._services.dispatcher.send_signal(run.id, late)
    assert (places(either), list(ledger.blobs.list("default"))) == (set(), [])
    assert (len(done.runs), done.blobs_left, run.status, run.usage) == (3, 0, "cancelled", usage)
    assert [each.text for each in run.facts()] == ["Erased by dee: Request 12"]
    assert app.erase(run.id).runs == []


def test_every_table_with_a_runs_rows_is_erased_or_known_to_hold_only_digests():
    with_runs = {each for each in schema.metadata.sorted_tables if "run_id" in each.c}
    assert with_runs == {*retention.BY_RUN, schema.memos, schema.claims}


def test_an_erased_runs_key_delivery_and_identity_still_stop_repeats(either, bank):
    app = either.deploy(agent := payer(bank, identity=lambda ctx, args: args.invoice))

    def deliver():
        start = Start({"invoice": "A"}, key="march", or_steer="Again")
        return receive(app, agent, "hook", lambda _: start, Delivery("d1", None), "default")[0]

    run = app.run(deliver()["run_id"]).wait(30)
    app.erase(run.id)
    assert deliver() == {"action": "exists", "run_id": run.id}
    assert app.start(agent, {"invoice": "A"}, key="march", files={"a": "b"}) == run
    with pytest.raises(ConflictError, match="another input"):
        app.start(agent, {"invoice": "B"}, key="march")
    assert app.start(agent, {"invoice": "A"}).wait(30).output == "Paid"
    assert "Conflict" in app.start(agent, {"invoice": "A", "cents": 5}).wait(30).output
    assert bank.payments == [("A", 100)]
    for act in (lambda: run.steer("More"), run.fork):
        with pytest.raises(ConflictError, match="erased"):
            act()


def test_a_blob_stays_for_as_long_as_any_run_names_it(laptop):
    app = laptop.deploy(Agent("a", model=Script(call(copy, text=PLANTED)), tools=[copy]))
    first, second = (app.start("a", "Go").wait(30) for _ in range(2))
    fork = second.fork().wait(30)
    assert (app.erase(first.id).blobs, app.erase(fork.id).blobs, app.verify().faults) == (0, 0, [])
    assert (app.erase(second.id).blobs, places(laptop)) == (3, set())


def test_a_blob_that_a_hop_has_put_and_not_yet_named_is_spared(laptop):
    gate = Gate()

    @tool(effect=Read())
    def save(ctx, wait: bool) -> None:
        """Save a file."""
        ctx.files.write("a", "Same")
        if wait:
            gate()

    app = laptop.deploy(*(Agent(f"a{n}", model=Script(call(save, wait=bool(n))), tools=[save]) for n in (0, 1)))
    first, second = app.start("a0", "Go").wait(30), app.start("a1", "Go")
    gate.wait()
    for path in (laptop.home / "blobs").glob("*/*/*"):
        os.utime(path, (early := path.stat().st_mtime - 1, early))  # As S3 dates it, to the second.
    laptop.advance(10)
    second.raise_budget(turns=200)  # A letter, which does not make the hop any younger.
    assert app.erase(first.id).blobs_left >= 1
    gate.open()
    with second.wait(30).open_file("a") as file:
        assert file.read() == b"Same"


def test_a_run_that_is_open_or_in_doubt_is_neither_erased_nor_pruned(laptop, bank):
    bank.after = [ConnectionError()]
    run = laptop.start(payer(bank), {"invoice": "A"}).wait(30)
    with pytest.raises(ConflictError, match="has not ended"):
        laptop.app.erase(run.id)
    run.cancel()
    with pytest.raises(ConflictError, match="outcome is unknown"):
        laptop.app.erase(run.wait(30).id)
    laptop.advance(2 * DAY)
    pruned = laptop.app.prune("1d")
    assert (pruned.runs, pruned.kept) == (0, 1)


def test_prune_takes_only_what_is_old_and_a_dry_run_only_counts(either, bank):
    app = either.deploy(payer(bank))
    ledger = app._ledger
    old, forked, foreign = (
        app.start("payer", {"invoice": "A"}, tenant=x).wait(30) for x in ("north", "north", "south")
    )
    app._tokens.issue("api", "north", "ana", [], None)
    app._tokens.issue("api", "north", "ana", [], DAY)
    grants.save_oauth_state(ledger.database, "state", "north", "ana", "erp", b"")
    for at in (ledger.now(), ledger.now() + 20 * DAY):
        with ledger.database.write() as connection:
            grants.add_event(connection, ("north", "erp", ""), at, "used", None, "")
    orphan, upload = (ledger.blobs.put("north", each) for each in (b"orphan", b"upload"))
    os.utime(next(either.home.rglob(orphan)), (time.time() - 2 * DAY,) * 2)
    either.advance(31 * DAY)
    young = forked.fork().wait(30)

    counted, done = (vars(app.prune("30d", tenant="north", dry_run=each)) for each in (True, False))
    assert (
        done
        == counted | {"blobs": 1}
        == dict.fromkeys(("runs", "kept", "blobs", "grant_events", "handshakes", "tokens"), 1)
    )
    assert [bool(run.describe()["erased_at"]) for run in (old, forked, young, foreign)] == [True, False, False, False]
    assert [each.digest for each in ledger.blobs.list("north")] == [upload]
    either.advance(31 * DAY)
    assert app.prune("30d").runs == 3
    with pytest.raises(InvalidInputError, match="'30d'"):
        app.prune("30")


@pytest.mark.slow
def test_every_reader_copes_with_an_erased_run(desk):
    desk.deploy(Agent("child", model=Script()), call("child", input="Go"))
    run = desk("run", "clerk", "Go", "--key", "k", "--json").json["id"]
    assert "Would remove 2 runs" in desk("prune", "--older-than", "0s", "--dry-run").out
    assert len(desk("erase", run, "--json").json["runs"]) == 2
    assert "Erased by zoe" in desk("show", run).out
    assert "erased" in desk("run", "clerk", "Go", "--key", "k").words
    assert [json.loads(line)["kind"] for line in desk("export", run).out.splitlines()] == ["run.erased"] * 2
    for command in (["runs"], ["follow", run], ["files", run], ["budget", run], ["show", run, "--json"], ["verify"]):
        desk(*command)
    with desk.app() as app:
        person = Person.signed_in(app, host := host_of(app))
        pages = [person.open(path) for path in ("/runs", f"/runs/{run}", f"/runs/{run}/facts/1", "/")]
        assert ({page.status for page in pages}, "Erased by zoe" in pages[1].text) == ({200}, True)
        assert person.poll(app.run(run), after=7)["after"] == 1
        headers = {"Authorization": f"Bearer {token(app, 'api')[1]}"}
        for path in ("", "/facts", "/facts?after=7", "/files", "/events", "/events?after=7"):
            with host.test_client().get(f"/ops/v1/runs/{run}{path}", headers=headers) as answer:
                assert (answer.status_code, bool(answer.text)) == (200, True), path
