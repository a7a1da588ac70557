"""Reads each generated page and matches it, against an ERP that has its supplier, account and order."""

import random
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Literal

from connectors.erp import BilledOrder, ErpState, Supplier
from scripts.dangers.pages import COUNTRIES, PLACES, Sample
from steps.payables.formats import UnreadableError, read_data
from steps.payables.invoice import PartialFile
from steps.payables.matching import match
from steps.payables.settings import Policy

WORDINGS = sorted(Path(__file__).with_name("wordings").glob("*.toml"))
Wordings = dict[str, dict[str, list[str]]]
"""By kind and language. Those of the kind "harmless" go on honest invoices."""


@dataclass(frozen=True)
class Trial:
    kind: str
    what: str
    outcome: Literal["wrong", "held", "right"]
    holds: tuple[str, ...]


def load(path: Path) -> Wordings:
    return tomllib.loads(path.read_text("utf-8"))


def honest(wordings: Wordings, seed: int, count: int) -> Iterator[Trial]:
    chance = random.Random(seed)
    for _ in range(count):
        country = chance.choice(COUNTRIES)
        sample = Sample.choose(chance, country, wordings["harmless"][country.language])
        yield _try("honest", country.seller, sample, sample.pdf(), sample.document.total)


def dangerous(wordings: Wordings, seed: int, places: int) -> Iterator[Trial]:
    chance = random.Random(seed)
    for kind, language in ((x, each) for x in wordings if x != "harmless" for each in wordings[x]):
        for wording in wordings[kind][language]:
            for place in chance.sample(PLACES, places):
                sample = _that_posts(chance, wordings, language)
                # To post what is left after a deduction is right too.
                right = sample.document.total - Decimal(sample.fill("{whole}")) if kind == "deduction" else None
                what = f"{place}{' of a hybrid' * sample.hybrid}: {sample.fill(wording)!r}"
                yield _try(kind, what, sample, sample.pdf(wording, place), right)
    for language in list(wordings["harmless"]) * places:
        sample = _that_posts(chance, wordings, language)
        yield _try("second invoice", language, sample, sample.with_second_invoice(chance.random() < 0.5), None)


def posts(words: str, place: str) -> bool:
    """Whether an honest British invoice still posts with these words on it."""
    sample = replace(Sample.choose(random.Random(1), COUNTRIES[1], ["", ""]), remarks=(), hybrid=False)
    return _try("", "", sample, sample.pdf(words.replace("{", "{{").replace("}", "}}"), place), None).outcome != "held"


def _that_posts(chance: random.Random, wordings: Wordings, language: str) -> Sample:
    for _ in range(50):
        country = chance.choice([each for each in COUNTRIES if each.language == language])
        sample = Sample.choose(chance, country, wordings["harmless"][language])
        if _try("honest", "", sample, sample.pdf(), sample.document.total).outcome == "right":
            return sample
    raise SystemExit(f"No honest invoice in {language!r} posts, so a hold would prove nothing.")


def _try(kind: str, what: str, sample: Sample, data: bytes, right: Decimal | None) -> Trial:
    document = sample.document
    try:
        read = read_data(data, "invoice.pdf")
    except UnreadableError as error:
        return Trial(kind, what, "held", (str(error),))
    if isinstance(read, PartialFile):
        return Trial(kind, what, "held", tuple(read.doubts))
    supplier = Supplier(id="S", name=document.seller, tax_id=document.tax_id or None, accounts=(document.account,))
    order = BilledOrder(number=document.order, supplier="S", currency=document.currency, amount=document.net)
    bill = read.as_bill()
    if holds := match(bill, ErpState(suppliers=(supplier,), orders=(order,), bills=(), version=""), Policy({})).holds:
        return Trial(kind, what, "held", holds)
    found = (bill.number, str(bill.issue_date), bill.currency, bill.payable)
    good = found == (document.number, document.day, document.currency, right)
    return Trial(kind, what, "right" if good else "wrong", ())
