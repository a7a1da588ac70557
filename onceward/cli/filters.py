"""Gives a command the filters of a list as its options."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Protocol, TypeVar

import typer

from onceward.app.application import MAX_PAGE
from onceward.app.filters import Parameter, parameters_of

Command = TypeVar("Command", bound=Callable[..., Any])

_METAVARS = {"search": "WORDS", "since": "WHEN", "until": "WHEN", "parent": "RUN", "run_id": "RUN"}


class _Identified(Protocol):
    id: str


Item = TypeVar("Item", bound=_Identified)


def filtered_by(definition: type) -> Callable[[Command], Command]:
    """Add a list's filters to a command as options, which the command takes as `**filters`."""

    def declare(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [x.replace(kind=x.KEYWORD_ONLY) for x in signature.parameters.values() if x.kind is not x.VAR_KEYWORD]
        added = [_option(each) for each in parameters_of(definition).values()]
        vars(command)["__signature__"] = signature.replace(parameters=[*added, *own])
        command.__annotations__ |= {each.name: each.annotation for each in added}
        return command

    return declare


def _option(parameter: Parameter) -> inspect.Parameter:
    name, about = parameter.name.removesuffix("_id").replace("_", "-"), parameter.description
    hint: Any
    if parameter.is_flag:
        names = "--children/--no-children" if name == "children" else f"--{name}"
        hint = Annotated[bool | None, typer.Option(names, help=about, show_default=False)]
    else:
        about += f" One of: {', '.join(parameter.options)}." * bool(parameter.options)
        metavar = _METAVARS.get(parameter.name, "NAME")
        hint = Annotated[str | None, typer.Option(f"--{name}", metavar=metavar, help=about)]
    return inspect.Parameter(parameter.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)


def is_filtered(filters: dict[str, Any]) -> bool:
    return any(value is not None for name, value in filters.items() if name != "sort")


def read_pages(
    read: Callable[..., list[Item]], limit: int | None, before: str | None, after: str | None, *, descending: bool
) -> tuple[list[Item], str | None]:
    """Up to `limit` items, and the option that gives those beyond them, if there are any."""
    side = "before" if before else "after" if after else "before" if descending else "after"
    backwards = (side == "before") != descending

    def outwards() -> Iterator[Item]:
        edge, left = {"before": before, "after": after}, None if limit is None else limit + 1
        while left != 0 and (page := read(limit=min(left or MAX_PAGE, MAX_PAGE), **edge)):
            yield from (page := page[::-1] if backwards else page)
            edge, left = {side: page[-1].id}, left and left - len(page)

    found = list(outwards())
    more = f"--{side} {found[limit - 1].id}" if limit and len(found) > limit else None
    return found[:limit][:: -1 if backwards else 1], more
