"""An invoice as its document states it, whatever the format."""

from datetime import date
from decimal import Decimal
from operator import not_
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from pydantic.json_schema import SkipJsonSchema

from connectors.erp import Bill, BillLine, PrintedNumber

# The codes of UNTDID 1001 that EN 16931 counts as credit notes.
CREDIT_NOTE_CODES = frozenset({"81", "83", "261", "262", "296", "308", "381", "396", "420", "458", "532"})
REQUIRED = ("number", "issue_date", "kind", "seller", "currency", "net", "tax", "total", "payable")
"""The values of a `Proposal` without which there is no invoice."""


_Figure = Annotated[Decimal, Field(ge=-(10**15), le=10**15)]
_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Line(BaseModel):
    name: str | None = None
    seller_item_id: str | None = None
    order_line: str | None = Field(default=None, description="The id of the order's line that this one bills.")
    quantity: _Figure | None = None
    unit: str | None = Field(default=None, description="A UN/ECE code, such as H87 for pieces or HUR for hours.")
    unit_price: _Figure | None = Field(default=None, description="Before tax.")
    price_base_quantity: _Figure | None = Field(default=None, description="How many units the price is for, if not 1.")
    net: _Figure | None = Field(default=None, description="The line's amount before tax.")
    counted: bool = True
    """False for a subtotal or a breakdown, whose amount other lines already carry."""


class Invoice(BaseModel):
    """Signs are the document's own: a credit note normally has positive amounts."""

    number: str
    issue_date: date
    printed_date: str | None = None
    """As its page has it, if that is in figures. It shows how the seller's next date is meant."""
    due_date: date | None = None
    """As stated, or as it follows from the terms."""
    terms: str | None = None
    currency: str
    seller: str
    order_reference: str | None
    total: Decimal
    payable: Decimal
    line_count: int | None
    """None for a page whose lines could not be proved."""
    kind: Literal["invoice", "credit_note"]
    type_code: str | None
    syntax: Literal["ubl", "cii", "zugferd1", "page"]
    seller_tax_id: str | None
    buyer: str | None = None
    payee: str | None
    accounts: list[str]
    printed_numbers: list[PrintedNumber] = []
    """What its page prints that could be an account."""
    line_total: Decimal | None
    allowances: Decimal
    charges: Decimal
    net: Decimal
    tax: Decimal
    prepaid: Decimal
    rounding: Decimal
    lines: list[Line]

    def owed(self, amount: Decimal) -> Decimal:
        """One of its amounts or quantities, signed as the buyer owes it."""
        # On paper, a credit note with negative amounts is still a credit.
        return -amount if self.kind == "credit_note" and not (self.syntax == "page" and self.total < 0) else amount


class Proposal(BaseModel):
    """An invoice's values as read off its page, with the signs printed there. Leave out what is not certain."""

    model_config = ConfigDict(extra="forbid")

    number: _Words | None = None
    issue_date: date | None = None
    due_date: date | None = Field(default=None, description="Only if it is printed.", exclude_if=not_)
    terms: _Words | None = Field(default=None, description="The payment terms, such as Net 30.", exclude_if=not_)
    kind: Literal["invoice", "credit_note"] | None = None
    seller: _Words | None = Field(default=None, description="The name of the firm that is to be paid.")
    seller_tax_id: _Words | None = Field(default=None, description="The seller's VAT id.")
    order_reference: _Words | None = Field(default=None, description="The number of the buyer's order.")
    currency: str | None = Field(default=None, pattern="^[A-Z]{3}$", description="An ISO 4217 code, such as EUR.")
    net: _Figure | None = Field(default=None, description="Before tax, after allowances and charges.")
    tax: _Figure | None = Field(default=None, description="All tax together; 0 if there is none.")
    total: _Figure | None = Field(default=None, description="With tax.")
    prepaid: _Figure | None = Field(default=None, description="What is paid already.")
    rounding: _Figure | None = Field(default=None, description="What is added to round the amount to pay.")
    payable: _Figure | None = Field(default=None, description="What is left to pay.")
    allowances: _Figure | None = Field(default=None, description="Discounts that are not in the lines.")
    charges: _Figure | None = Field(default=None, description="Freight and other charges that are not lines.")
    accounts: list[_Words] = Field(default=[], max_length=20, description="The bank accounts that it offers.")
    lines: list[Line] = Field(default=[], max_length=10_000, description="All of its lines, or none.")
    printed_date: SkipJsonSchema[str | None] = Field(default=None, exclude_if=not_)
    printed_numbers: SkipJsonSchema[list[PrintedNumber]] = Field(default=[], exclude_if=not_)


class PartialFile(Proposal):
    """A scan, or a page that leaves a value open. It holds what was read for sure, and cannot be posted."""

    file: str = Field(json_schema_extra={"readOnly": True})
    document: str = Field(json_schema_extra={"readOnly": True})
    doubts: list[str] = Field(json_schema_extra={"readOnly": True})
    printed_date: str | None = Field(default=None, json_schema_extra={"readOnly": True}, exclude_if=not_)
    printed_numbers: list[PrintedNumber] = Field(default=[], json_schema_extra={"readOnly": True}, exclude_if=not_)

    def proposal(self) -> Proposal:
        return Proposal(**{name: getattr(self, name) for name in Proposal.model_fields})


class InvoiceFile(Invoice):
    """An invoice, with where it came from and what is odd about it."""

    file: str
    document: str
    """The digest of the file's bytes, which is how it is known again under another name."""
    doubts: list[str]

    def as_bill(self) -> Bill:
        return Bill(
            file=self.file,
            seller=self.seller,
            tax_id=self.seller_tax_id,
            buyer=self.buyer,
            number=self.number,
            issue_date=self.issue_date,
            printed_date=self.printed_date,
            due_date=self.due_date,
            terms=self.terms,
            currency=self.currency,
            net=self.owed(self.net),
            total=self.owed(self.total),
            payable=self.owed(self.payable),
            order_reference=self.order_reference,
            advance=self.type_code == "386",
            lines=tuple(self._billed(line, line.net) for line in self.lines if line.counted and line.net),
            accounts=tuple(self.accounts),
            printed_numbers=tuple(self.printed_numbers),
            doubts=tuple(self.doubts),
            document=self.document,
        )

    def _billed(self, line: Line, net: Decimal) -> BillLine:
        """A refund may be written with a negative quantity or a negative price. Here it is always the quantity."""
        return BillLine(
            name=line.name,
            item=line.seller_item_id,
            order_line=line.order_line,
            quantity=line.quantity.copy_sign(self.owed(net)) if line.quantity else None,
            unit=line.unit,
            net=self.owed(net),
        )
