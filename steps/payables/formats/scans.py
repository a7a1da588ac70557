"""Reads scans and photos by OCR, with the rules for any page. What it gives is only ever a draft for a person.

OCR needs some 600 MB and decodes strangers' files, so each file gets a process that ends with it, one at a time.
"""

import json
import os
import subprocess
import sys
import threading
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

from steps.payables.formats.errors import UnreadableError
from steps.payables.formats.file_types import file_type
from steps.payables.formats.page.extraction import extract_text
from steps.payables.formats.page.layout import Text, lay_out
from steps.payables.formats.page.rules import read_page
from steps.payables.formats.proposals import as_invoice, find_faults
from steps.payables.invoice import PartialFile, Proposal
from steps.payables.money import figure

MAX_PAGES = 10
MAX_PIXELS = 80_000_000
MAX_SECONDS = 300

_LONGEST_TEXT = 60_000
_REFUSALS = {
    "missing": "OCR is not installed here. Outside Lambda, it comes with: pip install 'onceward[ocr]'",
    "pages": f"OCR reads at most {MAX_PAGES} pages, and it has more.",
    "pixels": f"OCR reads at most {MAX_PIXELS // 10**6} megapixels, and it has more.",
    "damaged": "OCR could not open it, so it may be damaged.",
    "time": f"OCR took more than {MAX_SECONDS} seconds.",
    "blank": "OCR found next to no text in it.",
}
_one_at_a_time = threading.Lock()


def is_scan(data: bytes) -> bool:
    """Whether it is a picture, or a PDF with no text other than a scanner's own text layer."""
    return file_type(data) == "picture" or (page := extract_text(data)).blank or page.recognised


def read_scan(scan: PartialFile, data: bytes) -> tuple[PartialFile, str]:
    """Fill in the scan with what the rules find in the OCR text. Returns the scan and that text."""
    try:
        text = _recognise(data)
    except UnreadableError as error:
        return scan.model_copy(update={"doubts": ["It is a scan or a picture. Key it in.", str(error)]}), ""
    reading = read_page(text)
    return _draft(scan, reading.values, "OCR", [*reading.doubts, *reading.warnings]), text.whole[:_LONGEST_TEXT]


def with_reading(scan: PartialFile, seen: Proposal) -> PartialFile:
    """A model's values fill only the gaps, since nothing but a person can check them against a picture."""
    read = scan.proposal()
    given = {name: value for name, value in seen if value not in (None, [])}
    values = read.model_copy(update={name: x for name, x in given.items() if getattr(read, name) in (None, [])})
    differences = [
        f"For its {name.replace('_', ' ')}, OCR read {_shown(getattr(values, name))} and the model {_shown(value)}."
        for name, value in given.items()
        if name != "lines" and _shown(value).replace(" ", "") != _shown(getattr(values, name)).replace(" ", "")
    ]
    readers = "a model" if read == Proposal() else "OCR and a model"
    return _draft(scan, values, readers, [*differences, *scan.doubts[1:]]) if given else scan


def _draft(scan: PartialFile, values: Proposal, readers: str, doubts: list[str]) -> PartialFile:
    invoice = as_invoice(values)
    lead = f"It is a scan or a picture, read by {readers}. Check each value against the file"
    said = [lead + ("." if invoice else ", and key in the rest."), *doubts, *find_faults(values, invoice)]
    return PartialFile(**dict(values), file=scan.file, document=scan.document, doubts=list(dict.fromkeys(said)))


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return figure(value) if isinstance(value, Decimal) else str(value)


def _recognise(data: bytes) -> Text:
    if not all(map(find_spec, ("rapidocr", "onnxruntime", "pi_heif"))):
        raise UnreadableError(_REFUSALS["missing"])
    kind = "picture" if file_type(data) == "picture" else "pdf"
    program = [sys.executable, "-P", str(Path(__file__).with_name("ocr_worker.py"))]
    # It gets none of this process's credentials.
    needed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "SYSTEMROOT") if name in os.environ}
    try:
        with _one_at_a_time:
            done = subprocess.run(
                [*program, kind, str(MAX_PAGES), str(MAX_PIXELS)],
                input=data,
                capture_output=True,
                env={**needed, "PYTHONPATH": os.pathsep.join(sys.path)},
                timeout=MAX_SECONDS,
                start_new_session=True,
                check=True,
            )
    except subprocess.TimeoutExpired:
        raise UnreadableError(_REFUSALS["time"]) from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise UnreadableError(f"OCR failed: {said or f'it ended with status {error.returncode}'}.") from None
    answer = json.loads(done.stdout.splitlines()[-1])
    if "refused" in answer:
        raise UnreadableError(_REFUSALS[answer["refused"]])
    text = lay_out([{"words": words, "margin": "", "recognised": False} for words in answer["pages"]])
    if text.blank:
        raise UnreadableError(_REFUSALS["blank"])
    return text
