"""One tenant's bills, drafts and exports in the shared database. Bills are only ever added.

The ERP knows no hold rule: it posts a bill as drafted, if the state that the draft was checked against still holds.
Records are stored as JSON, and the other columns hold normalized values to find them by.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import (
    URL,
    Column,
    Connection,
    Executable,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    UniqueConstraint,
    bindparam,
    exc,
    func,
    inspect,
    literal_column,
    select,
)

from connectors.database import Connections, transaction
from connectors.erp.errors import ErpBusyError, ErpError
from connectors.erp.master_data import Directory, read_directory
from connectors.erp.normalization import loose, strict
from connectors.erp.records import (
    Bill,
    BilledOrder,
    Booking,
    Draft,
    ErpState,
    Export,
    Order,
    PostedBill,
    PostingResult,
    Supplier,
)
from connectors.tenants import DEFAULT_TENANT

metadata = MetaData()

bills = Table(
    "erp_bills",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("serial", Integer, primary_key=True, autoincrement=False),
    Column("key", String, nullable=False),
    # Null for the second posting of a document by workers that each had a file. It is kept, and counts for nothing.
    Column("document", String),
    Column("number", String, nullable=False),
    Column("order_number", String),
    Column("export", Integer),
    Column("record", String, nullable=False),
    UniqueConstraint("tenant", "key"),
    UniqueConstraint("tenant", "document"),
    Index("erp_bills_by_number", "tenant", "number"),
    Index("erp_bills_by_order", "tenant", "order_number"),
    Index("erp_bills_by_export", "tenant", "export", "serial"),
)

exports = Table(
    "erp_exports",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("serial", Integer, primary_key=True, autoincrement=False),
    Column("key", String, nullable=False),
    UniqueConstraint("tenant", "key"),
)

drafts = Table(
    "erp_drafts",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("bill_digest", String, primary_key=True),
    Column("record", String, nullable=False),
)

moved_files = Table("erp_moved_files", metadata, Column("digest", String, primary_key=True))

# Built once, since building a query costs more than running it.
_ALL = select(bills.c.record).where(bills.c.tenant == bindparam("tenant")).order_by(bills.c.serial)
# Sorted by the bare column, SQLite would scan all of a tenant's bills through the primary key to save the sort.
_FEW = _ALL.order_by(None).order_by(bills.c.serial + literal_column("0"))
_BY_DOCUMENT, _BY_KEY, _BY_NUMBER, _BY_ORDER = (
    _FEW.where(bills.c[name] == bindparam("value"), *([] if name == "key" else [bills.c.document.is_not(None)]))
    for name in ("document", "key", "number", "order_number")
)
_DRAFT = [drafts.c[name] == bindparam(name) for name in ("tenant", "key", "bill_digest")]
_FIND_DRAFT, _DELETE_DRAFT = select(drafts.c.record).where(*_DRAFT), drafts.delete().where(*_DRAFT)
_DELETE_DRAFTS = drafts.delete().where(*_DRAFT[:2])
_MOST_DATED = 20


def bill_id(serial: int) -> str:
    return f"B-{serial:05}"


def export_id(serial: int) -> str:
    return f"X-{serial:05}"


@contextmanager
def open_erp(
    url: URL, folder: Path, tenant: str = DEFAULT_TENANT, *, writes: bool = True, kept: Connections | None = None
) -> Iterator["Erp"]:
    """Open a tenant's ERP. With `writes`, other writers are locked out until the first write commits."""
    directory = read_directory(folder, tenant)
    with ExitStack() as stack:
        with database_errors(url):
            lock = tenant_lock(tenant) if writes else None
            connection = stack.enter_context(transaction(url, lock=lock, kept=kept))
            if not ((kept and url in kept.with_tables) or inspect(connection).has_table(moved_files.name)):
                stack.close()
                create_tables(url)
                connection = stack.enter_context(transaction(url, lock=lock, kept=kept))
        if kept:
            kept.with_tables.add(url)
        yield Erp(connection, tenant, directory)


def tenant_lock(tenant: str) -> str:
    return f"erp {tenant}"


def create_tables(url: URL) -> None:
    with transaction(url) as connection:
        if inspect(connection).has_table(moved_files.name):
            return
    with transaction(url, lock="erp") as connection:
        metadata.create_all(connection)
        connection.commit()


@contextmanager
def database_errors(url: URL) -> Iterator[None]:
    """Turns database errors into refusals. Use it only round code that cannot have posted anything."""
    try:
        yield
    except (OSError, exc.DBAPIError) as error:
        kind = ErpBusyError if isinstance(error, exc.OperationalError) else ErpError
        where, cause = url.set(query={}).render_as_string(), getattr(error, "orig", error)
        raise kind(f"The ERP's database {where} cannot be used: {cause}. Check ONCEWARD_DATABASE_URL.") from None


