"""XML invoices: UBL 2 (Peppol BIS, XRechnung) and CII (Factur-X, ZUGFeRD).

Values are found by paths of local names, such as "Party/PartyName/Name". ZUGFeRD 1 is CII under older names, which
are the second of each pair of paths.
"""

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TypedDict, TypeVar

from lxml import etree

from steps.payables.formats.errors import NotAnInvoiceError, UnreadableError
from steps.payables.formats.page.terms import due_by
from steps.payables.invoice import CREDIT_NOTE_CODES, Invoice, Line

MAX_TEXT = 500

_DECIMAL = re.compile(r"[+-]?(?:\d{1,15}(?:\.\d*)?|\.\d+)", re.ASCII)
_DATE = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)(?:[T Z+-].*|\d{4}|\d{6})?", re.ASCII)

T = TypeVar("T")


MAX_BYTES = 20 * 2**20
MAX_TAGS = 400_000

_ROOTS = {"Invoice", "CreditNote", "CrossIndustryInvoice", "CrossIndustryDocument", "StandardBusinessDocument"}
_OTHER_MARKUP = "It is XML or HTML, but not a UBL or CII invoice."
_UBL = "urn:oasis:names:specification:ubl:"


def required(value: T | None, what: str) -> T:
    if value is None:
        raise UnreadableError(f"It states no {what}. Ask for a corrected invoice.")
    return value


@dataclass(frozen=True)
class Node:
    """Where a method takes several paths, they are alternatives in order of preference."""

    element: etree._Element

    @property
    def name(self) -> str:
        return etree.QName(self.element).localname

    @property
    def value(self) -> str:
        return " ".join((self.element.text or "").split())[:MAX_TEXT]

    def attribute(self, name: str) -> str | None:
        return self.element.get(name, "").strip()[:MAX_TEXT] or None

    def all(self, *paths: str) -> list["Node"]:
        patterns = ("/".join(f"{{*}}{step}" for step in path.split("/")) for path in paths)
        return [Node(element) for pattern in patterns for element in self.element.iterfind(pattern)]

    def child(self, *paths: str) -> "Node":
        """The first match, or an empty node in which nothing is found."""
        return next(iter(self.all(*paths)), None) or Node(etree.Element("absent"))

    def text(self, *paths: str) -> str | None:
        return next((node.value for node in self.all(*paths) if node.value), None)

    def day(self, *paths: str) -> date | None:
        if (text := self.text(*paths)) is None:
            return None
        if match := _DATE.fullmatch(text):
            with suppress(ValueError):
                return date(*map(int, match.groups()))
        raise UnreadableError(f"Its date {text!r} is not a day written as 2026-03-31 or 20260331.")

    def day_if_valid(self, *paths: str) -> date | None:
        """For a date that the invoice can do without."""
        with suppress(UnreadableError):
            return self.day(*paths)
        return None

    def number(self, *paths: str) -> Decimal | None:
        return next((node.as_number() for node in self.all(*paths) if node.value), None)

    def as_number(self) -> Decimal:
        if not _DECIMAL.fullmatch(self.value):
            raise UnreadableError(
                f"Its {self.name} on line {self.element.sourceline} is {self.value[:40]!r}, "
                "not a number written as 1234.50."
            )
        number = Decimal(self.value)
        return round(number, 10) if len(self.value.partition(".")[2]) > 10 else number

    def amounts(self, path: str, currency: str) -> list[Decimal]:
        """The amounts in `currency`. Tax may be restated in a second currency, but never in that one alone."""
        stated = [node for node in self.all(path) if node.value]
        ours = [node for node in stated if (node.attribute("currencyID") or currency).upper() == currency]
        if stated and not ours:
            other = stated[0].attribute("currencyID")
            raise UnreadableError(f"It is in {currency}, but its {stated[0].name} is in {other}.")
        return [node.as_number() for node in ours]

    def amount(self, path: str, currency: str) -> Decimal | None:
        """The one amount at `path`."""
        amounts = self.amounts(path, currency)
        if len(set(amounts)) > 1:
            raise UnreadableError(f"It states {len(amounts)} different values for {path.rpartition('/')[2]}.")
        return amounts[0] if amounts else None


