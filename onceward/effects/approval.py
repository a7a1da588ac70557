"""Holds a call to the approval policy in force now, whatever was in force when it was asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from onceward.base.errors import InvalidInputError
from onceward.base.redaction import scrub, scrub_message
from onceward.base.serialization import fingerprint, plain
from onceward.base.units import seconds
from onceward.definitions.approval import Approval, members
from onceward.definitions.context import CallHook
from onceward.definitions.effects import ToolError
from onceward.definitions.preview import Preview, missing_values
from onceward.effects.call import Bound
from onceward.state import facts as f
from onceward.telemetry.errors import describe_error, report
from onceward.telemetry.tracing import run_callback
from onceward.worker.hop import Hop

_REPEAT_RULE = Approval("anyone", allow_self=True)


@dataclass(frozen=True)
class Cleared:
    rules: tuple[f.Rule, ...] = ()
    approvers: tuple[str, ...] = ()


def gate(
    hop: Hop, bound: Bound, repeats: str | None = None, undoes: f.Undone | None = None
) -> Cleared | f.ApprovalRequested:
    """Clear the call, or ask for approval. Runs user code, and lets a preview's ToolError pass through.

    `repeats` names a call that has made the same write. Then somebody must approve, even where no rule applies.
    """
    if bound.call.request and bound.call.request.answer == "approved":
        bound.tool.confirm(bound.ctx)
    faults: list[str] = []
    rules = _rules(bound, faults) or ([_REPEAT_RULE] if repeats else [])
    if not rules:
        return Cleared()
    preview, details = _preview(bound, rules)
    votes, why_again = _standing_votes(hop, bound, preview, details, repeats)
    approvers: list[str] = []
    for rule, counted in zip(rules, _assign_votes(hop, rules, votes), strict=True):
        if len(counted) < rule.quorum:
            if bound.call.doubts:
                why_again = (
                    f"An earlier attempt may have happened; this repeats it under the same key. {why_again or ''}"
                )
            if repeats:
                why_again = f"This was done before, by {repeats}. Do it again? {why_again or ''}"
            why_again = " ".join([*faults, why_again or ""]).strip() or None
            return f.ApprovalRequested(
                call=bound.call.number,
                request=0,  # Numbered by `numbered`, as several gates can run at once.
                tool=bound.tool.name,
                args=bound.stored,
                title=bound.tool.title_of(bound.stored),
                revision=bound.tool.revision,
                preview=preview,
                details=details,
                rule=recorded(rule),
                expires_at=None if rule.expires is None else hop.now + seconds(rule.expires),
                remind_at=None if rule.remind_after is None else hop.now + seconds(rule.remind_after),
                escalate_at=hop.now + seconds(rule.escalate_after) if rule.escalate_to else None,
                votes=tuple(counted),
                other_votes=tuple(vote for vote in votes if vote not in counted),
                why_again=why_again,
                repeats=repeats,
                undoes=undoes or bound.call.undoes,
            )
        approvers += counted
    return Cleared(tuple(map(recorded, rules)), tuple(dict.fromkeys(approvers)))


def preview_of(bound: Bound) -> tuple[Any, f.PreviewDetails]:
    """What an approver of these arguments is shown. Runs user code."""
    return _preview(bound, _rules(bound, []))


def _assign_votes(hop: Hop, rules: list[Approval], votes: tuple[str, ...]) -> list[list[str]]:
    """Each vote goes to one rule, so that nobody counts twice. The smallest role chooses first."""
    eligible = [frozenset(votes) if rule is _REPEAT_RULE else _eligible(hop, rule) for rule in rules]
    left = sorted(votes, key=lambda vote: sum(vote in each for each in eligible))
    shares: list[list[str]] = [[] for _ in rules]
    for index in sorted(range(len(rules)), key=lambda index: len(eligible[index])):
        shares[index] = [vote for vote in left if vote in eligible[index]][: rules[index].quorum]
        left = [vote for vote in left if vote not in shares[index]]
    return shares


def _eligible(hop: Hop, rule: Approval) -> frozenset[str]:
    """Whose votes count under a rule. Those of `escalate_to` were accepted only after the escalation."""
    roles = filter(None, (rule.approvers, rule.escalate_to))
    actors = frozenset().union(*(members(hop.runtime.roles, hop.row.tenant, role) for role in roles))
    return actors - hop.state.barred_by(recorded(rule))


def numbered(hop: Hop, facts: list[f.Fact]) -> list[f.Fact]:
    numbers = iter(range(hop.state.requests_made + 1, hop.state.requests_made + 1 + len(facts)))
    return [
        fact.model_copy(update={"request": next(numbers)}) if isinstance(fact, f.ApprovalRequested) else fact
        for fact in facts
    ]


def _standing_votes(
    hop: Hop, bound: Bound, preview: Any, details: f.PreviewDetails, repeats: str | None
) -> tuple[tuple[str, ...], str | None]:
    """The votes that are still valid for this call, and why they might not be enough."""
    request = bound.call.request
    if request is None or request.answer != "approved":
        return (), None
    asked: f.ApprovalRequested = hop.fact(request.seq)
    if fingerprint(hop.fact(request.args_seq).args) != fingerprint(bound.stored):
        return (), "The tool's parameters changed after the last approval."
    if bound.tool.revision not in ("", asked.revision):
        return (), "The tool's schema changed after the last approval."
    if details.problems:
        return (), "It cannot go ahead with the values that were approved."
    if repeats not in (None, asked.repeats):
        return (), "The last approval was given without knowing that."
    edit: f.ApprovalAnswered | None = None if request.args_seq == request.seq else hop.fact(request.args_seq)
    if edit and not edit.previewed:
        if _identity(bound, asked.args) != _identity(bound, bound.stored):
            return (), f"{edit.actor} edited the arguments so that they name something else."
        if fingerprint(preview) != fingerprint(asked.preview):
            return (), f"{edit.actor} edited the arguments, and nobody has approved their preview."
    elif fingerprint(preview) != fingerprint((edit or asked).preview) or (not edit and _amount_changed(asked, details)):
        return (), "The preview changed while the last request waited."
    why = f"{edit.actor} edited the arguments." if edit else "The policy needs more than the approvals so far."
    return (*request.votes, *request.other_votes), why


def _amount_changed(asked: f.ApprovalRequested, now: f.PreviewDetails) -> bool:
    shown = asked.details
    return shown.amount is not None and (shown.amount, shown.currency) != (now.amount, now.currency)


def _identity(bound: Bound, args: dict[str, Any]) -> str:
    identity = bound.tool.identity
    return fingerprint(identity and _call(bound, "identity", identity, args))


def _rules(bound: Bound, faults: list[str]) -> list[Approval]:
    """The rules that apply. One whose `when` raises does, and is noted in `faults` for the approver to read."""

    def applies(rule: Approval) -> bool:
        try:
            verdict = rule.when and _call(bound, "when", rule.when, bound.stored)
            return verdict is None or bool(verdict)  # A forgotten `return` must not skip the approval.
        except Exception as error:
            faults.append(f"This is asked because the rule's `when` raised {describe_error(error)}.")
            report("The `when` of %s raised, so its call needs approval.", bound.tool.name, error=error)
            return True

    rules, call = [rule for rule in bound.tool.approvals if applies(rule)], bound.call
    if rules or not (call.editor and call.request):
        return rules
    # An edit to which no rule applies needs no other vote, but its preview must still be seen.
    return [replace(rule, quorum=1) for rule in bound.tool.approvals if rule.approvers == call.request.rule.role][:1]


def _preview(bound: Bound, rules: list[Approval]) -> tuple[Any, f.PreviewDetails]:
    shown, details = [], f.PreviewDetails()
    for preview in dict.fromkeys(rule.preview for rule in rules):
        try:
            if preview:
                value = _call(bound, "preview", preview, bound.stored)
                if isinstance(value, Preview):
                    value, details = value.shown, _with_details(details, value, bound)
                shown.append(scrub(plain(value), bound.ctx.tenant))
        except ToolError:
            raise
        except InvalidInputError as error:
            shown.append(f"The preview is not JSON: {error}.")
        except Exception as error:
            shown.append(f"The preview failed: {describe_error(error)}")
    return shown[0] if len(shown) == 1 else shown or None, details


def _with_details(earlier: f.PreviewDetails, preview: Preview, bound: Bound) -> f.PreviewDetails:
    """Merge in one more rule's preview. The first amount and document are kept, and all the problems."""
    given = [preview.problems] if isinstance(preview.problems, str) else preview.problems
    problems = dict(given) if isinstance(given, Mapping) else {"": "\n".join(given)}
    required = (preview.required,) if isinstance(preview.required, str) else tuple(preview.required)
    if (amount := None if preview.amount is None else Decimal(str(preview.amount))) and not amount.is_finite():
        raise ValueError("its amount is not a number")
    has_amount, tenant = earlier.amount is not None or amount is None, bound.ctx.tenant
    problems = {field: scrub_message(text) for field, text in problems.items() if text}
    return f.PreviewDetails(
        amount=earlier.amount if has_amount else f"{amount:f}",
        currency=earlier.currency if has_amount else preview.currency,
        document=scrub(plain(preview.document), tenant) if earlier.document is None else earlier.document,
        required=(*earlier.required, *required),
        problems=problems | earlier.problems | missing_values(bound.stored, required),
    )


def _call(bound: Bound, name: str, callback: CallHook, args: dict[str, Any]) -> Any:
    return run_callback(f"{name} of {bound.tool.name}", bound.ctx, callback, bound.tool.validate(plain(args)))


def recorded(rule: Approval) -> f.Rule:
    return f.Rule(
        role=rule.approvers,
        quorum=rule.quorum,
        allow_self=rule.allow_self,
        on_expiry=rule.on_expiry,
        escalate_to=rule.escalate_to,
        allow_steerers=rule.allow_steerers,
        anyone=rule is _REPEAT_RULE,
    )
