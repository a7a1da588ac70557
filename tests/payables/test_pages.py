"""What is read from a PDF that has no XML."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest

from steps.payables.formats import UnreadableError, read_data
from steps.payables.formats.page import extraction
from steps.payables.invoice import InvoiceFile, PartialFile
from tests.payables.printing import ENGLISH, printed


def read(*pages, **how):
    return read_data(printed(*pages, **how), "invoice.pdf")


def changed(*pairs):
    page = ENGLISH
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in page
        page = page.replace(old, new)
    return read(page)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"font": "Courier"},
        {"font": "Times-Italic"},
        {"backwards": True},
        {"before": "0 0.9 -0.7 0 590 0 cm", "rotate": 90},
        {"after": "BT 3 Tr /F1 8 Tf 400 300 Td (Total 9,999.00) Tj ET"},
        {"after": "BT /F1 8 Tf 400 -300 Td (Total 9,999.00) Tj ET"},
    ],
    ids=["plain", "fixed width", "italic", "drawn backwards", "turned", "invisible text", "text off the paper"],
)
def test_a_plain_pdf_gives_every_value_however_it_is_drawn(how):
    invoice = read(ENGLISH, **how)

    assert (invoice.number, invoice.issue_date, invoice.kind) == ("A-1", date(2026, 3, 2), "invoice")
    assert (invoice.seller, invoice.seller_tax_id) == ("Acme Anvils Ltd", "GB123456789")
    assert (invoice.order_reference, invoice.accounts) == ("PO-1", ["GB82WEST12345698765432"])
    assert (invoice.currency, invoice.net, invoice.tax, invoice.total, invoice.payable) == (
        "EUR",
        1000,
        200,
        1200,
        1200,
    )
    assert [(each.name, each.seller_item_id, each.quantity, each.unit, each.unit_price) for each in invoice.lines] == [
        ("Anvil", "AN-7", 2, "H87", 450),
        ("Fitting", "FT-1", Decimal("2.5"), "HUR", 40),
    ]
    assert invoice.doubts == []


LANGUAGES = {
    "en": ("Supplier", "Invoice No.", "Date of issue", "Due date", "PO number", "Net amount", "VAT", "Total incl. VAT"),
    "de": (
        *("Verkäufer", "Rechnungs-Nr.", "Rechnungsdatum", "Lieferdatum", "Bestellnummer"),
        *("Summe netto", "zzgl. MwSt.", "Gesamtbetrag"),
    ),
    "fr": (
        *("Vendeur", "N° de facture", "Date de facture", "Date d'échéance", "Bon de commande"),
        *("Total H.T.", "T.V.A.", "Total TTC"),
    ),
    "nl": (
        *("Leverancier", "Factuurnummer", "Factuurdatum", "Vervaldatum", "Inkooporder"),
        *("Totaal excl. btw", "Btw", "Te betalen"),
    ),
    "es": (
        *("Proveedor", "Nº de factura", "Fecha de emisión", "Vencimiento", "Pedido"),
        *("Base imponible", "IVA", "Total factura"),
    ),
    "it": ("Fornitore", "Fattura n.", "Data", "Data scadenza", "Ordine n.", "Imponibile", "IVA", "Totale documento"),
}
DAYS = {
    "en": ["March 2nd, 2026", "02-Mar-26", "2026-03-02"],
    "de": ["2. März 2026", "02.03.2026", "2.3.26"],
    "fr": ["2 mars 2026", "02/03/2026"],
    "nl": ["2 mrt. 2026", "02-03-2026"],
    "es": ["2 de marzo de 2026", "02/03/2026"],
    "it": ["2 marzo 2026", "02/03/26"],
}
SPELLINGS = [(",", "."), (".", ","), (" ", ","), ("\xa0", ","), ("'", "."), ("", ",")]


@pytest.mark.parametrize("layout", ["in one cell", "beside", "above"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_labels_and_spellings_of_six_languages_are_read_beside_or_above(language, layout):
    chance = random.Random(language + layout)
    seller, *labels = LANGUAGES[language]
    labels[5] += " 21%"
    for group, mark in SPELLINGS:
        net = Decimal(chance.randrange(100, 10 ** chance.randint(3, 8))) / 100
        tax = round(net * Decimal("0.21"), 2)
        form = chance.choice(["{} €", "€ {}", "€{}", "EUR {}", "{} EUR"])
        amounts = [form.format(f"{each:,.2f}".translate({44: group, 46: mark})) for each in (net, tax, net + tax)]
        values = ["2026/0042", chance.choice(DAYS[language]), "2026-04-01", "PO-77", *amounts]
        if layout == "above":
            body = [
                " | ".join(each) for each in (labels[:4], values[:4], [], [], ["", "", *labels[4:]], ["", "", *amounts])
            ]
        else:
            body = [
                (": " if layout == "in one cell" else " | ").join(each) for each in zip(labels, values, strict=True)
            ]

        invoice = read("\n".join([seller, "Nebula Optics", "", "", "", *body]))

        assert invoice.doubts == [], body
        assert (invoice.number, invoice.issue_date, invoice.order_reference) == ("2026/0042", date(2026, 3, 2), "PO-77")
        assert (invoice.seller, invoice.currency, invoice.net, invoice.total) == (
            "Nebula Optics",
            "EUR",
            net,
            net + tax,
        )


TOTAL = "| | | Total | €1,200.00"
SUMS = {
    "a deposit": ((TOTAL, f"{TOTAL}\n| | | Deposit paid | -200.00\n| | | Balance due | 1,000.00"), (1000, 1200, 1000)),
    "two rates": (("VAT 20% | 200.00", "VAT 20% | 180.00\n| | | VAT 5% | 5.00", "1,200", "1,185"), (1000, 1185, 1185)),
    "freight and a discount": (
        ("| VAT 20% | 200.00", "| Discount | -100.00\n| | | Shipping | 50.00\n| | | VAT | 190.00", "1,200", "1,140"),
        (950, 1140, 1140),
    ),
    "no tax": (("| | | VAT 20% | 200.00\n", "", "1,200", "1,000"), (1000, 1000, 1000)),
    "tax included": (("Subtotal | 1,000.00", "", "VAT 20%", "incl. VAT 20%", "450.00", ""), (1000, 1200, 1200)),
    "early payment": ((TOTAL, f"{TOTAL}\nDiscount of 2% within 10 days: 24.00, leaving 1,176.00"), (1000, 1200, 1200)),
    "tax in a second currency": ((TOTAL, f"{TOTAL}\n| | | VAT | GBP 170.00"), (1000, 1200, 1200)),
}


@pytest.mark.parametrize("case", SUMS)
def test_the_sums_are_those_that_add_up(case):
    invoice = changed(*SUMS[case][0])

    assert ((invoice.net, invoice.total, invoice.payable), invoice.doubts) == (SUMS[case][1], [])


@pytest.mark.parametrize("minus", ["", "-"])
def test_a_credit_note_is_a_credit_with_or_without_a_minus_and_has_its_own_number(minus):
    invoice = changed(
        *("INVOICE", "CREDIT NOTE", "Due date: | 1 April 2026", "Credit note no: | CN-9"),
        *("| 1,000", f"| {minus}1,000", "| 200", f"| {minus}200", "€1", f"{minus}€1"),
    )

    assert (invoice.kind, invoice.number, invoice.as_bill().payable, invoice.doubts) == (
        "credit_note",
        "CN-9",
        -1200,
        [],
    )


OPEN = {
    "2026-02-03 or 2026-03-02": ("issue_date", "2 March 2026", "02/03/2026", "€", "USD "),
    "No issue date": ("issue_date", "Invoice date", "Delivery date"),
    "1200.00 or 1500.00": ("total", TOTAL, f"{TOTAL}\n| | | Total | €1,500.00"),
    "add up to its total of 1300.00": ("total", "1,200", "1,300"),
    "nothing explains": ("payable", TOTAL, f"{TOTAL}\n| | | Amount due | €1,500.00"),
    "not what is left to pay": ("payable", TOTAL, f"{TOTAL}\n| | | Paid | 200.00"),
    "A-1 or A-2": ("number", "Due date: | 1 April 2026", "Invoice no: | A-2"),
    "which currency $": ("currency", "€", "$"),
    "who the seller is": ("seller", "Acme Anvils Ltd", "Smithy"),
    "self-billed": ("kind", "INVOICE", "Gutschrift Nr. G-1"),
}


@pytest.mark.parametrize("doubt", OPEN)
def test_a_value_in_doubt_is_left_out_and_the_rest_is_kept(doubt):
    field, *change = OPEN[doubt]

    partial = changed(*change)

    assert isinstance(partial, PartialFile)
    assert getattr(partial, field) is None
    assert doubt in " ".join(partial.doubts)
    assert (partial.order_reference, partial.accounts) == ("PO-1", ["GB82WEST12345698765432"])


@pytest.mark.parametrize(("due", "meant"), [("17/03/2026", date(2026, 3, 2)), ("03/17/2026", date(2026, 2, 3))])
def test_another_date_on_the_page_settles_the_order_of_day_and_month(due, meant):
    assert changed("2 March 2026", "02/03/2026", "1 April 2026", due).issue_date == meant


@pytest.mark.parametrize(
    ("doubt", "change"),
    [("check digits", ("7654 32", "7654 33")), ("Paid in full", (TOTAL, f"{TOTAL}\nPaid in full, thank you"))],
)
def test_a_complete_invoice_can_still_be_held(doubt, change):
    [found] = changed(*change).as_bill().doubts

    assert doubt in found


def test_lines_that_do_not_make_the_net_amount_are_left_out():
    invoice = changed("2.5 h | 40.00", "as agreed |")

    assert (invoice.lines, invoice.line_count, invoice.total) == ([], None, 1200)


@pytest.mark.parametrize("delivery", ["", "Ship to: Observatory Stores Ltd"])
def test_the_only_company_on_a_page_is_not_taken_for_the_seller(delivery):
    page = f"Example Observatory Ltd\n1 Hill Road\n\n\n\nInvoice no: 5\n{delivery}\n\n\n\nJane Doe, optician"

    assert read(page).seller is None


def test_an_iban_may_wrap():
    assert changed("IBAN: GB82 WEST 1234 5698", "IBAN\nGB82 WEST 1234 5698\n").accounts == ["GB82WEST12345698765432"]


def test_a_remark_on_what_to_do_if_it_is_paid_holds_nothing():
    assert changed(TOTAL, f"{TOTAL}\nIgnore this if it has been paid.").doubts == []


def test_an_account_that_is_to_be_debited_is_not_the_sellers():
    assert changed("IBAN:", "To be debited from your account").accounts == []


@pytest.mark.parametrize(
    "scan", [printed("", after="0 0 500 800 re f"), printed(ENGLISH, before="3 Tr")], ids=["bare", "ocr"]
)
def test_nothing_is_read_from_a_scan(scan):
    partial = read_data(scan, "scan.pdf")

    assert "It is a scan" in partial.doubts[0]
    assert set(partial.model_dump(exclude_defaults=True)) == {"file", "document", "doubts"}


def test_a_pdf_past_a_limit_is_refused_and_the_next_is_read(monkeypatch):
    with pytest.raises(UnreadableError, match="more than 100 pages"):
        read(*[""] * 101)
    for limit, value, cause in [("MAX_CHARACTERS", 100, "characters"), ("MAX_SECONDS", 0, "seconds to read")]:
        with monkeypatch.context() as patch:
            patch.setattr(extraction, limit, value)
            with pytest.raises(UnreadableError, match=cause):
                read(*[ENGLISH] * 100)

    assert read(ENGLISH).number == "A-1"


def test_threads_that_read_at_once_each_get_their_own_file():
    numbers = [f"A-{each}" for each in range(16)]

    with ThreadPoolExecutor(8) as pool:
        assert [each.number for each in pool.map(lambda number: changed("A-1", number), numbers)] == numbers


def test_a_page_that_loses_any_line_never_gives_another_value():
    whole = read(ENGLISH)
    lines = ENGLISH.splitlines()
    kinds = set()
    for lost in (place for place, line in enumerate(lines) if line):
        found = read("\n".join(lines[:lost] + lines[lost + 1 :]))
        kinds.add(type(found))
        for field in ("number", "issue_date", "seller", "seller_tax_id", "currency", "net", "total", "payable"):
            assert getattr(found, field) in (None, getattr(whole, field)), (lines[lost], field)

    assert kinds == {InvoiceFile, PartialFile}
