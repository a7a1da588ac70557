"""A tool's SQL and the record that it ran commit together in the user's database."""

from contextlib import suppress

import pytest
from sqlalchemy import create_engine, event, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from onceward import Agent, ConfigurationError, Context, Keyed, Onceward, Pending, ToolError, Transactional, tool
from onceward.catalog import ToolRule
from onceward.models import call
from onceward.testing import crash_test
from tests.support.bank import Gate, Script
from tests.support.loopback import eventually
from tests.support.notes import Notes

NOTED = ["done", {"noted": "Go"}]


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/shop.db"
    return request.getfixturevalue("postgres").new_database().replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def open_notes(url, request):
    def opened(**options):
        notes = Notes(url, **options)
        request.addfinalizer(notes.engine.dispose)
        return notes

    return opened


@pytest.fixture
def notes(open_notes):
    return open_notes().create()


def raises(error):
    def hook(*_):
        raise error

    return hook


def commits_and_ignores_the_error(ctx):
    with suppress(Exception):
        ctx.transaction.commit()


def attempts(run):
    return sum(fact.kind == "call.intent" for fact in run.facts())


def test_the_sql_commits_when_the_tool_returns(laptop, notes):
    assert (laptop.start(notes.agent()).wait(30).output, notes.bodies) == (NOTED, ["Go"])


@pytest.mark.parametrize(
    ("hook", "said"),
    [
        (raises(KeyError("iban")), "rolled back: KeyError"),
        (raises(ToolError("No such ticket.")), "No such ticket."),
        (lambda ctx: ctx.transaction.commit(), "called commit()"),
        (commits_and_ignores_the_error, "called commit()"),
        (lambda ctx: ctx.transaction.rollback(), "rolled back"),
        (lambda ctx: ctx.transaction.execute(text("COMMIT")), "rolled back"),
        (lambda ctx: ctx.transaction.execute(text("ROLLBACK")) and None, "rolled back"),
        (lambda ctx: Pending(), "at once"),
        (lambda ctx: object(), "not JSON"),
    ],
)
def test_a_tool_that_goes_wrong_is_rolled_back_and_has_failed(laptop, notes, hook, said):
    notes.hooks["tool"] = [hook]
    app = laptop.deploy(notes.agent())
    status, error = app.start("clerk", "First").wait(30).output
    assert (status, said in error) == ("failed", True)
    app.start("clerk", "Second").wait(30)  # On the same connection, which must not have kept the first note.
    assert notes.bodies == ["Second"]


