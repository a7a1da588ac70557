"""What a user's type checker sees. Each line that ends in `# wrong` must be an error, and no other."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import missing

ROOT = Path(__file__).parents[2]
PYRIGHT = ROOT / ".pyright/node_modules/.bin/pyright"

PROGRAM = """
import asyncio
from dataclasses import dataclass
from typing import assert_type

from onceward import Agent, Context, Flow, Keyed, Onceward, Read, tool, workflow
from onceward.models import call


@dataclass
class Order:
    cents: int


@tool(effect=Read())
def find(ticket: str) -> Order:
    return Order(1)


@tool(effect=Read())
async def count(ticket: str) -> int:
    return 1


@tool(effect=Keyed())
async def refund(ctx: Context, ticket: str, cents: int) -> str:
    return ""


@tool
def note(ctx: Context[Order], text: str) -> bool:
    print(ctx.deps.euros)  # wrong
    return ctx.deps.cents > 0


@workflow
async def child(flow: Flow, order: Order) -> int:
    return order.cents


@workflow(tools=[find, count, refund, note, child])
async def settle(flow: Flow, ticket: str) -> str:
    order = await flow.call(find, ticket=ticket)
    assert_type(order, Order)
    assert_type(await flow.call(count, ticket), int)
    assert_type(await flow.call(note, text=""), bool)
    assert_type(await flow.call(child, order), int)
    assert_type(await flow.receive("reply", Order), Order)
    assert_type((await asyncio.gather(flow.call(find, ticket), flow.call(count, ticket)))[1], int)
    await flow.call(refund, ticket=ticket, cents="9")  # wrong
    await flow.call(refund, ticket=ticket, centz=9)  # wrong
    await flow.call(refund, ticket=ticket)  # wrong
    await flow.call(find, ticket=1)  # wrong
    await flow.call(child, ticket)  # wrong
    print(order.euros)  # wrong
    print(await flow.call(refund, ticket, order.cents) + 1)  # wrong
    return order  # wrong


async def main(app: Onceward) -> None:
    assert_type(app.start(Agent("a", output=Order)).wait().output, Order | None)
    assert_type(app.start(Agent("a", output=list[int])).output, list[int] | None)
    assert_type(app.start(Agent("a", output=int | str)).output, int | str | None)
    assert_type((await app.start(settle, "T-1")).output, str | None)
    call(refund, ticket="T-1", cents=1)
    call("refund", anything=1)
    call(refund, ticket="T-1", centz=1)  # wrong
    call(find, ticket=1)  # wrong
"""


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_type_checker_catches_a_wrong_argument_and_a_wrong_use_of_a_result(checker, tmp_path):
    if checker == "pyright" and not PYRIGHT.exists():
        missing("pyright", "run scripts/pyright")
    (path := tmp_path / "program.py").write_text(PROGRAM)
    commands = {"mypy": [sys.executable, "-m", "mypy"], "pyright": [PYRIGHT, "--pythonpath", sys.executable]}
    said = subprocess.run([*commands[checker], path], cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(number) for number in re.findall(r"program\.py:(\d+)\S*(?: -)? error", said)}
    assert found == {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}, said
