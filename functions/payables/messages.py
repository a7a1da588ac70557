"""A message to a batch asks it to match its holds again. Other calls that the message voids are made again."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from onceward import Voided

T = TypeVar("T")


async def despite_messages(call: Callable[[], Awaitable[T]]) -> T:
    """Make the call again each time that a message voids it."""
    while True:
        with suppress(Voided):
            return await call()
