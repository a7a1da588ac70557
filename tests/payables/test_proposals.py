"""Values that a model or a person proposes."""

import pytest

from steps.payables.formats import check_proposal, read_text
from steps.payables.invoice import Proposal
from tests.payables.printing import ENGLISH, printed

# The rules know none of these labels.
FINNISH = """
Sumu Optiikka | | | Lasku | 2026-104
| | | Päiväys | 17.3.2026
Linssi | 4 | 250,00 | 1 000,00
| | Veroton | 1 000,00
| | Alv 24 % | 240,00
| | Yhteensä | 1 240,00 €
Tilinumero FI21 1234 5600 0007 85
"""
RIGHT = {
    **{"number": "2026-104", "issue_date": "2026-03-17", "kind": "invoice", "seller": "Sumu Optiikka"},
    **{"currency": "EUR", "net": 1000, "tax": 240, "total": 1240, "payable": 1240},
    "accounts": ["FI2112345600000785"],
    "lines": [{"name": "Linssi", "quantity": 4, "unit_price": 250, "net": 1000}],
}


def check(page=None, **changes):
    return check_proposal(Proposal(**RIGHT | changes), None if page is None else read_text(printed(page)))


@pytest.mark.parametrize("page", [None, FINNISH], ids=["a person's", "a model's"])
def test_values_that_add_up_become_an_invoice(page):
    checked = check(page)

    assert (checked.invoice.number, checked.invoice.payable, checked.invoice.line_count) == ("2026-104", 1240, 1)
    assert checked.doubts == []


FAULTS = {
    "The issue date is missing": {"issue_date": None},
    "come to 1250.00": {"tax": 250},
    "It asks for 1000.00": {"payable": 1000},
    "Line 1 comes to 750.00": {"lines": [{"quantity": 3, "unit_price": 250, "net": 1000}]},
    "come to 900.00": {"lines": [{"net": 900}]},
    "check digits": {"accounts": ["FI2112345600000786"]},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_slip_in_keying_gives_its_cause_and_no_invoice(fault):
    checked = check(**FAULTS[fault])

    assert checked.invoice is None
    assert fault in " ".join(checked.doubts)


INVENTIONS = {
    "number, 104, is not printed": {"number": "104"},
    "date, 2026-03-18, is not printed": {"issue_date": "2026-03-18"},
    "seller, Sumu Oy, is not printed": {"seller": "Sumu Oy"},
    "currency, SEK, is not printed": {"currency": "SEK"},
    "total, 2480.00, is not printed": {"net": 2000, "tax": 480, "total": 2480, "payable": 2480, "lines": []},
    "account, DE89370400440532013000, is not printed": {"accounts": ["DE89370400440532013000"]},
    "account FI2112345600000785 is left out": {"accounts": []},
    "quantity of line 1, 8.00": {"lines": [{"quantity": 8, "unit_price": 125, "net": 1000}]},
}


@pytest.mark.parametrize("fault", INVENTIONS)
def test_a_model_may_give_only_what_the_page_prints(fault):
    checked = check(FINNISH, **INVENTIONS[fault])

    assert checked.invoice is None
    assert fault in " ".join(checked.doubts)
    assert check(**INVENTIONS[fault]).invoice


def test_a_model_may_not_guess_at_a_date_or_a_scan():
    assert "does not show" in check(FINNISH.replace("17.3.2026", "02/03/2026"), issue_date="2026-03-02").doubts[0]
    assert "It is a scan" in check("").doubts[0]


def test_a_model_may_not_overrule_what_the_rules_read_for_sure():
    checked = check(ENGLISH, issue_date="2026-04-01")

    assert "The page gives 2026-03-02 as the issue date, not 2026-04-01." in checked.doubts


def test_a_warning_about_the_page_outlasts_a_models_reading():
    checked = check(f"{FINNISH}Paid in full")

    assert checked.invoice
    assert "Paid in full" in checked.doubts[0]
