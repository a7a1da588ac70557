"""Where each file of a batch stands, and the batch's final report."""

from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

from onceward.models import Result
from steps.payables.precheck import Precheck
from steps.payables.report import FileOutcome, ReportRow

_METHOD = (
    "Matched by rules, which need no API key. "
    "Where ONCEWARD_MODEL is set, a model reads the pages that the rules leave open, and the row says so."
)


@dataclass
class Batch:
    folder: str | None
    """None, unless the first release listed the files on the server's disk."""
    unread: list[str]
    clear: list[tuple[str, str]] = field(default_factory=list)
    """The files that will post, each with its order."""
    held: list[str] = field(default_factory=list)
    """Those that need a person or a model. They go last, so that no wait keeps another file from being posted."""
    originals: dict[str, str] = field(default_factory=dict)
    """The first file with each document, of those that are not yet posted."""
    copies: dict[str, str] = field(default_factory=dict)
    entries: list[ReportRow] = field(default_factory=list)

    def sort(self, prechecks: list[Precheck]) -> None:
        del self.unread[: len(prechecks)]
        self.originals = {document: file for document, file in self.originals.items() if file in self.held}
        for each in prechecks:
            if each.entry:
                self.entries.append(each.entry)
            elif (original := self.originals.setdefault(each.document, each.file)) != each.file:
                self.copies[each.file] = original
            elif each.order:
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
        """Take in how one file's run ended."""
        file = result.args["file"]
        entry = ReportRow.model_validate(result.load()) if result.status == "done" else None
        if result.status == "not_run" or (entry and entry.outcome == "held"):
            self.held.append(file)
        else:
            cause = f"{result.error or result.text} Run the folder again to see whether it was posted."
            self.entries.append(entry or ReportRow(file=file, outcome="not posted", note=cause))

    def rows(self) -> list[ReportRow]:
        entries = {each.file: each for each in self.entries}
        copies = [
            entries.get(original, ReportRow(file=file, outcome="copy")).model_copy(
                update={"file": file, "outcome": "copy", "note": f"The same bytes as {original}."}
            )
            for file, original in self.copies.items()
        ]
        return sorted([*self.entries, *copies], key=lambda each: each.file)

    def summary(self) -> str:
        counts = Counter(entry.outcome for entry in self.rows())
        counts["held"] = len(self.held)
        if not (files := counts.total()):
            return "The folder holds no files, so nothing was posted."
        parts = [f"{counts[outcome]} {outcome}" for outcome in get_args(FileOutcome) if counts[outcome]]
        return f"{files} {'file' if files == 1 else 'files'}: {', '.join(parts)}."

    def report(self, title: object, exports: list[str]) -> dict[str, object]:
        return {
            "folder": str(title or "The uploaded files"),
            "summary": self.summary(),
            "method": _METHOD,
            "export": exports or "No bill was left to export.",
            "files": self.rows(),
        }
