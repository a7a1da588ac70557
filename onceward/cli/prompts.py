"""Shows what a run needs from a person, and asks for it."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rich.text import Text

from onceward import ApprovalRequest, ConflictError, InvalidInputError, NotAllowedError, Run
from onceward.app.views import ApprovalOutcome, CallView, Edit
from onceward.base.units import visible
from onceward.cli.command import parse_json, parse_object
from onceward.cli.output import Screen, indented, lay_out, local_time, one_line, wrap
from onceward.definitions.preview import describe_problems


def show_request(screen: Screen, request: ApprovalRequest) -> None:
    terms = request.requirement
    if request.approved_by:
        terms += f"; approved so far by {', '.join(request.approved_by)}"
    terms += f". Expires {local_time(request.expires_at)}." if request.expires_at else "."
    # The preview comes last, next to the prompt: it is what the tool's author wants an approver to read.
    sections = {
        "Tool": None if request.heading == request.tool else request.tool,
        "Undoes": request.undoes,
        "Arguments": request.args,
        "Preview": request.preview,
        "Done before" if request.repeats else "Asked again": request.why_again,
        "Needs an edit": describe_problems(request.problems) or None,
    }
    _show(screen, f"Approve {request.heading}?", request.id, terms, sections)
    if files := request.files():
        commands = (f"onceward files {request.run_id} {shlex.quote(one_line(each.path))} --to ." for each in files)
        screen.lines(indented([Text("To open its files", "bold"), *indented(list(map(Text, commands)))]))


def show_edit(screen: Screen, request: ApprovalRequest, edit: Edit) -> None:
    sections = {"Arguments": edit.args, "Preview": edit.preview}
    _show(screen, f"{request.tool}, as edited", request.id, "Nothing is approved yet.", sections)


def show_outcome(screen: Screen, outcome: ApprovalOutcome) -> None:
    is_bad = outcome.status in ("failed", "exited") or outcome.later_failure
    said = " ".join(filter(None, [outcome.text, outcome.cause, outcome.later_failure]))
    screen.say(f"{outcome.id}  {outcome.title}: {said}", "red" if is_bad else "")
    if outcome.value is not None:
        screen.lines(indented(lay_out(outcome.value, screen.width - 2)))
    if outcome.next_request:
        screen.say(f"  Its run now waits on {outcome.next_request}.")


def show_sender(screen: Screen, call: CallView) -> None:
    if call.sender:
        screen.say(f"{call.sender} Until then, 'not done' and 'failed' are recorded, but wait.", "yellow")
    if call.needs_worker_gone:
        screen.say("Make sure that it has ended before you say so. If it is only frozen, the write can be made twice.")


def show_unknown_outcome(screen: Screen, call: CallView) -> None:
    sections = {"Arguments": call.args, "Idempotency key": call.idempotency_key}
    _show(screen, f"Did {call.tool} happen?", call.id, call.reason or "It was sent, and no answer came.", sections)


def _show(screen: Screen, title: str, name: str, terms: str, sections: Mapping[str, Any]) -> None:
    body = [Text(line, "dim") for line in wrap(visible(terms), screen.width - 2)]
    for heading, value in sections.items():
        if value is not None:
            body += [Text(heading, "bold"), *indented(lay_out(value, screen.width - 4))]
    screen.say()
    screen.lines([Text.assemble((one_line(title), "bold yellow"), "  ", name), *indented(body)])


def why_cannot_approve(request: ApprovalRequest, actor: str) -> str | None:
    """Why an approval by `actor` would not count, if so."""
    if actor in request.approved_by:
        return f"{actor!r} has approved {request.tool!r}. {request.requirement}."
    try:
        request.authorize(actor, approving=True)
    except NotAllowedError as error:
        return str(error)
    return None


def confirms(screen: Screen, request: ApprovalRequest, edit: Edit) -> bool:
    show_edit(screen, request, edit)
    return screen.ask("Approve exactly this? [y/N]").lower() in ("y", "yes")


class Prompts:
    """Asks the person at the terminal for approvals, unknown outcomes and answers."""

    def __init__(self, screen: Screen, run: Run, actor: str) -> None:
        self._screen = screen
        self._run = run
        self._actor = actor
        self._skipped: set[str] = set()
        self._open = screen.interactive

    def ask_next(self) -> bool:
        """Ask one question that this person can answer and has not skipped. False if there is none."""
        if not self._open:
            return False
        for request in self._run.approvals():
            if request.id in self._skipped:
                continue
            if why_cannot_approve(request, self._actor):
                self._skipped.add(request.id)
                continue
            show_request(self._screen, request)
            return self._ask_until_valid(request.id, partial(self._answer, request))
        for call in self._run.unresolved:
            if call.waiting_for == "unknown_outcome" and call.id not in self._skipped:
                show_unknown_outcome(self._screen, call)
                return self._ask_until_valid(call.id, partial(self._resolve, call))
        for call in self._run.questions():
            if call.id not in self._skipped:
                self._screen.heading(call.reason or "", "bold yellow")
                return self._ask_until_valid(call.id, partial(self._reply, call))
        return False

    def _reply(self, call: CallView) -> None:
        if answer := self._screen.ask("Your answer (empty to skip):"):
            self._run.complete(call.id, answer, actor=self._actor)
        else:
            self._skipped.add(call.id)

    def _ask_until_valid(self, name: str, dialogue: Callable[[], None]) -> bool:
        while True:
            self._screen.say()
            try:
                dialogue()
            except InvalidInputError as error:
                self._screen.say(str(error), "red")
                continue
            except (ConflictError, NotAllowedError) as error:
                self._screen.say(str(error), "yellow")
                self._skipped.add(name)
            except EOFError:
                self._open = False
            self._screen.say()
            return True

    def _answer(self, request: ApprovalRequest) -> None:
        match self._choose([*([] if request.problems else ["approve"]), "deny", "edit", "skip"]):
            case "approve":
                request.approve(actor=self._actor)
            case "deny":
                request.deny(actor=self._actor, reason=self._screen.ask("Reason (optional):") or None)
            case "edit":
                self._edit(request)
            case _:
                self._skipped.add(request.id)

    def _edit(self, request: ApprovalRequest) -> None:
        self._screen.say(f"Name the arguments to change ({', '.join(request.args)}). You will see the result first.")
        if not (text := self._screen.ask("Changes, as a JSON object:")):
            raise InvalidInputError("Nothing was changed or approved.")
        edit = request.preview_edit(parse_object(text, "The edit"), actor=self._actor)
        if confirms(self._screen, request, edit):
            request.approve(actor=self._actor, args=edit.args, confirm=edit.digest)

    def _resolve(self, call: CallView) -> None:
        if call.sender:
            show_sender(self._screen, call)
            choices = ["done", *(["worker gone"] if call.needs_worker_gone else []), "skip"]
        elif not call.can_resend:
            self._screen.say("Check the target first. It will not be sent again; 'failed' says that it did not happen.")
            choices = ["done", "failed", "skip"]
        else:
            self._screen.say("Check the target first. 'not done' sends the call again; 'failed' does not.")
            choices = ["done", "not done", "failed", "skip"]
        resolve = partial(self._run.resolve, call.id, attempt=call.attempts, actor=self._actor)
        match self._choose(choices):
            case "done":
                text = self._screen.ask("Its result, as JSON (optional):")
                resolve("done", result=parse_json(text, "The result") if text else None)
            case "worker gone":
                note = self._screen.ask("How do you know? (optional):") or None
                self._run.declare_worker_gone(call.id, actor=self._actor, note=note)
            case "not done":
                resolve("not_done")
            case "failed":
                resolve("failed", note=self._screen.ask("Note (optional):") or None)
            case _:
                self._skipped.add(call.id)

    def _choose(self, choices: Sequence[str]) -> str:
        """Ask until one of `choices` is given. There is no default, so a stray Enter decides nothing."""
        question = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices) + "?"
        while True:
            answer = self._screen.ask(question).lower()
            for choice in choices:
                if answer in (choice, choice[0]):
                    return choice
