"""The ERP's CSV files as people save them, and its keys."""

import os
from decimal import Decimal

import pytest
from sqlalchemy import event

from connectors.erp import Booking, ErpError, Order, Supplier, open_erp
from connectors.erp.master_data import MasterData, read_directory
from tests.payables.office import bill, sqlite

SUPPLIERS = "id,name,tax_id,account\nS-1,Müller GmbH,XX1,XX00 1 | XX00 2\n"
HEADER = "number,supplier,currency,amount\n"
ORDERS = HEADER + "PO-1,S-1,EUR,1234.50\n"
BOOKING = Booking(supplier="S-1", order="PO-1", account=None, holds=())


@pytest.fixture
def load(tmp_path):
    def load(orders=ORDERS, suppliers=SUPPLIERS, encoding="utf-8"):
        (tmp_path / "Suppliers.CSV").write_bytes(suppliers.encode(encoding))
        (tmp_path / "orders.csv").write_bytes(orders.encode(encoding))
        return MasterData(tmp_path).parse()

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_each_documented_encoding_gives_the_same_suppliers(load, encoding):
    suppliers, _ = load(encoding=encoding)

    assert suppliers == [Supplier(id="S-1", name="Müller GmbH", tax_id="XX1", accounts=("XX00 1", "XX00 2"))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["é", "abc™", "ÀÉÎÕÜ", "Søren Ørsted A/S", "España €", "Škoda ½ °"])
def test_a_file_of_one_short_row_keeps_its_letters(load, name, encoding):
    (supplier,), _ = load(HEADER, f"id,name\nS-1,{name}", encoding)

    assert supplier.name == name


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32"])
def test_a_file_in_another_encoding_is_refused_and_not_misread(load, encoding):
    with pytest.raises(ErpError, match="save it as CSV"):
        load(encoding=encoding)


@pytest.mark.parametrize(
    "orders",
    [
        "sep=;\r\nnumber;supplier;currency;amount\r\nPO-1;S-1;EUR;1.234,50\r\n;;;\r\n",
        "Open orders\nMarch, 2026\n\nPO Number\tVendor\tCurrency\tNet amount\nPO-1\ts-1\teur\t1 234,50 €\n",
        'amount, note, number, currency, supplier\r"EUR 1,234.50", "two\rlines", PO-1, EUR, Müller GmbH',
        ORDERS + HEADER + "# checked\nTotal,,,1234.50\n",
        HEADER + '="PO-1",S-1,EUR,1\'234.5,,\n',
    ],
)
def test_orders_as_people_save_them_give_the_clean_result(load, orders):
    assert load(orders)[1] == [Order(number="PO-1", supplier="S-1", currency="EUR", amount=Decimal("1234.50"))]


@pytest.mark.parametrize(("other", "amount"), [("9.50", "1234"), ("9,50", "1.234"), ("1,000,000", "1234")])
def test_the_rest_of_the_column_settles_an_ambiguous_amount(load, other, amount):
    _, orders = load(f'{HEADER}PO-1,S-1,EUR,"1,234"\nPO-2,S-1,EUR,"{other}"\n')

    assert orders[0].amount == Decimal(amount)


@pytest.mark.parametrize(
    ("orders", "message"),
    [
        (HEADER + "PO-1,S-1,EUR,1.234\nPO-2,S-1,EUR,50\n", "line 2: the amount '1.234' could be 1234 or 1.234"),
        (ORDERS + 'PO-2,S-1,EUR,"9,50"\nPO-3,S-1,EUR,1.234\n', "line 4: .* could be 1234"),
        (HEADER + "PO-1,S-1,EUR,1234,50\n", "line 2: it has more cells"),
        (HEADER + "PO-1,S-1,EUR,$5.00\n", "not a positive amount in EUR"),
        (HEADER + "PO-1,S-1,EUR,-5\n", "not a positive amount"),
        (HEADER + "PO-1,S-1,EUR,\n", "line 2: amount must not be empty"),
        (HEADER + "PO-1,S-1,Euro,5\n", "not a three-letter code"),
        (HEADER + "PO-1,S-9,EUR,5\n", "'S-9' is not among the suppliers"),
        (HEADER + "2.01809E+12,S-1,EUR,5\n", "Format the column as text"),
        (ORDERS + "po-1,S-1,EUR,5\n", "line 3: .* is also on line 2"),
        (HEADER + 'PO-1,S-1,EUR,"5\nPO-2,S-1,EUR,5\n', "line 2: a quote is never closed"),
        ("number,supplier,currency,amount,Amount\n", "occurs 2 times"),
        ("number,supplier,amount\n", "no header with 'currency'"),
        ("", "no header"),
        ("PK\3\4\0\0xl/", "save it as CSV"),
    ],
)
def test_orders_that_cannot_be_trusted_are_refused_with_the_cause(load, orders, message):
    with pytest.raises(ErpError, match=f"orders.csv.*{message}"):
        load(orders)


LINES = "order,line,item,quantity,price\nPO-1,1,A,2.5,400.20\nPO-1,2,B,1,234.00\n"


