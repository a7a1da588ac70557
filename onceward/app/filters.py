"""Checks the filters of a list, whichever front they come from."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError, WithJsonSchema, create_model

from onceward.base.errors import InvalidInputError, choices, problems
from onceward.ledger.index.filters import ApprovalFilter, EffectFilter, RunFilter, UsageFilter

__all__ = [
    "ApprovalFilter",
    "EffectFilter",
    "Parameter",
    "RunFilter",
    "UsageFilter",
    "check_filters",
    "model_of",
    "parameters_of",
]

MAX_TEXT = 1200
"""Enough for the longest key, in quotes."""

Filter = TypeVar("Filter", bound=Mapping[str, Any])


class Parameter(BaseModel):
    """One filter, as a front needs to know it."""

    name: str
    description: str
    is_flag: bool
    options: tuple[str, ...]
    """Empty if it takes any text."""


@cache
def parameters_of(definition: type) -> dict[str, Parameter]:
    found = {}
    for name, hint in get_type_hints(definition, include_extras=True).items():
        kinds = get_args(get_args(hint)[0])
        options = tuple(option for kind in kinds if get_origin(kind) is Literal for option in get_args(kind))
        found[name] = Parameter(
            name=name, description=get_args(hint)[1].description, is_flag=bool in kinds, options=options
        )
    return found


@cache
def model_of(definition: type, base: type[BaseModel] | None = None) -> type[BaseModel]:
    """The filters as a query string gives them, beside the fields of `base`."""
    fields: dict[str, Any] = {}
    for name, each in parameters_of(definition).items():
        # pydantic's own check of text would refuse a lone surrogate, which a key may hold.
        text = Annotated[InstanceOf[object], WithJsonSchema({"type": "string", "maxLength": MAX_TEXT})]
        kind: Any = bool if each.is_flag else Literal[each.options] if each.options else text
        fields[name] = (kind | None, Field(None, description=each.description))
    if base:
        return create_model(definition.__name__, __base__=base, **fields)
    return create_model(definition.__name__, __config__=ConfigDict(extra="forbid"), **fields)


def check_filters(definition: type[Filter], given: Mapping[str, Any]) -> Filter:
    """Validate the filters, and drop those that are None. A bad value or an unknown name raises InvalidInputError."""
    known, hints = parameters_of(definition), _hints(definition)
    filters = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if name not in known:
            raise InvalidInputError(f"There is no filter {name!r:.80}. {choices(name, known)}")
        if value is None or known[name].is_flag:
            continue
        if (options := known[name].options) and value not in options:
            raise InvalidInputError(f"There is no {name} {value!r:.80}. {choices(str(value), options)}")
        if not options and not isinstance(value, hints[name]):
            raise InvalidInputError(f"{name} is {value!r:.80}, which is not text.")
        if isinstance(value, str) and not 0 < len(value) <= MAX_TEXT:
            raise InvalidInputError(f"{name} must have 1 to {MAX_TEXT:,} characters. Leave it out to keep everything.")
    try:
        return cast(Filter, model_of(definition).model_validate(filters).model_dump(exclude_unset=True))
    except ValidationError as error:
        raise InvalidInputError(f"The filter is not valid: {problems(error)}.") from None


_hints = cache(get_type_hints)