class Totals(TypedDict):
    line_total: Decimal | None
    allowances: Decimal
    charges: Decimal
    net: Decimal
    tax: Decimal
    total: Decimal
    prepaid: Decimal
    rounding: Decimal
    payable: Decimal


def currency_code(stated: str | None) -> str:
    code = required(stated, "currency").upper()
    if not re.fullmatch("[A-Z]{3}", code):
        raise UnreadableError(f"Its currency {stated!r} is not a three-letter code.")
    return code


def complete_totals(
    *,
    line_total: Decimal | None,
    allowances: Decimal | None,
    charges: Decimal | None,
    net: Decimal | None,
    tax: Decimal | None,
    total: Decimal | None,
    prepaid: Decimal | None,
    rounding: Decimal | None,
    payable: Decimal | None,
) -> Totals:
    zero = Decimal(0)
    prepaid, rounding = prepaid or zero, rounding or zero
    if total is None:
        total = required(payable, "total") + prepaid - rounding
    if net is None:
        net = total - (tax or zero)
    return Totals(
        line_total=line_total,
        allowances=allowances or zero,
        charges=charges or zero,
        net=net,
        tax=total - net if tax is None else tax,
        total=total,
        prepaid=prepaid,
        rounding=rounding,
        payable=total - prepaid + rounding if payable is None else payable,
    )


def read_xml(data: bytes) -> Invoice:
    root = _parse(data)
    # Peppol access points may hand the invoice over in its envelope.
    documents = list(root) if etree.QName(root).localname == "StandardBusinessDocument" else [root]
    readable = []
    for element in documents:
        name = etree.QName(element)
        if name.localname in ("Invoice", "CreditNote") and (name.namespace or "").startswith(_UBL):
            readable.append(read_ubl(Node(element)))
        elif name.localname in ("CrossIndustryInvoice", "CrossIndustryDocument"):
            readable.append(read_cii(Node(element)))
    if len(readable) != 1:
        raise NotAnInvoiceError(f"It is XML, but its <{Node(root).name}> is not one UBL or CII invoice.")
    return readable[0]


def text_of(data: bytes) -> str:
    """All the values of an invoice, without the files that it embeds."""
    return " ".join(each.text for each in _parse(data).iter() if each.text and "mimeCode" not in each.attrib)


def _parse(data: bytes) -> etree._Element:
    """Parse as a stream, so that a file is refused at its root, or at the limit, before the rest is read."""
    tags = etree.iterparse(
        io.BytesIO(data.lstrip()),
        events=("start", "end"),
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
        huge_tree=True,  # An attachment is one long text node.
    )
    root: etree._Element | None = None
    try:
        _, root = next(tags)
        if re.split("[}:]", str(root.tag))[-1] not in _ROOTS:
            raise NotAnInvoiceError(_OTHER_MARKUP)
        # Entities can be declared nowhere else, and no invoice format uses them.
        if root.getroottree().docinfo.doctype:
            raise UnreadableError("It has a DOCTYPE, which invoices do not use. XML entities are never expanded.")
        if len(data) > MAX_BYTES or any(count > MAX_TAGS for count, _ in enumerate(tags, 2)):
            raise UnreadableError(f"It is XML beyond the limit of {MAX_BYTES >> 20} MiB or {MAX_TAGS:,} tags.")
    except etree.XMLSyntaxError as error:
        # A hybrid PDF is refused for a damaged invoice, but not for any other attachment.
        if root is None and not re.search(rb"<(?:[\w.-]+:)?(?:Invoice|CreditNote|CrossIndustry)", data):
            raise NotAnInvoiceError(
                _OTHER_MARKUP if data.lstrip()[:1] == b"<" else "It is neither XML nor a PDF."
            ) from None
        raise UnreadableError(f"It is damaged XML ({error.msg[:200]}). Ask for a new copy.") from None
    return root


