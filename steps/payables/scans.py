"""The tools that fill in a scan or a photo, for a person to confirm."""

from onceward import Context, Read, tool
from steps.payables.extraction import Extraction
from steps.payables.invoice import PartialFile, Proposal
from steps.payables.reading import load


@tool(effect=Read(), timeout="1h")  # Scans are read one at a time, and others may be ahead of it.
def recognise_scan(ctx: Context, scan: PartialFile) -> Extraction:
    """Fill in a scan or a photo by OCR."""
    from steps.payables.formats.scans import read_scan  # Imported late, for a quick start.

    values, text = read_scan(scan, load(ctx, None, scan.file)[1])
    return Extraction(values=values, page=text)


@tool(effect=Read())
def add_reading(scan: PartialFile, seen: Proposal) -> PartialFile:
    """Fill in what OCR left open with what a model saw, and say where the two differ."""
    from steps.payables.formats.scans import with_reading

    return with_reading(scan, seen)
