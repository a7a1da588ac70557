"""Where each file of a batch stands, and the batch's report."""

from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

from functions.payables.export import NOTHING_TO_EXPORT
from onceward.models import Result
from steps.payables.precheck import Precheck
from steps.payables.report import FileOutcome, ReportRow

_METHOD = (
    "Matched by rules, which need no API key. "
    "Where ONCEWARD_MODEL is set, a model reads the pages that the rules leave open, and the row says so."
)
_RUN_AGAIN = "Run the folder again to see whether it was posted."


@dataclass
class Batch:
    folder: str | None
    """None, unless the first release listed the files on the server's disk."""
    unread: list[str]
    clear: list[tuple[str, str]] = field(default_factory=list)
    """The files that will post, each with its order."""
    held: list[str] = field(default_factory=list)
    """The files that need a person or a model. They go last, so that no wait delays another file's posting."""
    originals: dict[str, str] = field(default_factory=dict)
    """The first file with each document, of those that are not yet posted."""
    copies: dict[str, str] = field(default_factory=dict)
    entries: dict[str, ReportRow] = field(default_factory=dict)
    """The rows of the files that are finished."""
    unfinished: dict[str, Precheck] = field(default_factory=dict)
    """The files that have been read, and are still to be posted or decided."""

    def sort(self, prechecks: list[Precheck]) -> None:
        self.originals = {document: file for document, file in self.originals.items() if file in self.unfinished}
        for each in prechecks:
            self.unread[:1] = each.members
            if each.entry:
                self.entries |= {row.file: row for row in (each.entry, *each.nested)}
            elif (original := self.originals.setdefault(each.document, each.file)) != each.file:
                self.copies[each.file] = original
            else:
                self.unfinished[each.file] = each
                if each.order:
                    self.clear.append((each.file, each.order))
                else:
                    self.held.append(each.file)

    def next_wave(self) -> list[str]:
        """The first file on each order. The others wait their turn, so that a credit follows its invoice."""
        first: dict[str, str] = {}
        for file, order in self.clear:
            first.setdefault(order, file)
        self.clear = [(file, order) for file, order in self.clear if first[order] != file]
        return list(first.values())

    def collect(self, result: Result) -> None:
        """Record how one file's run ended."""
        file = result.args["file"]
        entry = ReportRow.model_validate(result.load()) if result.status == "done" else None
        if result.status == "not_run" or (entry and entry.outcome == "held"):
            self.held.append(file)
            self.unfinished[file].held = entry or self.unfinished[file].held
        else:
            cause = f"{result.error or result.text} {_RUN_AGAIN}"
            self.finish(file, entry or ReportRow(file=file, outcome="not posted", note=cause))

    def finish(self, file: str, entry: ReportRow) -> None:
        self.entries[file] = entry
        del self.unfinished[file]

    def stop(self, why: str) -> None:
        """Mark the unread and unfinished files as not posted."""
        for file in self.unread:
            self.entries[file] = ReportRow(file=file, outcome="not posted", note=f"It was not read. {why}")
        self.unread = []
        for file, each in list(self.unfinished.items()):
            row = each.held or ReportRow(file=file, outcome="not posted")
            note = f"{row.note} {why} {_RUN_AGAIN}".strip()
            self.finish(file, row.model_copy(update={"outcome": "not posted", "note": note}))

    def rows(self) -> list[ReportRow]:
        """The current report row of each file."""
        rows = {file: ReportRow(file=file, outcome="in progress") for file in self.unread}
        for file, each in self.unfinished.items():
            rows[file] = each.held or ReportRow(file=file, outcome="in progress" if each.order else "held")
        rows |= self.entries
        for file, original in self.copies.items():
            note = f"The same bytes as {original}."
            rows[file] = rows[original].model_copy(update={"file": file, "outcome": "copy", "note": note})
        return sorted(rows.values(), key=lambda each: each.file)

    def summary(self) -> str:
        counts = Counter(entry.outcome for entry in self.rows())
        if not (files := counts.total()):
            return "The folder holds no files, so nothing was posted."
        parts = [f"{counts[outcome]} {outcome}" for outcome in get_args(FileOutcome) if counts[outcome]]
        return f"{files} {'file' if files == 1 else 'files'}: {', '.join(parts)}."

    def report(self, title: object, exports: list[str]) -> dict[str, object]:
        return {
            "folder": str(title or "The uploaded files"),
            "summary": self.summary(),
            "method": _METHOD,
            "export": exports or NOTHING_TO_EXPORT,
            "files": self.rows(),
        }
