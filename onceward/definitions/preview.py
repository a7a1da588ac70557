"""What a preview returns when it has more to say than what to show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any

REQUIRED = "This is required."


@dataclass(frozen=True)
class Preview:
    """`Preview({"Refund": "40.00 EUR"}, amount=Decimal(40), currency="EUR")`. Fields are named as in "bill.total"."""

    shown: Any = None
    """Text or JSON: what a preview returns when this is all."""
    _: KW_ONLY
    amount: Decimal | int | None = None
    """What is at stake. Requests that are decided together are added up, currency by currency."""
    currency: str = ""
    document: Any = None
    """Text or JSON that stands beside the form: a readable version of a file that is neither a PDF nor a picture."""
    required: Sequence[str] = ()
    """Fields that the tool lets a caller leave empty, and that must have a value before anyone can approve."""
    problems: Mapping[str, str] | Sequence[str] = ()
    """Why nobody can approve these arguments: sentences, by field where they concern one."""


def missing_values(args: Any, required: Iterable[str]) -> dict[str, str]:
    return {field: REQUIRED for field in required if _value_at(args, field) in (None, "", [], {})}


def _value_at(value: Any, field: str) -> Any:
    for step in field.split("."):
        parts = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
        value = parts.get(step) if isinstance(parts, dict) else None
    return value.strip() if isinstance(value, str) else value


def describe_problems(problems: Mapping[str, str]) -> str:
    """Word the problems as sentences, for a front that has no fields to put them beside."""
    lacking = [_in_words(field) for field, text in problems.items() if text == REQUIRED]
    others = [
        f"{_in_words(field).capitalize()}: {text}" if field else " ".join(text.split())
        for field, text in problems.items()
        if text != REQUIRED
    ]
    return " ".join([*([f"Fill in: {', '.join(lacking)}."] if lacking else []), *others])


def _in_words(field: str) -> str:
    *before, last = field.replace("_", " ").split(".")
    return f"{last} in row {int(before[-1]) + 1}" if before and before[-1].isdecimal() else last
