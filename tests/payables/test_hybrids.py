"""A hybrid's XML against its page."""

from dataclasses import replace

import pytest

from steps.payables.formats import read_data
from tests.payables.documents import Document
from tests.payables.printing import ENGLISH, printed

HONEST = Document(account="GB82WEST12345698765432")
OTHER = "DE89370400440532013000"


def doubts(document, *pages):
    return read_data(printed(*pages, attach=document.cii()), "hybrid.pdf").doubts


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"number": "A-11"}, "the number is A-1 on the page and A-11"),
        ({"day": "2026-04-01"}, "the date is 2026-03-02 on the page and 2026-04-01"),
        ({"price": "13000"}, "the total is 1200.00 on the page and 15600.00"),
        ({"price": "750"}, "the total is 1200.00 on the page and 900.00"),
        ({"currency": "GBP"}, "the currency is EUR on the page and GBP"),
        ({"account": OTHER}, f"the bank account is GB82WEST12345698765432 on the page and {OTHER}"),
    ],
)
def test_a_hybrid_that_contradicts_its_page_is_held_with_both_values(change, difference):
    assert doubts(replace(HONEST, **change), ENGLISH) == [f"Its page and its XML differ: {difference} in the XML."]


def test_a_total_that_is_printed_nowhere_is_held_in_any_language():
    page = "Lasku A-1, kiitos tilauksesta ja tervetuloa uudelleen\nYhteensä | 1 200,00"

    assert doubts(HONEST, page) == []
    assert "at most 1200.00 on the page and 6000.00" in doubts(replace(HONEST, price="5000"), page)[0]


@pytest.mark.parametrize(
    "page",
    [
        ENGLISH,
        ENGLISH.replace("2 March 2026", "02/03/2026"),
        ENGLISH.replace("A-1", "A/1"),
        ENGLISH.replace("Invoice date: | 2 March", "Sheffield, | 2 March") + "Date: | 27 February 2026",
        f"{ENGLISH}IBAN: {OTHER}",
        ENGLISH.replace("IBAN: GB82 WEST 1234 5698 7654 32", "Sort code 12-34-56 | Account no: 98765432"),
        "",
    ],
    ids=[
        "the same",
        "an ambiguous date",
        "other punctuation",
        "a date of printing",
        "a second account",
        "a national account",
        "a picture",
    ],
)
def test_an_honest_hybrid_is_not_held(page):
    assert doubts(HONEST, page) == []


def test_a_hybrid_whose_page_cannot_be_read_is_held():
    [doubt] = doubts(HONEST, *[""] * 101)

    assert "could not be checked against its page" in doubt
