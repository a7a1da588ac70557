"""Reads what a PDF prints, by general rules. See docs/examples/invoices.md."""
