"""Generates invoices with and without a danger on the page, and counts those that would post."""
