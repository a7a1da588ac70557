"""A request for approval, and the two ways to answer it."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from onceward.app.authorization import Act, authorize, rules_for
from onceward.app.edits import EditForm
from onceward.app.outcomes import read_outcome
from onceward.app.runtime import Services
from onceward.app.views import ApprovalOutcome, ApprovalView, Edit, Vote, moment, optional_moment
from onceward.base.errors import ConflictError, InvalidInputError, NotAllowedError, NotFoundError
from onceward.base.names import check_actor
from onceward.base.redaction import scrub_message
from onceward.base.serialization import encode, fingerprint
from onceward.base.units import Duration, seconds
from onceward.definitions.effects import ToolError
from onceward.definitions.files import File
from onceward.definitions.preview import describe_problems, missing_values
from onceward.definitions.titles import default_call_title
from onceward.definitions.tool import AnyTool, changed_read_only
from onceward.effects.approval import preview_of
from onceward.effects.call import Bound
from onceward.ledger import approvals
from onceward.ledger.approvals import RequestRow
from onceward.ledger.blobs import read_manifest
from onceward.ledger.commit import RunTransaction
from onceward.ledger.rows import RunRow, approval_id, call_id, load_state, split_approval_id
from onceward.state import facts as f
from onceward.worker.hop import idempotency_key
from onceward.worker.task import Task

MAX_REASON = 4000
MAX_EDIT_BYTES = 2**20
_MOST_FILES = 10


class PreviewTimeoutError(ConflictError):
    """The preview of an edit gave no answer in time."""


class ApprovalRequest(ApprovalView):
    """A request for approval that can be answered. Its fields are as of when it was read, or last answered."""

    _services: Services
    _row: RequestRow
    _run: RunRow
    _asked: f.ApprovalRequested
    _now: float

    @classmethod
    def _read(cls, services: Services, row: RequestRow) -> "ApprovalRequest":
        request = cls.model_construct()
        request._services, request._row = services, row
        request._run, request._now = services.ledger.row_and_time(row.run_id)
        request._asked = services.ledger.journal.fact(request._run, row.seq)
        request.unconfirmed_edit = request._has_unconfirmed_edit()
        request._refresh()
        return request

    def _refresh(self) -> None:
        row, asked, now = self._row, self._asked, self._now
        overdue = row.expires_at is not None and row.expires_at <= now
        view = ApprovalView(
            id=approval_id(row.run_id, row.number),
            title=asked.shown_title,
            heading=asked.title or asked.tool,
            run_id=row.run_id,
            call_id=call_id(row.run_id, asked.call),
            agent=self._run.agent,
            tenant=row.tenant,
            tool=asked.tool,
            args=asked.args,
            preview=asked.preview,
            **dict(asked.details),
            role=asked.rule.role,
            quorum=asked.rule.quorum,
            status="expired" if row.status == "open" and overdue else row.status,
            approved_by=[*asked.votes, *(each.actor for each in row.answers if each.approved)],
            denied_by=next((each.actor for each in row.answers if not each.approved), None),
            why_again=asked.why_again,
            repeats=asked.repeats,
            undoes=asked.undoes.write if asked.undoes else None,
            unconfirmed_edit=self.unconfirmed_edit,
            escalate_to=asked.rule.escalate_to,
            escalated=asked.escalate_at is not None and asked.escalate_at <= now,
            created_at=moment(row.created_at),
            expires_at=optional_moment(row.expires_at),
            answers=[Vote(each.actor, each.approved, each.reason, each.args) for each in row.answers],
            open_to_anyone=asked.rule.anyone,
        )
        vars(self).update(vars(view))

    def _has_unconfirmed_edit(self) -> bool:
        if all(each.args is None or each.previewed for each in self._row.answers):
            return False
        tool = self._todays_tool()  # With neither a preview nor an identity, there was nothing to confirm.
        return tool is None or tool.identity is not None or any(rule.preview for rule in tool.approvals)

    def files(self) -> list[File]:
        """The files of the run's workspace that the preview or the arguments name by their whole path."""
        held = read_manifest(self._services.ledger.blobs, self.tenant, load_state(self._run.checkpoint).workspace)
        return [held[text] for text in dict.fromkeys(_texts([self.preview, self.args])) if text in held][:_MOST_FILES]

    def outcome(self, *, wait: Duration = 0, viewer: str | None = None) -> ApprovalOutcome:
        """What has become of the call, read afresh. It waits that long for one that is being carried out.

        With `viewer`, the result and the cause of another's private run are left out.
        """
        ledger, until = self._services.ledger, time.monotonic() + seconds(wait, "The wait")
        while True:
            self._now = ledger.now()
            with ledger.database.read() as connection:
                self._row = approvals.find(connection, self.run_id, self._row.number) or self._row
            self._refresh()
            found = read_outcome(ledger, self, self._row.seq, viewer)
            if found.status != "working" or time.monotonic() >= until:
                return found
            time.sleep(0.05)

    def edit_form(self, sent: Mapping[str, str]) -> EditForm | None:
        """The arguments as fields, with what a browser has sent in them. None if they cannot be edited."""
        tool = None if self.open_to_anyone or self.undoes else self._todays_tool()
        return EditForm(self.args, tool.schema, self.required, sent) if tool and self.args else None

    def preview_edit(self, args: Mapping[str, Any], *, actor: str) -> Edit:
        """What the call would do with some arguments, or parts of them, changed. Nothing is recorded."""
        return self._preview_edit(args, actor)

    def approve(
        self,
        *,
        actor: str,
        args: Mapping[str, Any] | None = None,
        confirm: str | None = None,
        reason: str | None = None,
    ) -> "ApprovalRequest":
        """Agree, and return this request as it then stands. The same answer twice is harmless.

        `args` is an edit: it clears earlier votes, and the policy is applied anew. `confirm` is the `digest` that
        `preview_edit` gave for it. Without that, an edit which changes the preview is asked anew.
        """
        edited = None if args is None else self._edited(args)
        self._authorize(actor, "approve" if edited is None else "edit")
        answer = self._new_answer(actor, True, reason).model_copy(update={"args": edited})
        if self.status == "open" and not self._repeats(answer):
            _refuse(self.problems if edited is None else missing_values(edited, self.required))
        if confirm is not None and self.status == "open" and not self._repeats(answer):
            edit = self._previewed(edited or self.args, actor)
            if edit.digest != confirm:
                raise ConflictError("The arguments or their preview are not those confirmed. Preview it again.")
            if edited is not None:
                answer = answer.model_copy(update={"previewed": True, "preview": edit.preview})
        return self._answer(answer)

    def deny(self, *, actor: str, reason: str | None = None) -> "ApprovalRequest":
        """Refuse. One denial settles the request, and the model is told the reason."""
        self._authorize(actor, "deny")
        return self._answer(self._new_answer(actor, False, reason))

    def authorize(self, actor: str, *, approving: bool = True) -> None:
        """Raise NotAllowedError unless `actor` may approve, or else deny. Nothing is recorded."""
        self._authorize(actor, "approve" if approving else "deny")

    def obstacle(self, actor: str, act: Literal["approve", "edit", "deny"]) -> str | None:
        """Why `actor` cannot do that now, in a sentence, so that nobody fills in a form in vain."""
        try:
            self._authorize(actor, act)
            if self.status != "open":
                return f"This request {self._how_it_closed()}."
            if act == "approve":
                _refuse(self.problems)
        except (NotAllowedError, InvalidInputError) as error:
            return error.without_hint
        return None

    def is_visible_to(self, viewer: str) -> bool:
        """A private run's request is shown to its owner, and to whoever may decide it."""
        for rules in ([], self._rules()):
            with suppress(NotAllowedError):
                authorize(self._services.runtime, self._run, viewer, "read", rules)
                return True
        return False

    def describe(self) -> dict[str, Any]:
        """The request as JSON."""
        return self.model_dump()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ApprovalRequest) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<ApprovalRequest {self.id} {self.tool} {self.status}>"

    def _authorize(self, actor: str, act: Act) -> None:
        authorize(self._services.runtime, self._run, check_actor(actor), act, self._rules())

    def _rules(self) -> list[f.Rule]:
        rule, self._now = self._asked.rule, self._services.ledger.now()
        self._refresh()
        second = [rule.model_copy(update={"role": self.escalate_to})] if self.escalate_to and self.escalated else []
        return [*rules_for(self._services.runtime, self._run, self.tool, [rule], self._asked.undoes), *second]

    def _preview_edit(self, args: Mapping[str, Any], actor: str, timeout: float = math.inf) -> Edit:
        self._authorize(actor, "edit")
        return self._previewed(self._edited(args) or self.args, actor, timeout)

    def _approve_previewed(self, edit: Edit, actor: str) -> "ApprovalRequest":
        """Approve an edit that the server stored, without running user code. Its preview is compared before sending."""
        if (edited := self._edited(edit.args)) is None:
            return self.approve(actor=actor)
        self._authorize(actor, "edit")
        confirmed = {"args": edited, "previewed": True, "preview": edit.preview}
        return self._answer(self._new_answer(actor, True, None).model_copy(update=confirmed))

    def _previewed(self, args: dict[str, Any], editor: str, timeout: float = math.inf) -> Edit:
        runtime, tool = self._services.runtime, self._editable_tool()
        run, projected_state = runtime.ledger.projected_state(self.run_id)
        if self.status != "open" or (call := projected_state.state.calls.get(self._asked.call)) is None:
            raise ConflictError("This request is no longer open, so it cannot be edited.")
        call, reply = replace(call, editor=editor), runtime.ledger.journal.fact(run, call.reply_seq)
        bound = Bound(
            call, tool, args, runtime.context(run, projected_state.state, call, idempotency_key(reply, call, args))
        )
        task = Task.of(partial(preview_of, bound), min(timeout, tool.timeout), bound.ctx.interrupted)
        if not task.join(task.remaining) and task.abandon():
            raise PreviewTimeoutError(f"The preview of {self.tool!r} gave no answer in time. Try again.")
        if isinstance(task.error, ToolError):
            cause = scrub_message(str(task.error))
            raise InvalidInputError(f"The edited call cannot run: {cause}").with_problems({"": cause})
        if task.error:
            raise task.error
        preview, details = task.value
        _refuse(details.problems)
        title = tool.title_of(args) or default_call_title(tool.name, args)
        return Edit(args=args, preview=preview, title=title, digest=fingerprint(self.id, args, preview))

    def _new_answer(self, actor: str, approved: bool, reason: str | None) -> f.ApprovalAnswered:
        if reason is not None and (not isinstance(reason, str) or len(reason) > MAX_REASON):
            raise InvalidInputError(f"The reason must be text of at most {MAX_REASON:,} characters.")
        return f.ApprovalAnswered(
            call=self._asked.call, request=self._row.number, actor=actor, approved=approved, reason=reason
        )

    def _answer(self, answer: f.ApprovalAnswered) -> "ApprovalRequest":
        with self._services.ledger.lock(self.run_id) as run:
            self._now = run.now
            self._reload(run)
            if not self._repeats(answer):
                self._check_open(run, answer)
                approvals.add_answer(run.connection, self._row, answer)
                run.send_signal(answer.model_copy(update={"answered_at": round(run.now, 3)}))
                self._reload(run)
        self.unconfirmed_edit = self._has_unconfirmed_edit()  # Outside the lock, since it may read a catalog.
        if run.row.unread:
            self._services.dispatcher.notify(run.row)
        return self

    def _reload(self, run: RunTransaction) -> None:
        self._row = approvals.find(run.connection, self.run_id, self._row.number) or self._row
        self._refresh()

    def _repeats(self, answer: f.ApprovalAnswered) -> bool:
        carried = (*self._asked.votes, *self._asked.other_votes)
        if answer.approved and answer.args is None and answer.actor in carried and self.status == "open":
            return True
        same = (answer.actor, answer.approved, answer.args)
        return any((each.actor, each.approved, each.args) == same for each in self._row.answers)

    def _check_open(self, run: RunTransaction, answer: f.ApprovalAnswered) -> None:
        call = run.projected_state().state.calls.get(self._asked.call)
        if call and call.open_request and call.open_request.number == self._row.number:
            if answer.args is not None and call.attempts:
                raise ConflictError("This has been sent before, so it cannot be edited. Approve or deny it.")
            return
        why = f"This request {self._how_it_closed()}, so this answer changes nothing."
        if call and call.open_request:
            raise ConflictError(f"{why} The call now waits on {approval_id(self.run_id, call.open_request.number)}.")
        if call and self.status == "approved" and not call.attempts:
            raise ConflictError(f"{why} To stop the call, cancel {self.run_id}.")
        raise ConflictError(why, hint=f"`onceward show {self.run_id}` tells what followed.")

    def _how_it_closed(self) -> str:
        return {
            "approved": f"was already approved by {', '.join(dict.fromkeys(self.approved_by))}",
            "denied": f"was already denied by {self.denied_by}",
            "expired": "has expired",
        }.get(self.status, "is void, because its run was stopped or steered or its call was settled")

    def _edited(self, changes: Mapping[str, Any]) -> dict[str, Any] | None:
        if changes == {}:
            return None
        tool = self._editable_tool()
        if not isinstance(changes, Mapping):
            raise InvalidInputError('An edit is an object of the arguments to change, such as {"cents": 40000}.')
        try:
            edited: dict[str, Any] = tool.store(_merged(self.args, changes))
        except InvalidInputError as error:
            refusal = InvalidInputError(f"{error} An edit can change only its arguments: {', '.join(self.args)}.")
            raise refusal.with_problems(error.problems) from None
        if len(encode(edited)) > MAX_EDIT_BYTES:
            raise InvalidInputError(f"Edited arguments may be at most {MAX_EDIT_BYTES:,} bytes.")
        self._check_read_only(tool, edited)
        return None if fingerprint(edited) == fingerprint(self.args) else edited

    def _check_read_only(self, tool: AnyTool, edited: dict[str, Any]) -> None:
        before = self.args
        with suppress(InvalidInputError):  # A default that the tool has gained since is not the editor's doing.
            before = tool.store(before)
        if (place := changed_read_only(tool.schema, before, edited)) is not None:
            name = ".".join(map(str, place)) or self.tool
            raise InvalidInputError(f"{name!r:.200} is read-only, so an edit cannot change it. If it is wrong, deny.")

    def _todays_tool(self) -> AnyTool | None:
        return self._services.runtime.known_tool(
            self._run.agent, self._asked.tool, self._run.tenant, self._asked.undoes
        )

    def _editable_tool(self) -> AnyTool:
        if self.open_to_anyone:
            raise ConflictError(f"{self.id} asks only whether to do the same again, so it cannot be edited.")
        if self.undoes:
            raise ConflictError(f"{self.id} has the arguments that undo {self.undoes}, so it cannot be edited.")
        if tool := self._todays_tool():
            return tool
        raise ConflictError(f"The tool {self.tool!r} is no longer defined, so its arguments cannot be edited.")


def _refuse(problems: Mapping[str, str]) -> None:
    if problems:
        error = InvalidInputError(f"It cannot be approved with these values. {describe_problems(problems)}")
        raise error.with_problems(problems)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _merged(old: Any, changes: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(changes, Mapping) and changes):
        return changes
    return {**old, **{key: _merged(old.get(key), change) for key, change in changes.items()}}


def find_request(services: Services, request_id: str, tenant: str | None, viewer: str | None = None) -> ApprovalRequest:
    with services.ledger.database.read() as connection:
        row = approvals.find(connection, *split_approval_id(request_id))
    request = ApprovalRequest._read(services, row) if row and tenant in (None, row.tenant) else None
    if request is None or not (viewer is None or request.is_visible_to(viewer)):
        raise NotFoundError(f"There is no approval {request_id!r}.", hint="`onceward approvals` lists the open ones.")
    return request
