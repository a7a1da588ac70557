"""Amounts for people to read."""

from decimal import Decimal


def figure(amount: Decimal) -> str:
    """Format an amount with at least two decimals, and never round it."""
    whole, _, decimals = f"{amount + 0:f}".partition(".")  # Adding zero turns -0 into 0.
    return f"{whole}.{decimals.rstrip('0'):0<2}"


def count(quantity: Decimal) -> str:
    return f"{round(quantity, 4).normalize() + 0:f}"


def money(amount: Decimal, currency: str) -> str:
    return f"{figure(amount)} {currency}"