def test_an_engine_that_commits_each_statement_still_rolls_back(laptop, open_notes):
    notes = open_notes(isolation_level="AUTOCOMMIT").create()
    notes.hooks["tool"] = [raises(ToolError("Busy.", retry_after=0))]
    assert (laptop.start(notes.agent()).wait(30).output, notes.bodies) == (NOTED, ["Go"])
    with notes.engine.connect() as connection:
        connection.execute(text("DELETE FROM notes"))
    assert notes.bodies == []


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_an_engine_that_begins_its_own_sqlite_transactions_works(laptop, open_notes):
    notes = open_notes(connect_args={"isolation_level": None})
    event.listen(notes.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    assert (laptop.start(notes.create().agent()).wait(30).output, notes.bodies) == (NOTED, ["Go"])


def test_a_session_and_a_savepoint_stay_inside_the_transaction(laptop, notes):
    def more(ctx):
        with Session(ctx.transaction) as session:
            session.execute(text("INSERT INTO notes VALUES ('Session')"))
            session.commit()
        savepoint = ctx.transaction.begin_nested()
        ctx.transaction.execute(text("INSERT INTO notes VALUES ('Savepoint')"))
        savepoint.rollback()
        if ctx.attempt == 1:
            raise ToolError("Busy.", retry_after=0)

    notes.hooks["tool"] = [more, more]
    assert (laptop.start(notes.agent()).wait(30).output, notes.bodies) == (NOTED, ["Go", "Session"])


@pytest.mark.parametrize(("point", "expected"), [("commit", 2), ("committed", 1)])
def test_the_database_settles_a_commit_that_gave_no_answer(laptop, notes, point, expected):
    notes.hooks[point] = [raises(notes.engine.dialect.dbapi.OperationalError("The connection was lost."))]
    run = laptop.start(notes.agent()).wait(30)
    assert (run.output, notes.bodies, attempts(run)) == (NOTED, ["Go"], expected)


def test_a_commit_that_never_goes_through_has_failed(laptop, notes):
    notes.hooks["commit"] = [raises(notes.engine.dialect.dbapi.OperationalError("The disk is full."))] * 2
    status, error = laptop.start(notes.agent(retries=1)).wait(30).output
    assert (status, "The disk is full" in error, notes.bodies) == ("failed", True, [])


def test_an_attempt_that_outlasts_its_timeout_does_not_commit(laptop, notes):
    notes.hooks["tool"] = [lambda ctx: ctx.interrupted.wait(30) and None]
    run = laptop.start(notes.agent(timeout=0.3, retries=0)).wait(30)
    assert (run.output[0], notes.bodies) == ("failed", [])


def test_a_write_that_was_sent_under_a_key_is_not_repeated_in_a_transaction(laptop, notes):
    @tool(effect=Keyed())
    def note(body: str) -> None:
        """Add a note."""
        laptop.app.pause()
        raise ConnectionResetError

    run = laptop.start(Agent("clerk", model=Script(call("note", body="Go")), tools=[note]))
    eventually(lambda: run.waiting_for == ["resume"])
    app = laptop.deploy(notes.agent())
    app.resume()
    eventually(lambda: app.run(run.id).waiting_for == ["unknown_outcome"])
    assert notes.bodies == []


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_role_that_may_not_create_the_table_is_told_so_and_can_use_one_that_is_made_for_it(laptop, notes, url):
    role = notes.engine.url.database
    with notes.engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE ROLE {role} LOGIN; GRANT ALL ON notes TO {role}")
        connection.exec_driver_sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    limited = Notes(notes.engine.url.set(username=role))
    run = laptop.start(limited.agent()).wait(30)
    assert (run.status, "onceward_attempts could not be created" in run.reason) == ("stuck", True)
    with notes.engine.begin() as connection:
        columns = "id text PRIMARY KEY, run_id text NOT NULL, idempotency_key text UNIQUE, result bytea"
        connection.exec_driver_sql(f"CREATE TABLE onceward_attempts ({columns})")
        connection.exec_driver_sql(f"GRANT SELECT, INSERT, DELETE ON onceward_attempts TO {role}")
    run.retry()
    assert run.wait(30).output == NOTED
    limited.engine.dispose()


def test_runs_that_are_the_first_to_need_the_table_all_get_it(laptop, notes):
    app = laptop.deploy(notes.agent(retries=0))
    runs = [app.start("clerk", str(number)) for number in range(6)]
    assert [run.wait(30).output[0] for run in runs] == ["done"] * 6


@pytest.mark.slow
def test_it_passes_a_crash_test(notes):
    def scenario(harness):
        with notes.engine.begin() as connection:
            connection.execute(text("DELETE FROM notes"))
        run = harness.deploy(Onceward([notes.agent()])).start("clerk", "Go").wait()
        assert (run.output, notes.bodies) == (NOTED, ["Go"])

    crash_test(scenario)


def test_what_cannot_work_is_refused_where_it_is_declared(tmp_path):
    effect = Transactional(create_engine(f"sqlite:///{tmp_path}/shop.db"))

    async def awaiting(ctx: Context) -> None: ...

    def without_ctx() -> None: ...

    for declare, said in [
        (lambda: Transactional(create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")), "AsyncEngine"),
        (lambda: Transactional(create_engine("sqlite://")), "Give SQLite a file"),
        (lambda: Transactional("sqlite:///shop.db"), "create_engine"),
        (lambda: tool(awaiting, effect=effect), "not `async def`"),
        (lambda: tool(without_ctx, effect=effect), "must take `ctx`"),
        (lambda: ToolRule("erp.*", effect=effect), "Use Read"),
    ]:
        with pytest.raises(ConfigurationError, match=said):
            declare()


def test_another_tool_has_no_transaction():
    ctx = Context(run_id="", agent="", tenant="", actor=None, call_id="", idempotency_key="")
    with pytest.raises(ConfigurationError, match="effect=Transactional"):
        _ = ctx.transaction


@pytest.mark.parametrize(("point", "told", "bodies"), [("commit", "not_run", []), ("committed", "done", ["Go"])])
def test_a_cancelled_run_ends_only_once_the_outcome_is_known(laptop, notes, point, told, bodies):
    gate = Gate()
    notes.hooks[point] = [lambda: gate() or raises(notes.engine.dialect.dbapi.OperationalError("Lost."))()]
    run = laptop.start(notes.agent())
    gate.wait()
    run.cancel()
    gate.open()
    assert (run.wait(30).status, run.unresolved, notes.bodies) == ("cancelled", [], bodies)
    assert [fact.data["status"] for fact in run.facts() if fact.kind == "call.settled"] == [told]


def test_a_cancel_rolls_back_a_tool_that_is_still_running(laptop, notes):
    def cancel(ctx):
        laptop.app.run(ctx.run_id).cancel()
        ctx.interrupted.wait(30)

    notes.hooks["tool"] = [cancel]
    run = laptop.start(notes.agent()).wait(30)
    assert (run.status, run.writes(), notes.bodies) == ("cancelled", [], [])


def test_erasing_or_pruning_a_run_deletes_its_rows(laptop, notes):
    app = laptop.deploy(notes.agent())
    first, second = (app.start("clerk", body).wait(30) for body in "AB")
    app.erase(first.id)
    assert notes.column("SELECT run_id FROM onceward_attempts") == [second.id]
    laptop.advance(7200)
    app.prune("1h")
    assert (notes.column("SELECT run_id FROM onceward_attempts"), notes.bodies) == ([], ["A", "B"])