def read_ubl(root: Node) -> Invoice:
    seller = root.child("AccountingSupplierParty/Party")
    payable = root.child("LegalMonetaryTotal/PayableAmount")
    currency = currency_code(root.text("DocumentCurrencyCode") or payable.attribute("currencyID"))
    type_code = root.text("InvoiceTypeCode", "CreditNoteTypeCode")
    lines = [_ubl_line(node, currency) for node in root.all("InvoiceLine", "CreditNoteLine")]
    issued, terms = required(root.day("IssueDate"), "issue date"), root.text("PaymentTerms/Note")
    due = root.day_if_valid("DueDate", "PaymentMeans/PaymentDueDate", "PaymentTerms/PaymentDueDate")
    return Invoice(
        number=required(root.text("ID"), "invoice number"),
        issue_date=issued,
        due_date=due or due_by(terms, issued),
        terms=terms,
        currency=currency,
        seller=required(seller.text("PartyLegalEntity/RegistrationName", "PartyName/Name"), "seller"),
        order_reference=root.text("OrderReference/ID"),
        line_count=len(lines),
        kind="credit_note" if root.name == "CreditNote" or type_code in CREDIT_NOTE_CODES else "invoice",
        type_code=type_code,
        syntax="ubl",
        seller_tax_id=_vat_id(seller),
        buyer=root.child("AccountingCustomerParty/Party").text("PartyLegalEntity/RegistrationName", "PartyName/Name"),
        payee=root.text("PayeeParty/PartyName/Name"),
        accounts=list(dict.fromkeys(n.value for n in root.all("PaymentMeans/PayeeFinancialAccount/ID") if n.value)),
        lines=lines,
        **_ubl_totals(root, currency),
    )


def _vat_id(seller: Node) -> str | None:
    schemes = (each for each in seller.all("PartyTaxScheme") if (each.text("TaxScheme/ID") or "").upper() == "VAT")
    return next((each.text("CompanyID") for each in schemes), None)


def _ubl_totals(root: Node, currency: str) -> Totals:
    def stated(name: str) -> Decimal | None:
        return root.amount(f"LegalMonetaryTotal/{name}", currency)

    # One total for each kind of tax. A seller whose tax currency is the invoice's may state the same one twice.
    taxes = set(root.amounts("TaxTotal/TaxAmount", currency))
    return complete_totals(
        line_total=stated("LineExtensionAmount"),
        allowances=stated("AllowanceTotalAmount"),
        charges=stated("ChargeTotalAmount"),
        net=stated("TaxExclusiveAmount"),
        tax=sum(taxes, Decimal(0)) if taxes else None,
        total=stated("TaxInclusiveAmount"),
        prepaid=stated("PrepaidAmount"),
        rounding=stated("PayableRoundingAmount"),
        payable=stated("PayableAmount"),
    )


def _ubl_line(node: Node, currency: str) -> Line:
    quantity = ("InvoicedQuantity", "CreditedQuantity")
    return Line(
        name=node.text("Item/Name", "Item/Description"),
        seller_item_id=node.text("Item/SellersItemIdentification/ID"),
        order_line=node.text("OrderLineReference/LineID"),
        quantity=node.number(*quantity),
        unit=node.child(*quantity).attribute("unitCode"),
        unit_price=node.number("Price/PriceAmount"),
        price_base_quantity=node.number("Price/BaseQuantity"),
        net=node.amount("LineExtensionAmount", currency),
    )


