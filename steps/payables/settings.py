"""The ONCEWARD_PAYABLES_* settings. Each is read when it is needed."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from onceward import ToolError, default_approvers

DEFAULT_THRESHOLDS = "EUR=25,USD=25,GBP=25,CHF=25"
DEFAULT_PERCENT = "5"

_DATE_FORMATS = {"DD/MM/YYYY": "%d/%m/%Y", "MM/DD/YYYY": "%m/%d/%Y", "YYYY-MM-DD": "%Y-%m-%d"}


@dataclass(frozen=True)
class Policy:
    thresholds: Mapping[str, Decimal]
    percent: Decimal = Decimal(DEFAULT_PERCENT)
    """By how much the price of a line may exceed the order's."""
    companies: tuple[str, ...] = ()
    """The names that an invoice may be addressed to. With none, any."""

    def threshold(self, currency: str) -> Decimal:
        return self.thresholds.get(currency, Decimal(0))


@dataclass(frozen=True)
class XeroSettings:
    account_code: str
    tax_type: str
    date_format: str


def policy() -> Policy:
    percent = _setting("PAYABLES_PERCENT") or DEFAULT_PERCENT
    if not (number := re.fullmatch(r"(\d{1,3}(?:\.\d\d?)?) ?%?", percent, re.ASCII)):
        raise ToolError(f"ONCEWARD_PAYABLES_PERCENT is {percent!r}. Give a percentage, such as 2.5.")
    companies = filter(None, map(str.strip, _setting("PAYABLES_COMPANY").split("|")))
    return Policy(thresholds(), Decimal(number[1]), tuple(companies))


def xero() -> XeroSettings:
    dates = _setting("PAYABLES_XERO_DATES") or "DD/MM/YYYY"
    if dates.upper() not in _DATE_FORMATS:
        raise ToolError(f"ONCEWARD_PAYABLES_XERO_DATES is {dates!r}. Use one of {', '.join(_DATE_FORMATS)}.")
    return XeroSettings(
        _setting("PAYABLES_XERO_ACCOUNT"), _setting("PAYABLES_XERO_TAX_TYPE"), _DATE_FORMATS[dates.upper()]
    )


def thresholds() -> dict[str, Decimal]:
    """By how much the bills on an order may exceed it, for each currency. One that is not named gets no allowance."""
    text = _setting("PAYABLES_THRESHOLDS") or DEFAULT_THRESHOLDS
    found: dict[str, Decimal] = {}
    for part in filter(str.strip, re.split("[,;]", text)):
        match = re.fullmatch(r"\s*([A-Z]{3})\s*[=:]\s*(\d{1,15}(?:\.\d\d?)?)\s*", part.upper(), re.ASCII)
        if not match or match[1] in found:
            raise ToolError(
                f"ONCEWARD_PAYABLES_THRESHOLDS is {text!r}, in which {part.strip()!r} cannot be used. "
                "Name each currency once, with at most two decimals after a point: EUR=25,USD=27.50."
            )
        found[match[1]] = Decimal(match[2])
    return found


def named_approvers() -> list[str]:
    return list(filter(None, map(str.strip, _setting("PAYABLES_APPROVERS").split(","))))


def approvers() -> list[str]:
    """The named approvers, or else whoever is logged in, so that a newcomer working alone needs no set-up."""
    return named_approvers() or default_approvers()


def _setting(name: str) -> str:
    return os.environ.get(f"ONCEWARD_{name}", "").strip()
