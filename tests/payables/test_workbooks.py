"""The ERP's tables as workbooks, and what else its folder may hold."""

import io
import zipfile
from datetime import date
from decimal import Decimal

import pytest
from openpyxl import Workbook

from connectors.erp import ErpError
from connectors.erp.master_data import MasterData
from tests.payables.documents import Document

SUPPLIERS = [["id", "name"], [7, "Acme"]]
ORDERS = [["number", "supplier", "currency", "amount"], [4500012, 7, "EUR", 1.234]]
LINES = [["order", "item", "quantity", "price"], [4500012, "A", 20, 0.1 + 0.2]]
RECEIPTS = [["Goods in"], [], ["Date", "PO", "Qty"], [date(2026, 3, 2), 4500012, 12, "one dented"]]


def workbook(formats=(), replace=(b"", b""), **sheets):
    book, file, changed = Workbook(), io.BytesIO(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, shown in formats:
            sheet[cell].number_format = shown
    book.save(file)
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(*replace))
    return changed.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(files):
        (tmp_path / "suppliers.csv").write_text("id,name\n7,Acme\n")
        for name, data in files.items():
            (tmp_path / name).write_bytes(data)
        return MasterData(tmp_path).parse()[1]

    return load


@pytest.mark.parametrize(
    "files",
    [
        {
            "Orders.XLSX": workbook(Notes=[["Kept by Ana"]], Sheet1=ORDERS),
            "order lines.xlsx": workbook(Tabelle1=LINES),
            "receipts.xlsx": workbook(March=RECEIPTS, _February=RECEIPTS),
            "~$receipts.xlsx": b"\3Ana",
            ".~lock.Orders.XLSX#": b"Ana",
            "_old.csv": b"",
            "README.md": b"",
        },
        {"purchasing.xlsx": workbook(Orders=ORDERS, Lines=LINES, Receipts=RECEIPTS)},
        {"orders.xlsx": workbook(Sheet1=ORDERS, order_lines=LINES, receipts=RECEIPTS)},
    ],
    ids=["a file each", "a sheet each", "beside the orders"],
)
def test_workbooks_give_their_numbers_as_ids_and_exact_amounts(load, files):
    (order,) = load(files)

    assert (order.number, order.supplier, order.amount) == ("4500012", "7", Decimal("1.234"))
    assert [(each.quantity, each.price, each.received) for each in order.lines] == [(20, Decimal("0.3"), 12)]


def test_an_id_is_read_as_its_format_shows_it_and_a_formula_by_its_saved_value(load):
    rows = [ORDERS[0], [12, 7, "EUR", "=2*450"], ["Total", None, None, "=SUM(D2:D2)"]]
    data = workbook([("A2", '"PO-"0000')], (b"2*450</f><v>", b"2*450</f><v>900"), Sheet1=rows)

    assert [(each.number, each.amount) for each in load({"orders.xlsx": data})] == [("PO-0012", 900)]


def test_rows_past_the_size_that_a_sheet_states_are_read(load):
    data = workbook(replace=(b'"A1:D2"', b'"A1:D1"'), Sheet1=ORDERS)

    assert len(load({"orders.xlsx": data})) == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, 7, "EUR", "=2*450"], "the amount is a formula with no saved value"),
        ([1, "#N/A", "EUR", 5], "the supplier is the error #N/A"),
        ([date(2026, 3, 1), 7, "EUR", 5], "the number has been turned into the date"),
        ([1234567890123456, 7, "EUR", 5], "a spreadsheet has rounded the number"),
        ([1, 7, "EUR", -5], "the amount '-5' is not a positive amount"),
    ],
)
def test_a_cell_that_cannot_be_trusted_is_named(load, row, message):
    with pytest.raises(ErpError, match=f"orders.xlsx, sheet 'Open', row 2: {message}"):
        load({"orders.xlsx": workbook(Open=[ORDERS[0], row])})


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("goods in.csv", b"order,quantity\n", "goods in.csv is not understood"),
        ("receipts.txt", b"order,quantity\n", "receipts.txt is not understood"),
        ("receipts (1).xlsx", workbook(Sheet1=RECEIPTS), r"receipts \(1\).xlsx is not understood"),
        ("receipts.xls", b"", "Save it as .xlsx"),
        ("receipts.xlsx", b"order,quantity\n", "is damaged, has a password"),
        ("receipts.xlsx", workbook(), "has no header with 'order' and 'quantity'"),
        ("receipts.xlsx", workbook(March=RECEIPTS, Copy=RECEIPTS), "'Copy' both hold the receipts"),
        ("order_lines.xlsx", workbook(A=LINES, Eingang=[["Nr", "Menge"], [1, 2]]), "'Eingang' is not understood"),
        ("suppliers.xlsx", workbook(A=SUPPLIERS), "suppliers.csv and .*suppliers.xlsx, sheet 'A' both hold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_in_the_folder_is_passed_over_unless_it_is_known_to_be_harmless(load, name, data, message):
    with pytest.raises(ErpError, match=message):
        load({"orders.xlsx": workbook(Sheet1=ORDERS), name: data})


def test_a_file_that_is_not_understood_stops_the_run_before_anything_is_posted(start, office):
    office.receive(a=Document().ubl())
    (office.erp / "deliveries.csv").write_text("order,quantity\nPO-1,0\n")

    run = start()

    (office.erp / "deliveries.csv").unlink()
    assert (run.status, office.posted()) == ("failed", [])
    assert "deliveries.csv is not understood" in run.reason
