"""Reads UBL, CII, Factur-X/ZUGFeRD and plain PDFs, told apart by their content. See docs/examples/invoices.md."""

from steps.payables.formats.errors import UnreadableError
from steps.payables.formats.files import MAX_BYTES, check_file, read_bytes, read_data, read_file, read_text
from steps.payables.formats.proposals import CheckedProposal, check_proposal

__all__ = [
    "MAX_BYTES",
    "CheckedProposal",
    "UnreadableError",
    "check_file",
    "check_proposal",
    "read_bytes",
    "read_data",
    "read_file",
    "read_text",
]
