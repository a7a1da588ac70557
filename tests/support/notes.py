"""A user's own database, and an agent that adds a note to it in a transaction."""

from urllib.request import urlopen

import flask
from sqlalchemy import create_engine, event, text

from onceward import Agent, Context, Onceward, Transactional, tool
from onceward.models import FunctionModel, call, reply


class Notes:
    def __init__(self, url, **options):
        self.engine = create_engine(url, **options)
        self.hooks = {}
        """What each coming attempt calls at "tool" (with its ctx), at "commit" and at "committed"."""
        event.listen(self.engine, "after_cursor_execute", self._watch)
        self._commit, self.engine.dialect.do_commit = self.engine.dialect.do_commit, self._hooked_commit

    def create(self):
        with self.engine.begin() as connection:
            connection.execute(text("CREATE TABLE notes (body text)"))
        return self

    def column(self, query):
        with self.engine.connect() as connection:
            return connection.scalars(text(query)).all()

    @property
    def bodies(self):
        return self.column("SELECT body FROM notes")

    def agent(self, **options):
        """Its input is the note, and its output the call's status with its result or error."""

        @tool(effect=Transactional(self.engine), **options)
        def note(ctx: Context, body: str) -> dict:
            """Add a note."""
            # Python's sqlite3 would begin no transaction for a statement of this form.
            insert = "WITH new AS (SELECT CAST(:body AS text) AS body) INSERT INTO notes SELECT body FROM new"
            ctx.transaction.execute(text(insert), {"body": body})
            return self._pass("tool", ctx) or {"noted": body}

        def plan(turn):
            if not turn.results:
                return reply(call("note", body=turn.input))
            return reply(output=[turn.results[0].status, turn.results[0].value or turn.results[0].error])

        return Agent("clerk", model=FunctionModel(plan), tools=[note])

    def _pass(self, point, *args):
        return self.hooks[point].pop(0)(*args) if self.hooks.get(point) else None

    def _watch(self, connection, cursor, statement, *_):
        if "INSERT INTO notes" in statement:
            connection.info["noted"] = True

    def _hooked_commit(self, connection):
        noted = connection.info.pop("noted", False)
        if noted:
            self._pass("commit")
        self._commit(connection)
        if noted:
            self._pass("committed")


def build(app, url, point, bank_url, timeout):
    """For a worker process. Its first attempt calls the bank at `point`, where the test can hold it."""
    notes = Notes(url)
    notes.hooks[point] = [lambda *_: urlopen(f"{bank_url}/prepare").close()]
    service = flask.Flask("worker")
    service.register_blueprint(Onceward([notes.agent(timeout=timeout)], **app).blueprint())
    return service
