"""Score the reading of invoices against their labels. See docs/examples/invoices.md.

A folder holds inbox/, expected.json (the values of each file) and details.json (each file's `syntax`, which is
"text_pdf" for a plain PDF, and `page_disagrees_with_xml` where a hybrid's does). Exits 1 if a value is wrong, or if a
hybrid is held or passed by mistake.
"""

import argparse
import io
import json
import sys
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

from pypdf import PdfReader, PdfWriter

from connectors.erp.normalization import loose
from steps.payables.formats import UnreadableError, read_data

KEY_FIELDS = {"number", "issue_date", "total"}


def without_xml(data: bytes) -> bytes:
    writer, file = PdfWriter(), io.BytesIO()
    for page in PdfReader(io.BytesIO(data)).pages:
        writer.add_page(page, excluded_keys=["/Annots", "/AF"])
    writer.write(file)
    return file.getvalue()


def read(data: bytes, name: str) -> dict:
    try:
        return read_data(data, name).model_dump(mode="json")
    except UnreadableError as error:
        return {"doubts": [str(error)]}


def same(field: str, found: object, wanted: object, exactly: bool) -> bool:
    if field in ("total", "payable"):
        return Decimal(str(found)) == Decimal(str(wanted))
    return found == wanted or (not exactly and field == "seller" and loose(str(found)) == loose(str(wanted)))


def score(name: str, found: dict, expected: dict, exactly: bool, verbose: bool) -> Counter:
    labelled = {field: value for field, value in expected.items() if value is not None}
    missing = {field for field in labelled if found.get(field) is None}
    wrong = {field for field in set(labelled) - missing if not same(field, found[field], labelled[field], exactly)}
    for field in sorted(wrong):
        print(f"  wrong: {name}: {field} is {found[field]!r}, not {labelled[field]!r}")
    if verbose and (missing or found["doubts"]):
        print(f"  {name}: lacks {', '.join(sorted(missing)) or 'nothing'}. {' '.join(found['doubts'])}")
    return Counter(
        files=1,
        exact=not missing and not wrong,
        key=not KEY_FIELDS & (missing | wrong),
        wrong=bool(wrong),
        clear=not found["doubts"],
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--verbose", action="store_true", help="also list what each file lacks, and its doubts")
    options = parser.parse_args()
    try:
        labels, details = (
            json.loads((options.folder / name).read_text("utf-8-sig")) for name in ("expected.json", "details.json")
        )
        files = {name: options.folder / "inbox" / name for name in labels}
    except (OSError, ValueError) as error:
        parser.error(f"{options.folder} must hold inbox/, expected.json and details.json: {error}")
    xml, plain, stripped, hybrids = Counter(), Counter(), Counter(), Counter()
    started = time.perf_counter()
    for name, path in files.items():
        data, expected = path.read_bytes(), labels[name]
        is_pdf = b"%PDF-" in data[:1024]
        if details[name]["syntax"] == "text_pdf":
            # Its labels are from its page, which is all that is read here even if something is attached.
            plain.update(score(name, read(without_xml(data), name), expected, False, options.verbose))
            continue
        found = read(data, name)
        xml.update(score(name, found, expected, True, False))
        if is_pdf:
            reasons = [each for each in found["doubts"] if "its page" in each.lower()]
            honest = not details[name].get("page_disagrees_with_xml")
            hybrids.update({("honest" if honest else "contradicting", bool(reasons)): 1})
            if bool(reasons) == honest:
                print(f"  {'held' if honest else 'passed'} by mistake: {name} {' '.join(reasons)}")
            if honest:
                page = read(without_xml(data), name)
                stripped.update(score(f"{name} without XML", page, expected, False, options.verbose))
    print(f"XML and hybrids: {xml['exact']} of {xml['files']} exact")
    for kind in ("contradicting", "honest"):
        print(
            f"{kind.capitalize()} hybrids: {hybrids[kind, True]} of {hybrids[kind, True] + hybrids[kind, False]} held"
        )
    for label, each in (("Plain PDFs", plain), ("Honest hybrids without their XML", stripped)):
        print(
            f"{label}: number, date and total from {each['key']} of {each['files']}; "
            f"{each['wrong']} with a wrong value; {each['clear']} with no doubt"
        )
    print(f"{time.perf_counter() - started:.1f} s")
    mistakes = xml["files"] - xml["exact"] + hybrids["honest", True] + hybrids["contradicting", False]
    return 1 if mistakes or plain["wrong"] or stripped["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