def read_cii(root: Node) -> Invoice:
    header = root.child("ExchangedDocument", "HeaderExchangedDocument")
    trade = root.child("SupplyChainTradeTransaction", "SpecifiedSupplyChainTradeTransaction")
    agreement = trade.child("ApplicableHeaderTradeAgreement", "ApplicableSupplyChainTradeAgreement")
    settlement = trade.child("ApplicableHeaderTradeSettlement", "ApplicableSupplyChainTradeSettlement")
    seller = agreement.child("SellerTradeParty")
    registrations = seller.all("SpecifiedTaxRegistration/ID")
    currency = currency_code(settlement.text("InvoiceCurrencyCode"))
    type_code = header.text("TypeCode")
    accounts = settlement.all("SpecifiedTradeSettlementPaymentMeans/PayeePartyCreditorFinancialAccount")
    lines = [_cii_line(node, currency) for node in trade.all("IncludedSupplyChainTradeLineItem")]
    issued = required(header.day("IssueDateTime/DateTimeString", "IssueDateTime/DateTime"), "issue date")
    # The date of a discount for early payment is not the due date.
    offers = settlement.all("SpecifiedTradePaymentTerms")
    in_full = next((each for each in offers if not each.all("ApplicableTradePaymentDiscountTerms")), None)
    payment = in_full or settlement.child("SpecifiedTradePaymentTerms")
    terms = payment.text("Description")
    return Invoice(
        number=required(header.text("ID"), "invoice number"),
        issue_date=issued,
        due_date=payment.day_if_valid("DueDateDateTime/DateTimeString") or due_by(terms, issued),
        terms=terms,
        currency=currency,
        seller=required(seller.text("Name", "SpecifiedLegalOrganization/TradingBusinessName"), "seller"),
        order_reference=agreement.child("BuyerOrderReferencedDocument").text("IssuerAssignedID", "ID"),
        line_count=len(lines),
        kind="credit_note" if type_code in CREDIT_NOTE_CODES else "invoice",
        type_code=required(type_code, "type code, so it may be an invoice or a credit note"),
        syntax="zugferd1" if root.name == "CrossIndustryDocument" else "cii",
        seller_tax_id=next((each.value or None for each in registrations if each.attribute("schemeID") == "VA"), None),
        buyer=agreement.text("BuyerTradeParty/Name"),
        payee=settlement.text("PayeeTradeParty/Name"),
        accounts=list(dict.fromkeys(filter(None, (each.text("IBANID", "ProprietaryID") for each in accounts)))),
        lines=lines,
        **_cii_totals(settlement, currency),
    )


def _cii_totals(settlement: Node, currency: str) -> Totals:
    sums = settlement.child(
        "SpecifiedTradeSettlementHeaderMonetarySummation", "SpecifiedTradeSettlementMonetarySummation"
    )

    def stated(name: str) -> Decimal | None:
        return sums.amount(name, currency)

    return complete_totals(
        line_total=stated("LineTotalAmount"),
        allowances=stated("AllowanceTotalAmount"),
        charges=stated("ChargeTotalAmount"),
        net=stated("TaxBasisTotalAmount"),
        tax=stated("TaxTotalAmount"),
        total=stated("GrandTotalAmount"),
        prepaid=stated("TotalPrepaidAmount"),
        rounding=stated("RoundingAmount"),
        payable=stated("DuePayableAmount"),
    )


def _cii_line(node: Node, currency: str) -> Line:
    agreement = node.child("SpecifiedLineTradeAgreement", "SpecifiedSupplyChainTradeAgreement")
    delivery = node.child("SpecifiedLineTradeDelivery", "SpecifiedSupplyChainTradeDelivery")
    sums = node.child(
        "SpecifiedLineTradeSettlement/SpecifiedTradeSettlementLineMonetarySummation",
        "SpecifiedSupplyChainTradeSettlement/SpecifiedTradeSettlementMonetarySummation",
    )
    return Line(
        name=node.text("SpecifiedTradeProduct/Name"),
        seller_item_id=node.text("SpecifiedTradeProduct/SellerAssignedID"),
        order_line=agreement.text("BuyerOrderReferencedDocument/LineID"),
        quantity=delivery.number("BilledQuantity"),
        unit=delivery.child("BilledQuantity").attribute("unitCode"),
        unit_price=agreement.number("NetPriceProductTradePrice/ChargeAmount"),
        price_base_quantity=agreement.number("NetPriceProductTradePrice/BasisQuantity"),
        net=sums.amount("LineTotalAmount", currency),
        counted=node.text("AssociatedDocumentLineDocument/LineStatusReasonCode") not in ("GROUP", "INFORMATION"),
    )
