"""The suppliers, orders, order lines and receipts in a folder of CSV files and workbooks."""

import hashlib
import re
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from connectors.erp.errors import ErpError
from connectors.erp.folder import Table, read_files, read_tables
from connectors.erp.normalization import line_key, loose, strict
from connectors.erp.records import Order, OrderLine, Supplier
from connectors.erp.settings import EXAMPLE
from connectors.erp.tables import Column, Row, read_amounts
from connectors.tenants import tenant_folder

_SUPPLIERS = (
    Column("id", ["supplier id", "vendor id", "supplier number", "vendor number", "code"]),
    Column("name", ["supplier name", "vendor name", "supplier", "vendor"]),
    Column("tax_id", ["vat id", "vat number", "tax number", "vat"], required=False),
    Column("account", ["accounts", "iban", "bank account"], required=False),
)
_ORDERS = (
    Column("number", ["order number", "po number", "order id", "order", "po"]),
    Column("supplier", ["supplier id", "vendor id", "vendor", "supplier name", "vendor name"]),
    Column("currency", ["currency code"]),
    Column("amount", ["net amount", "net"]),
)

_ORDER = Column("order", ["order number", "po number", "order id", "po"])
_LINE = Column("line", ["line number", "line id", "order line", "position"], required=False)
_ITEM = Column("item", ["item id", "item code", "item number", "sku"], required=False)

_LINES = (
    _ORDER,
    _LINE,
    _ITEM,
    Column("description", ["name", "item name"], required=False),
    Column("quantity", ["qty", "ordered", "quantity ordered"]),
    Column("unit", ["uom", "unit of measure"], required=False),
    Column("price", ["unit price", "rate"]),
    Column("kind", ["type"], required=False),
)
_RECEIPTS = (
    Column("number", ["receipt", "receipt number", "grn", "delivery note"], required=False),
    _ORDER,
    _LINE,
    _ITEM,
    Column("quantity", ["qty", "received", "quantity received"]),
)

_TABLES = (
    Table("suppliers", _SUPPLIERS, ["vendors"], required=True),
    Table("orders", _ORDERS, ["purchase orders"], required=True),
    Table("order_lines", _LINES, ["lines", "purchase order lines"]),
    Table("receipts", _RECEIPTS, ["goods receipts"]),
)
_NEEDS_A_RECEIPT = {"": True, "goods": True, "good": True, "service": False, "services": False}

_SETTLED_AFTER = 3  # Seconds. FAT keeps times to two.
_Lines = dict[str, OrderLine]


class MasterData:
    """The files as they were at one moment. They are parsed only on request."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._files = folder, read_files(folder, _TABLES)
        self.digest = "".join(path.name + hashlib.sha256(data).hexdigest() for path, data in self._files.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MasterData) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def parse(self) -> tuple[list[Supplier], list[Order]]:
        rows = read_tables(self._folder, self._files, _TABLES)
        suppliers = _suppliers(rows["suppliers"])
        return suppliers, _with_lines(_orders(rows["orders"], suppliers), rows["order_lines"], rows["receipts"])


class Directory:
    """The records, indexed in the spelling that is compared."""

    def __init__(self, suppliers: Sequence[Supplier], orders: Sequence[Order]) -> None:
        self.orders = {strict(each.number): each for each in orders}
        self.orders_by_supplier: dict[str, list[Order]] = {}
        self._named: dict[str, list[Supplier]] = {}
        self._taxed: dict[str, list[Supplier]] = {}
        for order in orders:
            self.orders_by_supplier.setdefault(order.supplier, []).append(order)
        for each in suppliers:
            self._named.setdefault(loose(each.name), []).append(each)
            if each.tax_id:
                self._taxed.setdefault(loose(each.tax_id), []).append(each)

    def find_suppliers(self, name: str, tax_id: str | None) -> list[Supplier]:
        return list(dict.fromkeys([*self._named.get(loose(name), []), *self._taxed.get(loose(tax_id or ""), [])]))


def read_directory(folder: Path, tenant: str) -> Directory:
    """The tenant's own records. Only the fictional example is open to every tenant."""
    own = tenant_folder(folder, tenant) or (folder if folder.resolve() == EXAMPLE.resolve() else None)
    if own is None:
        raise ErpError(f"The tenant {tenant!r} has no suppliers and orders. Put them in {folder / 'tenants' / tenant}.")
    return _unchanged(own, stamps) if (stamps := _settled_stamps(own)) else _parsed(MasterData(own))