def test_lines_and_receipts_as_people_save_them_give_the_clean_result(load, tmp_path):
    (tmp_path / "Order Lines.csv").write_text("PO;Position;SKU;Qty;Unit price;Type\npo-1;001;A;2,5;400,20 €;Goods\n")
    receipts = "Goods in\n\nGRN;Date;PO;Item;Qty\nG1;3. März;PO-1;a;2,5\nG2;4/3/26;PO-1;A;(1)\n"
    (tmp_path / "receipts.csv").write_bytes(receipts.encode("cp1252"))

    (line,) = load()[1][0].lines

    assert (line.quantity, line.price, line.received) == (Decimal("2.5"), Decimal("400.20"), Decimal("1.5"))
    assert line.receipts == ("G1", "G2")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("order_lines.csv", LINES + "PO-9,1,A,1,1\n", "line 4: the order 'PO-9' is not among the orders"),
        ("order_lines.csv", LINES + "PO-1,02,C,1,1\n", "has a line 02 already"),
        ("order_lines.csv", LINES + "PO-1,3,,1,1\n", "neither an item nor a description"),
        ("order_lines.csv", "order,item,quantity,price,kind\nPO-1,A,1,1,stuff\n", "Write goods or service"),
        ("receipts.csv", "order,quantity\nPO-1,1\n", "fits 2 of the lines"),
        ("receipts.csv", "order,line,quantity\nPO-1,3,1\n", "the line '3' fits none of the lines"),
        ("receipts.csv", "order,line,quantity\nPO-1,1,1.000\n", "could be 1000 or 1"),
        ("receipts.csv", "number,order,line,quantity\nG1,PO-1,1,1\nG1,PO-1,1,1\n", "also on line 2"),
    ],
)
def test_lines_and_receipts_that_cannot_be_trusted_are_refused_with_the_cause(load, tmp_path, name, text, message):
    (tmp_path / "order_lines.csv").write_text(LINES)
    (tmp_path / name).write_text(text)

    with pytest.raises(ErpError, match=f"{name}.*{message}"):
        load()


def test_a_row_of_totals_is_skipped_and_a_line_number_may_have_a_decimal(load, tmp_path):
    (tmp_path / "order_lines.csv").write_text(LINES + "Total,3,,2,2\n")
    (tmp_path / "receipts.csv").write_text("order;line;quantity\nPO-1;2,0;1\nTOTAL;;1\n")
    load()

    with open_erp(sqlite(tmp_path / ".db"), tmp_path) as erp:
        assert [each.received for each in erp.find_order("PO-1").lines] == [0, 1]


def test_each_bill_is_in_one_export_and_a_key_gives_its_first_answer(load, tmp_path):
    load()
    exports = []
    for document, key in [("a", "one"), ("b", "one"), ("c", "two"), ("c", "three"), ("d", "three"), ("d", "four")]:
        with open_erp(sqlite(tmp_path / ".db"), tmp_path) as erp:
            erp.post(bill(document=document), BOOKING, document)
            export = erp.export(key)
            exports.append("".join(each.bill.document for each in erp.exported(export.id, 0, 9)) if export.id else "")

    assert exports == ["a", "a", "bc", "", "", "d"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ErpError, match=r"has no suppliers\.csv or suppliers\.xlsx"):
        MasterData(tmp_path).parse()


def test_a_key_or_a_document_posts_once(load, tmp_path):
    load()
    posted = []
    for key, document in [("first", "a"), ("first", "b"), ("second", "a")]:
        with open_erp(sqlite(tmp_path / ".db"), tmp_path) as erp:
            posted.append(erp.post(bill(document=document), BOOKING, key))

    with open_erp(sqlite(tmp_path / ".db"), tmp_path) as erp:
        assert posted == erp.bills() * 3


def test_an_edit_is_picked_up_and_keeps_the_bills_even_after_a_bad_one(load, tmp_path):
    load()
    with open_erp(sqlite(tmp_path / ".db"), tmp_path) as erp:
        posted = erp.post(bill(), BOOKING, "key")
    (tmp_path / "orders.csv").write_text("oops")
    with pytest.raises(ErpError), open_erp(sqlite(tmp_path / ".db"), tmp_path):
        pass

    load(ORDERS.replace("1234", "4321"))

    with open_erp(sqlite(tmp_path / ".db"), tmp_path) as erp:
        assert (erp.find_order("PO-1").amount, erp.bills_on("PO-1")) == (Decimal("4321.50"), [posted])


def test_a_damaged_database_is_named(load, tmp_path):
    load()
    (tmp_path / ".db").write_text("not a database" * 100)

    with pytest.raises(ErpError, match="db cannot be used"), open_erp(sqlite(tmp_path / ".db"), tmp_path):
        pass


def test_finding_a_bill_does_not_scan_the_tenants_others(load, tmp_path):
    load()
    with open_erp(sqlite(tmp_path / "_ledger.db"), tmp_path) as erp:
        queries, connection = [], erp._connection
        event.listen(connection, "before_cursor_execute", lambda *given: queries.append(given[2:4]))
        erp.bills_numbered("A-1"), erp.bills_on("PO-1"), erp.find_bill("digest"), erp.find_keyed("key")
        plans = [connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values).first() for sql, values in queries[:4]]

    assert [plan.detail.count("=?") for plan in plans] == [2] * 4


def test_an_edit_of_files_that_were_long_unchanged_is_seen_at_once(load, tmp_path, monkeypatch):
    monkeypatch.setattr("connectors.erp.master_data._SETTLED_AFTER", 0)
    load()
    os.utime(orders := tmp_path / "orders.csv", (0, 0))
    assert next(iter(read_directory(tmp_path, "default").orders.values())).amount == Decimal("1234.50")

    orders.write_text(ORDERS.replace("1234.50", "4321.50"))

    assert next(iter(read_directory(tmp_path, "default").orders.values())).amount == Decimal("4321.50")
