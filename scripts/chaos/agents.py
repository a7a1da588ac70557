"""The app under test: agents, a workflow and open tools, which pay invoices through each class of write."""

import asyncio
import json
import os
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

from onceward import (
    NOT_DONE,
    Agent,
    Approval,
    Context,
    Keyed,
    Onceward,
    Read,
    Reconciled,
    ToolError,
    Voided,
    tool,
    workflow,
)
from onceward.models import FunctionModel, ModelError, call, reply
from tests.support.bookkeeper import erp

SETTLE = 1
CALLS_PER_TURN = 12
BRANCHES = 3
TOOLS = {"keyed": "keyed", "looked_up": "look-up", "through_oauth": "look-up", "unchecked": "person"}
"""Each tool, and what settles an unknown outcome of it. The bank honours the keys of the first alone."""
_WITHOUT_IDENTITY = "unchecked"
"""This tool has no `identity`, so a person is asked about calls that look like duplicates."""


def threshold(version):
    """Every deploy changes the policy. A payment over this many cents needs approval."""
    return (500_00, 300_00)[version % 2]


def build_app(traps, bank_url, issuer_url, version, **app):
    tools = [_payment_tool(name, traps, bank_url, version) for name in TOOLS]

    def plan(turn):
        if traps.springs("model rate limit"):
            raise ModelError("429", "transient", retry_after=0.3)
        return _plan(turn)

    # A deploy also reorders the tools, rewrites the prompt and renames an agent.
    options = {"model": FunctionModel(plan), "tools": tools[:: (-1) ** version], "max_turns": None}
    options["instructions"] = f"Version {version}."
    names = ["bursting", "hurried"][:: (-1) ** version]
    agents = [Agent("stepping", **options), Agent(names[0], aliases=names[1:], burst=2, **options)]
    agents += [_workflow("stepping-flow", tools, version, burst=0), _workflow("bursting-flow", tools, version, burst=2)]
    built = Onceward(agents, tools=tools, connectors=[erp(issuer_url)], **app)
    if built._services.is_local:
        traps.tamper_with_requests(built._services.local)
    else:
        traps.tamper_with_events(built._services.client)
    return built


def _plan(turn):
    """The input, and each steer, name invoices. The output is what the model was told of each."""
    told = dict(turn.state or {})
    for result in turn.results:
        if result.status in ("done", "denied"):
            told.setdefault(result.args["invoice"], result.status)
    steers = [json.loads(each.text) for each in turn.messages if each.role == "user" and each.actor == "steerer"]
    invoices = [*turn.input, *steers]
    due = [each for each in invoices if each[0] not in told][:CALLS_PER_TURN]
    if not due:
        return reply(output=told, state=told)
    first, name, cents = invoices[0]
    may_be_edited = name == _WITHOUT_IDENTITY and cents > threshold(1)  # And then it would not look alike.
    if steers and told.get(first) == "done" and not may_be_edited:
        due.append(invoices[0])  # A model that has been steered forgets what it did.
    return reply(*(call(name, invoice=invoice, cents=cents) for invoice, name, cents in due), state=told)


@tool(effect=Read())
def check(invoice: str) -> bool:
    """Check an invoice."""
    return True


def _workflow(name, tools, version, burst):
    @workflow(name=name, tools=[*tools, check], undo_on=["cancelled"], burst=burst)
    async def pay_all(flow, invoices):
        """Pays the first invoice, undoes that and pays it again. Then the rest, and each that a signal names."""
        told, heard = {}, []

        async def pay(invoice, tool, cents):
            if version % 2:  # So each deploy adds a read, or removes it.
                await flow.attempt(check, invoice)
            memo, status = str(flow.uuid()), None
            while status not in ("done", "denied"):
                status = (await flow.attempt(tool, invoice=invoice, cents=cents, memo=memo)).status
            told[invoice] = status

        async def pay_each(branch):
            for invoice in branch:
                await pay(*invoice)

        async def listen():
            while heard[-1:] != [None]:
                with suppress(Voided):
                    heard.append(await flow.receive("invoice"))
                    await pay_each(filter(None, heard[-1:]))

        await pay(*invoices[0])
        await flow.undo()
        await asyncio.gather(listen(), *(pay_each(invoices[start::BRANCHES]) for start in range(BRANCHES)))
        return {"told": told, "heard": heard}

    return pay_all


def _payment_tool(name, traps, bank_url, version):
    def ask(path, **query):
        connection = HTTPConnection(bank_url.removeprefix("http://"))
        try:
            connection.request("GET", f"/{path}?{urlencode(query)}")
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def needs_approval(ctx, args):
        traps.freeze_at("SIGSTOP before the intent")
        return args.cents > threshold(version)

    def look_up(ctx, args):
        return ask("find", key=ctx.idempotency_key) or NOT_DONE

    def send(ctx, order):
        if name != "through_oauth":
            return ask("pay", **order)
        answer = ctx.connector("erp").post("bills", json=order)
        return {"refused": 401} if answer.status_code == 401 else answer.raise_for_status().json()

    def book(ctx, invoice, cents):
        order = {"invoice": invoice, "cents": cents, "key": ctx.idempotency_key, "tool": name}
        order |= {"call": ctx.call_id, "pid": os.getpid(), "version": version}
        traps.kill_at("SIGKILL before a send")
        traps.freeze_at("SIGSTOP before a send")
        answer = send(ctx, order)
        if cents < 0:
            traps.kill_at("SIGKILL after an undo")
        traps.kill_at("SIGKILL after a send")
        if "refused" in answer:
            raise ToolError(f"The bank answered {answer['refused']}.", retry_after=0.3)
        if "lost" in answer:
            raise ConnectionResetError
        return answer

    effect = {"keyed": Keyed(), "look-up": Reconciled(look_up, SETTLE), "person": None}[TOOLS[name]]
    connectors = ["erp"] * (name == "through_oauth")

    @tool(name=f"reverse_{name}", effect=effect, connectors=connectors)
    def reverse(ctx: Context, invoice: str, cents: int) -> dict:
        """Reverse a payment."""
        return book(ctx, invoice, -cents)

    @tool(
        name=name,
        effect=effect,
        identity=None if name == _WITHOUT_IDENTITY else lambda ctx, args: args.invoice,
        approval=Approval("finance", when=needs_approval),
        connectors=connectors,
        undo=reverse,
    )
    def pay(ctx: Context, invoice: str, cents: int, memo: str = "") -> dict:
        """Pay an invoice."""
        return book(ctx, invoice, cents)

    return pay