def _settled_stamps(folder: Path) -> tuple[tuple[object, ...], ...]:
    """The files' stats, as a cache key. Empty while a file is so new that an edit could keep its timestamp."""
    try:
        states = {each.name: each.stat() for each in folder.iterdir()}
    except OSError:
        return ()  # `read_files` reports the error.
    if any(time.time() - max(each.st_mtime, each.st_ctime) < _SETTLED_AFTER for each in states.values()):
        return ()
    return tuple((name, x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for name, x in states.items())


@lru_cache(maxsize=16)
def _unchanged(folder: Path, stamps: object) -> Directory:
    return _parsed(MasterData(folder))


@lru_cache(maxsize=16)
def _parsed(data: MasterData) -> Directory:
    return Directory(*data.parse())


def _suppliers(rows: Sequence[Row]) -> list[Supplier]:
    _check_identifiers(rows, "id")
    return [
        Supplier(
            id=row["id"],
            name=row["name"],
            tax_id=row.intact("tax_id") or None,
            accounts=tuple(filter(None, map(str.strip, re.split("[|;,]", row.intact("account"))))),
        )
        for row in rows
    ]


def _orders(rows: Sequence[Row], suppliers: Sequence[Supplier]) -> list[Order]:
    _check_identifiers(rows, "number")
    by_id = {strict(supplier.id): [supplier] for supplier in suppliers}
    by_name: dict[str, list[Supplier]] = {}
    for supplier in suppliers:
        by_name.setdefault(loose(supplier.name), []).append(supplier)
    for row in rows:
        if not re.fullmatch("[A-Za-z]{3}", row["currency"]):
            raise row.error(f"the currency {row['currency']!r} is not a three-letter code, such as EUR.")
    orders = []
    for row, amount in zip(rows, read_amounts(rows, "amount", lambda row: row["currency"]), strict=True):
        named = by_id.get(strict(row["supplier"])) or by_name.get(loose(row["supplier"]), [])
        if len(named) != 1:
            raise row.error(f"the supplier {row['supplier']!r} is not among the suppliers. Add it there.")
        orders.append(
            Order(number=row["number"], supplier=named[0].id, currency=row["currency"].upper(), amount=amount)
        )
    return orders


def _check_identifiers(rows: Sequence[Row], column: str) -> None:
    lines: dict[str, int] = {}
    for row in rows:
        first = lines.setdefault(strict(row.intact(column)), row.line)
        if first != row.line:
            raise row.error(f"the {column} {row[column]!r} is also on line {first}. Keep one row for it.")


def _with_lines(orders: Sequence[Order], lines: Sequence[Row], receipts: Sequence[Row]) -> list[Order]:
    currencies = {strict(each.number): each.currency for each in orders}
    found = _read_lines(list(_of_known_orders(lines, currencies)), currencies)
    _receive(list(_of_known_orders(receipts, currencies)), found)
    return [each.model_copy(update={"lines": tuple(found[strict(each.number)].values())}) for each in orders]


def _of_known_orders(rows: Sequence[Row], orders: Container[str]) -> Iterator[Row]:
    """Yield the rows of known orders, skipping totals: these look complete, as the other columns are numbers."""
    for row in rows:
        if strict(row.intact("order")) in orders:
            yield row
        elif not row.says_total("order"):
            raise row.error(f"the order {row['order']!r} is not among the orders. Add it there, or remove the row.")


def _read_lines(rows: Sequence[Row], currencies: Mapping[str, str]) -> dict[str, _Lines]:
    found: dict[str, _Lines] = {order: {} for order in currencies}
    quantities = read_amounts(rows, "quantity", lambda row: row["unit"])
    prices = read_amounts(rows, "price", lambda row: currencies[strict(row["order"])])
    for row, quantity, price in zip(rows, quantities, prices, strict=True):
        lines = found[strict(row["order"])]
        name = row["line"] or str(len(lines) + 1)
        if line_key(name) in lines:
            raise row.error(f"order {row['order']} has a line {name} already. Number its lines apart.")
        if not (row["item"] or row["description"]):
            raise row.error("it has neither an item nor a description. Give one, so that invoices can be matched.")
        if loose(row["kind"]) not in _NEEDS_A_RECEIPT:
            raise row.error(f"the kind {row['kind']!r} is not known. Write goods or service.")
        lines[line_key(name)] = OrderLine(
            id=name,
            item=row.intact("item") or None,
            description=row["description"],
            quantity=quantity,
            unit=row["unit"] or None,
            price=price,
            received=Decimal(0) if _NEEDS_A_RECEIPT[loose(row["kind"])] else None,
        )
    return found


def _receive(rows: Sequence[Row], orders: Mapping[str, _Lines]) -> None:
    seen: dict[tuple[str, str, str], int] = {}
    for row, quantity in zip(rows, read_amounts(rows, "quantity", lambda row: "", signed=True), strict=True):
        lines = orders[strict(row["order"])]
        line = lines[key := _received_line(row, lines)]
        # A row that was pasted twice would let the goods be paid for twice.
        first = seen.setdefault((strict(row["number"]), strict(row["order"]), key), row.line)
        if row["number"] and first != row.line:
            raise row.error(f"the receipt {row['number']} for this item is also on line {first}. Keep one row for it.")
        if line.received is not None:
            receipts = tuple(filter(None, (*line.receipts, row["number"])))
            lines[key] = line.model_copy(update={"received": line.received + quantity, "receipts": receipts})


def _received_line(row: Row, lines: _Lines) -> str:
    if row["line"]:
        keys = [key] if (key := line_key(row["line"])) in lines else []
    else:
        item = loose(row.intact("item"))
        keys = [key for key, x in lines.items() if not item or item in (loose(x.item or ""), loose(x.description))]
    if len(keys) != 1:
        named = next((f"the {each} {row[each]!r}" for each in ("line", "item") if row[each]), "it")
        raise row.error(
            f"{named} fits {len(keys) or 'none'} of the lines of {row['order']}. Name one of them in the column 'line'."
        )
    return keys[0]
