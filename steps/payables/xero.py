"""Posted bills as rows of Xero's template for importing bills."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from connectors.erp import Bill, PostedBill
from steps.payables.settings import XeroSettings
from steps.payables.validation import ASKS_FOR, MAX_ROUNDING, out_of_bounds

COLUMNS = [
    "*ContactName",
    "EmailAddress",
    "POAddressLine1",
    "POAddressLine2",
    "POAddressLine3",
    "POAddressLine4",
    "POCity",
    "PORegion",
    "POPostalCode",
    "POCountry",
    "*InvoiceNumber",
    "*InvoiceDate",
    "*DueDate",
    "Total",
    "InventoryItemCode",
    "Description",
    "*Quantity",
    "*UnitAmount",
    "*AccountCode",
    "*TaxType",
    "TaxAmount",
    "TrackingName1",
    "TrackingOption1",
    "TrackingName2",
    "TrackingOption2",
    "Currency",
]
MOST_ROWS = 500
"""The most rows that Xero imports from one file."""

Row = dict[str, str | Decimal]


def sheets(bills: Iterable[PostedBill], xero: XeroSettings) -> Iterator[list[Row]]:
    """Split the bills' rows into files that Xero accepts. The rows of one bill stay together."""
    sheet: list[Row] = []
    for each in bills:
        rows = _rows(each, xero)
        if len(sheet) + len(rows) > MOST_ROWS:
            yield sheet
            sheet = []
        sheet += rows
    if sheet:
        yield sheet


def _name_of_gap(bill: Bill) -> str:
    if any(each.startswith(ASKS_FOR) for each in bill.doubts) or any(out_of_bounds(bill.total, bill.payable)):
        return "Unexplained difference between the total and the amount to pay"
    return "Rounding" if abs(bill.payable - bill.total) <= MAX_ROUNDING else "Prepayments and other deductions"


def _rows(posted: PostedBill, xero: XeroSettings) -> list[Row]:
    """Xero works out the total itself, so the rows come to the payable amount exactly."""
    bill, booking = posted.bill, posted.booking
    # Xero merges rows with the same number into one bill.
    repeats = any(each.startswith("Repeated number") for each in booking.holds)
    items = ", ".join(dict.fromkeys(each.name for each in bill.lines if each.name))
    shared: Row = {
        "*ContactName": booking.supplier_name or bill.seller,
        "*InvoiceNumber": f"{bill.number} ({posted.id})" if repeats else bill.number,
        "*InvoiceDate": bill.issue_date.strftime(xero.date_format),
        "*DueDate": bill.due_date.strftime(xero.date_format) if bill.due_date else "",
        "Total": bill.payable,
        "*Quantity": "1",
        "*AccountCode": xero.account_code,
        "*TaxType": xero.tax_type,
        "Currency": bill.currency,
    }
    about = (posted.id, booking.order, bill.terms and f"Terms: {bill.terms}", items)
    parts = [(" / ".join(filter(None, about))[:1000], bill.net, bill.total - bill.net)]
    if bill.payable != bill.total:
        parts.append((_name_of_gap(bill), bill.payable - bill.total, Decimal(0)))
    return [shared | {"Description": text, "*UnitAmount": net, "TaxAmount": tax} for text, net, tax in parts]
