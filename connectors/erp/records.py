"""What the ERP keeps. Money is Decimal throughout."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from connectors.erp.normalization import strict

Money = Annotated[Decimal, Field(max_digits=26)]

# These fields describe the file itself, so an approver's edit may not change them.
_OF_THE_FILE: dict[str, Any] = {"readOnly": True}


def _unset(value: object) -> bool:
    """Such a field is left out, so a record that was stored or approved without it keeps its digest."""
    return not value


class _ErpRecord(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Supplier(_ErpRecord):
    id: str
    name: str
    tax_id: str | None = None
    accounts: tuple[str, ...] = ()


class BilledProgress(_ErpRecord):
    """How much of an order's line the bills have taken."""

    quantity: Decimal = Decimal(0)
    excess: Decimal = Decimal(0)
    """What was charged above the order's price."""


class OrderLine(_ErpRecord):
    id: str
    item: str | None = None
    """The seller's id for it."""
    description: str = ""
    quantity: Money
    unit: str | None = None
    price: Money
    """For one unit, before tax."""
    received: Money | None = None
    """None for a service, which needs no receipt."""
    receipts: tuple[str, ...] = ()


class Order(_ErpRecord):
    number: str
    supplier: str
    currency: str
    amount: Money
    """Before tax."""
    lines: tuple[OrderLine, ...] = ()
    """An order without them is matched by its amount."""


class BillLine(_ErpRecord):
    name: str | None = None
    item: str | None = None
    order_line: str | None = Field(default=None, description="The id of the order's line that it bills.")
    quantity: Decimal | None = None
    unit: str | None = None
    net: Decimal


class PrintedNumber(_ErpRecord):
    """A run of digits on a page that could be a bank account."""

    digits: str
    spot: str
    """The page and the words."""


class Bill(_ErpRecord):
    """What one document asks for. Amounts are signed as the buyer owes them, so a credit is negative."""

    file: str = Field(json_schema_extra=_OF_THE_FILE)
    seller: str
    tax_id: str | None = None
    buyer: str | None = None
    number: str = Field(min_length=1)
    issue_date: date
    printed_date: str | None = Field(
        default=None,
        description="The issue date as its page has it, if that is in figures, such as 03/04/2026.",
        json_schema_extra=_OF_THE_FILE,
        exclude_if=_unset,
    )
    due_date: date | None = None
    terms: str | None = Field(default=None, description="The payment terms, as worded.", exclude_if=_unset)
    currency: str = Field(pattern="^[A-Z]{3}$")
    net: Money = Field(description="Before tax. It counts against the order, and does not change what is paid.")
    total: Money = Field(description="With tax.")
    payable: Money = Field(description="The amount that is posted for payment: after tax and prepayments.")
    order_reference: str | None = None
    advance: bool = Field(default=False, description="Whether it asks for a prepayment.")
    lines: tuple[BillLine, ...] = ()
    accounts: tuple[str, ...] = Field(default=(), description="The bank accounts that the document offers.")
    printed_numbers: tuple[PrintedNumber, ...] = Field(
        default=(),
        description="Each holds the bill unless the supplier has it on record.",
        json_schema_extra=_OF_THE_FILE,
        exclude_if=_unset,
    )
    doubts: tuple[str, ...] = Field(
        default=(), description="What is odd about the document itself.", json_schema_extra=_OF_THE_FILE
    )
    document: str = Field(min_length=1, description="The digest of the file's bytes.", json_schema_extra=_OF_THE_FILE)


class Allocation(BilledProgress):
    """What a bill takes of one line."""

    line: str
    """The line's id, or "" for charges that belong to none."""


class Booking(_ErpRecord):
    """Where a bill belongs in the ERP, and why a person has to agree first, if one has to."""

    supplier: str | None
    order: str | None
    account: str | None
    supplier_name: str | None = None
    holds: tuple[str, ...]
    allocations: tuple[Allocation, ...] = ()
    settles: Money = Decimal(0)
    """How much of the order's prepayment bills it deducts, before tax."""


class PostedBill(_ErpRecord):
    id: str
    key: str
    """The idempotency key under which it was posted."""
    bill: Bill
    booking: Booking


class BilledOrder(Order):
    billed: dict[str, Money] = {}
    """The net amounts of the bills posted on it, less what they settle, added up for each currency."""
    advanced: Money = Decimal(0)
    """The net amount of its prepayment bills that no later bill has settled."""
    progress: dict[str, BilledProgress] = {}
    """The allocations of its bills, added up for each line."""

    def after(self, bill: Bill, booking: Booking) -> Self:
        progress = dict(self.progress)
        for each in booking.allocations:
            before = progress.get(each.line, BilledProgress())
            progress[each.line] = BilledProgress(
                quantity=max(before.quantity + each.quantity, Decimal(0)),
                excess=max(before.excess + each.excess, Decimal(0)),
            )
        billed = self.billed | {bill.currency: self.billed.get(bill.currency, 0) + bill.net - booking.settles}
        advanced = self.advanced + (bill.net if bill.advance else 0) - booking.settles
        return self.model_copy(update={"billed": billed, "advanced": advanced, "progress": progress})


class ErpState(_ErpRecord):
    """What the ERP has that bears on one bill."""

    suppliers: tuple[Supplier, ...]
    """Those with the bill's seller as their name, or with its tax id."""
    orders: tuple[BilledOrder, ...]
    """The one that it quotes. If there is none such, all orders with those suppliers."""
    bills: tuple[PostedBill, ...]
    """Those with its number or its document."""
    version: str
    """Changes whenever any of the above does."""

    def find_order(self, number: str) -> BilledOrder | None:
        return next((each for each in self.orders if strict(each.number) == strict(number)), None)

    def find_bill(self, document: str) -> PostedBill | None:
        return next((each for each in self.bills if each.bill.document == document), None)


class Draft(_ErpRecord):
    """How a bill is to be booked, for as long as its `ErpState` has this version."""

    bill: Bill
    booking: Booking
    version: str


class Export(_ErpRecord):
    """The bills that were handed to the accounts in one go."""

    id: str | None
    """None if there were no new bills."""
    bills: int


class PostingResult(_ErpRecord):
    """The answer to a posting."""

    posted: PostedBill
    new: bool
    """False if the document had been posted under another key."""
