"""What is read from a file, and what is said about one that cannot be read."""

import os
import random
from datetime import date
from decimal import Decimal

import pytest

from steps.payables.formats import UnreadableError, files, read_file, xml
from steps.payables.invoice import InvoiceFile
from tests.payables.documents import Document

PLAIN = Document(seller="Müller & Söhne GmbH", prepaid="200.00")
UBL = PLAIN.ubl()


@pytest.fixture
def read(tmp_path):
    def read(data, name="invoice.xml"):
        (tmp_path / name).write_bytes(data)
        return read_file(tmp_path / name)

    return read


FORMS = {
    "ubl": UBL,
    "cii": PLAIN.cii(),
    "zugferd 1": PLAIN.zugferd1(),
    "factur-x": PLAIN.pdf(PLAIN.cii()),
    "pdf with ubl": PLAIN.pdf(UBL),
    "pdf with other attachments": PLAIN.pdf(b"<timesheet/>", b"Hours: 8", PLAIN.zugferd1()),
    "pdf with both syntaxes": PLAIN.pdf(PLAIN.cii(), UBL),
    "pdf that only forbids editing": PLAIN.pdf(UBL, owner_password="owner"),
    "utf-8 with a mark": UBL.decode().encode("utf-8-sig"),
    "utf-16 declared as utf-8": UBL.decode().encode("utf-16"),
    "utf-16 with no mark": UBL.decode().encode("utf-16-be"),
    "windows-1252": UBL.decode().replace("UTF-8", "windows-1252").encode("cp1252"),
    "a declared code page": UBL.decode().replace("UTF-8", "IBM850").encode("cp850"),
    "blank lines first": b"\r\n\r\n" + UBL,
    "a comment inside a number": UBL.replace(b">1200.00<", b">12<!-- <!DOCTYPE -->00.00<"),
    "other prefixes": UBL.replace(b"cbc", b"b").replace(b"cac", b"a"),
    "an envelope": b"<StandardBusinessDocument><Header/>%s</StandardBusinessDocument>" % UBL.partition(b"?>")[2],
    "tax in a second currency": UBL.replace(
        b"<cac:TaxTotal>",
        b'<cac:TaxTotal><cbc:TaxAmount currencyID="SEK">9</cbc:TaxAmount></cac:TaxTotal><cac:TaxTotal>',
    ),
    "no payable amount": PLAIN.zugferd1().replace(b"DuePayableAmount", b"Other"),
    "no total": UBL.replace(b"TaxInclusiveAmount", b"Other").replace(b"TaxExclusiveAmount", b"Other"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_invoice_gives_the_same_values_whatever_its_name(read, form):
    invoice = read(FORMS[form], "scan.DAT")

    assert (invoice.number, invoice.issue_date, invoice.kind) == ("A-1", date(2026, 3, 2), "invoice")
    assert (invoice.seller, invoice.seller_tax_id, invoice.accounts) == ("Müller & Söhne GmbH", "XX111", ["XX00 1111"])
    assert (invoice.currency, invoice.net, invoice.total, invoice.payable) == ("EUR", 1000, 1200, 1000)
    assert (invoice.order_reference, invoice.line_count, invoice.doubts) == ("PO-1", 1, [])


@pytest.mark.parametrize(
    ("data", "kind", "stated", "owed"),
    [
        (Document(code="381").ubl(), "credit_note", 1200, -1200),
        (Document(code="381").cii(), "credit_note", 1200, -1200),
        (Document(code="261").ubl(), "credit_note", 1200, -1200),
        (Document(quantity=-1).ubl(), "invoice", -1200, -1200),
        (Document(code="389").cii(), "invoice", 1200, 1200),
    ],
    ids=["ubl credit note", "cii credit note", "self-billed credit", "negative invoice", "self-billed invoice"],
)
def test_what_is_owed_follows_the_type_code_and_the_sign(read, data, kind, stated, owed):
    invoice = read(data)

    assert (invoice.kind, invoice.payable, invoice.as_bill().payable, invoice.doubts) == (kind, stated, owed, [])


@pytest.mark.parametrize(
    "data",
    [
        UBL.replace(
            b"</cbc:Name></cac:Item>",
            b"</cbc:Name><SellersItemIdentification><ID>AN-7</ID></SellersItemIdentification></cac:Item>",
        )
        .replace(b"<cac:Item>", b"<OrderLineReference><LineID>30</LineID></OrderLineReference><cac:Item>")
        .replace(b"</cac:Price>", b"<BaseQuantity>1</BaseQuantity></cac:Price>"),
        PLAIN.cii()
        .replace(b"<ram:Name>Anvil", b"<SellerAssignedID>AN-7</SellerAssignedID><ram:Name>Anvil")
        .replace(
            b"<ram:NetPrice",
            b"<BuyerOrderReferencedDocument><LineID>30</LineID></BuyerOrderReferencedDocument><ram:NetPrice",
        )
        .replace(b"</ram:ChargeAmount>", b"</ram:ChargeAmount><BasisQuantity>1</BasisQuantity>"),
    ],
    ids=["ubl", "cii"],
)
def test_a_line_has_what_a_three_way_match_needs(read, data):
    invoice = read(data)
    [line] = invoice.lines

    assert (line.seller_item_id, line.order_line, invoice.buyer) == ("AN-7", "30", "Example Observatory")
    assert (line.quantity, line.unit, line.unit_price, line.price_base_quantity) == (1, "C62", 1000, 1)


def test_amounts_keep_every_digit(read):
    assert read(Document(price="90071992547409.95").ubl()).net == Decimal("90071992547409.95")


DOUBTS = {
    "makes it a charge": Document(code="381", quantity=-1).cii(),
    "a correction": Document(code="384").cii(),
    "pro forma": Document(code="325").ubl(),
    "its total is 2100.00": Document().ubl().replace(b">1200.00<", b">2100.00<"),
    "It asks for 1000.00": UBL.replace(b"200.00</cbc:Prepaid", b"300.00</cbc:Prepaid"),
    "come to 10.00": UBL.replace(b"1000.00</cbc:LineExtensionAmount>\n    <cac:", b"10</cbc:LineExtensionAmount><cac:"),
    "into 1700.00": Document(prepaid="-500").ubl(),
    "over 30%": Document().ubl().replace(b">200.00<", b">900.00<").replace(b">1200.00<", b">1900.00<"),
    "paid to Factor": Document(account="")
    .ubl()
    .replace(
        b"<cac:PaymentMeans>", b"<PayeeParty><PartyName><Name>Factor</Name></PartyName></PayeeParty><cac:PaymentMeans>"
    ),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_an_odd_invoice_is_read_with_a_doubt(read, doubt):
    [found] = read(DOUBTS[doubt]).doubts

    assert doubt in found


UNREADABLE = {
    "It is empty": b"",
    "not XML, a PDF, a picture, a zip or an e-mail": b"Dear Ana,",
    "not a UBL or CII invoice": b"<!DOCTYPE html><html><br></html>",
    "<Invoice> is not one UBL or CII": b"<Invoice><Total>5</Total></Invoice>",
    "damaged XML": UBL[:900],
    "damaged XML .*encoding": UBL.decode().encode("cp1252"),
    "damaged PDF": PLAIN.pdf(UBL)[:600],
    "encrypted PDF": PLAIN.pdf(UBL, password="secret"),
    "inside the PDF cannot be used": PLAIN.pdf(UBL[:900]),
    "2 invoices inside that differ": PLAIN.pdf(UBL, Document(number="A-2").ubl()),
    "no invoice number": Document(number=" ").cii(),
    "no type code": Document(code="").cii(),
    "'02/03/2026' is not a day": Document(day="02/03/2026").ubl(),
    "'2026-02-30' is not a day": Document(day="2026-02-30").ubl(),
    "'1,200' *, not a number": UBL.replace(b">1200.00<", b">1,200<"),
    "'NaN', not a number": UBL.replace(b">1200.00<", b">NaN<"),
    "its PayableAmount is in USD": UBL.replace(b'PayableAmount currencyID="EUR"', b'PayableAmount currencyID="USD"'),
    "2 different values": UBL.replace(b"</cac:LegalM", b"<cbc:PayableAmount>5</cbc:PayableAmount></cac:LegalM"),
    "not a three-letter code": Document(currency="€").cii(),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_an_unreadable_file_is_refused_with_its_cause(read, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(UNREADABLE[cause])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("external", [False, True])
def test_entities_are_never_expanded(read, tmp_path, encoding, external):
    (tmp_path / "number.txt").write_text("A-1")
    value = f'SYSTEM "{(tmp_path / "number.txt").as_uri()}"' if external else '"A-1"'
    text = Document(number="&n;").ubl().decode().replace("?>", f"?><!-- --><!DOCTYPE Invoice [<!ENTITY n {value}>]>")

    with pytest.raises(UnreadableError, match="entities are never expanded"):
        read(text.encode(encoding))


def test_a_file_past_a_limit_is_refused(read):
    with pytest.raises(UnreadableError, match="limit of 20 MiB"):
        read(UBL.ljust(files.MAX_BYTES + 1))
    with pytest.raises(UnreadableError, match="400,000 tags"):
        read(UBL.replace(b"<cbc:Note>", b"<a/>" * xml.MAX_TAGS + b"<cbc:Note>"))


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(UnreadableError, match="not an ordinary file"):
        read_file(tmp_path / "pipe")


@pytest.mark.parametrize("form", ["ubl", "cii", "factur-x"])
def test_random_damage_gives_an_invoice_or_a_cause_and_never_a_crash(read, form):
    chance = random.Random(form)
    outcomes = set()
    for _ in range(100):
        data = bytearray(FORMS[form])
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            found = read(bytes(data))
            outcomes.add(type(found.as_bill() if isinstance(found, InvoiceFile) else found).__name__)
        except UnreadableError:
            outcomes.add("refused")

    assert outcomes - {"PartialFile"} == {"Bill", "refused"}
