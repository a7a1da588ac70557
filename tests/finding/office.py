"""An app whose runs end in every way that a list must tell apart. A run's input is the script that it follows."""

from dataclasses import replace

from onceward import Agent, Approval, Keyed, Read, ToolError, tool
from onceward.definitions.messages import Usage
from onceward.ledger.privacy import mark_private
from onceward.models import FunctionModel, call, reply


@tool(effect=Keyed())
def reverse(supplier: str, number: str) -> None:
    if number.endswith("!"):
        raise ToolError("The period is closed.")


@tool(
    effect=Keyed(),
    undo=reverse,
    approval=Approval("finance", when=lambda ctx, args: args.euros > 500, expires="3d"),
    title=lambda args: f"{args.supplier} {args.number}, {args.euros:,} EUR",
)
def post(supplier: str, number: str, euros: int) -> str:
    if euros < 0:
        raise ToolError("The ERP refuses a negative total.")
    return "Posted"


@tool
def wire(to: str) -> None:
    raise ConnectionError("The line dropped.")


@tool
def restart(code: int) -> dict:
    return {"exit_code": code}


@tool(effect=Read())
def look(page: int) -> int:
    return page


def bill(number="A-1", euros=100, supplier="Acme"):
    return ["post", {"supplier": supplier, "number": number, "euros": euros}]


def task(*steps, title="A task"):
    """Each step is a call, or "crash"."""
    return {"title": title, "steps": list(steps)}


def child(*steps, title="A part"):
    return ["helper", {"input": task(*steps, title=title)}]


def _plan(turn):
    steps = turn.input["steps"]
    if turn.number >= len(steps):
        answer = reply("Done.")
    elif steps[turn.number] == "crash":
        raise RuntimeError("A bug in the plan.")
    else:
        answer = reply(call(steps[turn.number][0], **steps[turn.number][1]))
    return replace(answer, usage=Usage(1, 1000, 100, dollars=0.25))


def agents():
    shared = {"model": FunctionModel(_plan), "input": dict, "title": lambda given: given["title"], "max_turns": 500}
    helper = Agent("helper", tools=[post, wire], **shared)
    return Agent("clerk", tools=[post, wire, restart, look, helper], **shared), helper


def run(app, *steps, title="A task", **options):
    return app.start("clerk", task(*steps, title=title), **options).wait(30)


def make_private(app, started, owner):
    """As the first use of that person's grant does."""
    with app._ledger.database.write() as connection:
        mark_private(connection, app._ledger.row(started.id), owner)
