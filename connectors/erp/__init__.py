"""A small ERP, served over MCP: suppliers, orders and receipts from CSV files, and each tenant's bills in SQL.

`server` is not imported here, because the `mcp` package takes most of a second to load.
"""

from connectors.erp.database import Erp, open_erp
from connectors.erp.errors import ErpBusyError, ErpError
from connectors.erp.records import (
    Allocation,
    Bill,
    BilledOrder,
    BilledProgress,
    BillLine,
    Booking,
    Draft,
    ErpState,
    Export,
    Order,
    OrderLine,
    PostedBill,
    PostingResult,
    PrintedNumber,
    Supplier,
)

__all__ = [
    "Allocation",
    "Bill",
    "BillLine",
    "BilledOrder",
    "BilledProgress",
    "Booking",
    "Draft",
    "Erp",
    "ErpBusyError",
    "ErpError",
    "ErpState",
    "Export",
    "Order",
    "OrderLine",
    "PostedBill",
    "PostingResult",
    "PrintedNumber",
    "Supplier",
    "open_erp",
]