class Erp:
    """One transaction: what was read still holds when `post` or `save_draft` commits it."""

    def __init__(self, connection: Connection, tenant: str, directory: Directory) -> None:
        self._connection = connection
        self._tenant = tenant
        self._directory = directory

    def find_suppliers(self, name: str, tax_id: str | None) -> list[Supplier]:
        """The suppliers that have the name or the tax id."""
        return self._directory.find_suppliers(name, tax_id)

    def find_order(self, number: str) -> Order | None:
        return self._directory.orders.get(strict(number))

    def orders_with(self, supplier: str) -> list[Order]:
        return self._directory.orders_by_supplier.get(supplier, [])

    def find_bill(self, document: str) -> PostedBill | None:
        return next(iter(self._bills(_BY_DOCUMENT, value=document)), None)

    def find_keyed(self, key: str) -> PostedBill | None:
        return next(iter(self._bills(_BY_KEY, value=key)), None)

    def bills(self) -> list[PostedBill]:
        return self._bills(_ALL)

    def bills_numbered(self, number: str) -> list[PostedBill]:
        return self._bills(_BY_NUMBER, value=loose(number))

    def bills_on(self, order: str) -> list[PostedBill]:
        return self._bills(_BY_ORDER, value=strict(order))

    def dated_bills(self, supplier: str) -> list[PostedBill]:
        """The supplier's latest bills with a printed date. Neither has a column, as few invoices need this."""
        parts = ('"printed_date":', f'"supplier":{json.dumps(supplier, ensure_ascii=False)}')
        query = _ALL.where(*(bills.c.record.contains(each, autoescape=True) for each in parts))
        latest = self._bills(query.order_by(None).order_by(bills.c.serial.desc()).limit(_MOST_DATED))
        return [each for each in latest if each.booking.supplier == supplier]

    def post(self, bill: Bill, booking: Booking, key: str) -> PostedBill:
        """Post the bill. A key or a document that was seen before gives the first bill, and posts nothing."""
        if earlier := self.find_keyed(key) or self.find_bill(bill.document):
            return earlier
        serial = self._next_serial(bills)
        posted = PostedBill(id=bill_id(serial), key=key, bill=bill, booking=booking)
        self._connection.execute(bills.insert(), bill_row(self._tenant, serial, posted))
        self._connection.execute(_DELETE_DRAFTS, {"tenant": self._tenant, "key": key})
        self._connection.commit()
        return posted

    def export(self, key: str) -> Export:
        """Set aside the bills that no export has taken. A key that was seen before gives its first answer."""
        serial = self._connection.scalar(select(exports.c.serial).filter_by(tenant=self._tenant, key=key))
        if serial is None:
            serial = self._next_serial(exports)
            self._connection.execute(exports.insert().values(tenant=self._tenant, serial=serial, key=key))
            new = bills.update().filter_by(tenant=self._tenant, export=None).where(bills.c.document.is_not(None))
            self._connection.execute(new.values(export=serial))
        taken = select(func.count()).select_from(bills).filter_by(tenant=self._tenant, export=serial)
        count = self._connection.execute(taken).scalar_one()
        self._connection.commit()
        return Export(id=export_id(serial) if count else None, bills=count)

    def exported(self, export: str, skip: int, limit: int) -> list[PostedBill]:
        named = re.fullmatch(r"X-([0-9]{5,9})", export)
        if not named or not self._bills((taken := _ALL.where(bills.c.export == int(named[1]))).limit(1)):
            raise ErpError(f"There is no export {export!r} with bills in it.")
        return self._bills(taken.offset(skip).limit(limit))

    def save_draft(self, key: str, draft: Draft) -> None:
        """Save one draft for each version of a key's bill, since an edit is drafted beside the original."""
        place = self._place_of_draft(key, draft.bill)
        self._connection.execute(_DELETE_DRAFT, place)
        self._connection.execute(drafts.insert(), place | {"record": draft.model_dump_json()})
        self._connection.commit()

    def find_draft(self, key: str, bill: Bill) -> Draft | None:
        record = self._connection.scalar(_FIND_DRAFT, self._place_of_draft(key, bill))
        return Draft.model_validate_json(record) if record else None

    def _place_of_draft(self, key: str, bill: Bill) -> dict[str, str]:
        digest = hashlib.sha256(bill.model_dump_json().encode()).hexdigest()
        return {"tenant": self._tenant, "key": key, "bill_digest": digest}

    def _next_serial(self, table: Table) -> int:
        return (self._connection.scalar(select(func.max(table.c.serial)).filter_by(tenant=self._tenant)) or 0) + 1

    def _bills(self, query: Executable, **values: str) -> list[PostedBill]:
        found = self._connection.scalars(query, {"tenant": self._tenant, **values})
        return [PostedBill.model_validate_json(each) for each in found]


def bill_row(tenant: str, serial: int, posted: PostedBill) -> dict[str, object]:
    return {
        "tenant": tenant,
        "serial": serial,
        "key": posted.key,
        "document": posted.bill.document,
        "number": loose(posted.bill.number),
        "order_number": posted.booking.order and strict(posted.booking.order),
        "record": posted.model_dump_json(),
    }


def look_up(erp: Erp, bill: Bill) -> ErpState:
    suppliers = erp.find_suppliers(bill.seller, bill.tax_id)
    quoted = erp.find_order(bill.order_reference or "")
    orders = [quoted] if quoted else [order for each in suppliers for order in erp.orders_with(each.id)]
    bills = erp.bills_numbered(bill.number)
    if (same := erp.find_bill(bill.document)) and same not in bills:
        bills.append(same)
    erp_state = ErpState(
        suppliers=tuple(suppliers), orders=tuple(_billed(erp, each) for each in orders), bills=tuple(bills), version=""
    )
    return erp_state.model_copy(update={"version": hashlib.sha256(erp_state.model_dump_json().encode()).hexdigest()})


def _billed(erp: Erp, order: Order) -> BilledOrder:
    billed = BilledOrder(**dict(order))
    for each in erp.bills_on(order.number):
        billed = billed.after(each.bill, each.booking)
    return billed


def post_bill(erp: Erp, bill: Bill, key: str) -> PostingResult:
    posted = erp.find_keyed(key) or erp.find_bill(bill.document)
    if posted is None:
        draft = erp.find_draft(key, bill)
        # Another run may have posted between the policy's check and this transaction. A retry checks it again.
        if draft is None or draft.version != look_up(erp, bill).version:
            raise ErpBusyError("Nobody has approved this: the bill was not checked against the ERP as it is now.")
        posted = erp.post(bill, draft.booking, key)
    return PostingResult(posted=posted, new=posted.key == key)
