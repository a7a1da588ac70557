"""What makes two calls' arguments the same."""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import fields as fields_of
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, SecretStr

from onceward.base.errors import InvalidInputError
from onceward.base.serialization import round_trip

Place = tuple[Any, ...]


def differences(once: Any, twice: Any, place: Place = ()) -> list[Place]:
    """Where two validations of one input hold a default from a factory, or differ."""
    if isinstance(once, BaseModel) and type(once) is type(twice):
        fields = type(once).model_fields
        made = [name for name in fields if fields[name].default_factory and name not in once.model_fields_set]
        return [(*place, name) for name in made] + differences(dict(once), dict(twice), place)
    if is_dataclass(once) and type(once) is type(twice):
        once, twice = ({each.name: getattr(x, each.name) for each in fields_of(once)} for x in (once, twice))
    if isinstance(once, list | tuple) and isinstance(twice, list | tuple):
        once, twice = dict(enumerate(once)), dict(enumerate(twice))
    if isinstance(once, dict) and isinstance(twice, dict) and once.keys() == twice.keys():
        return [found for key in once for found in differences(once[key], twice[key], (*place, key))]
    return [] if raw(once) == raw(twice) else [place]


def without(value: Any, places: set[Place], place: Place = ()) -> Any:
    if not any(each[: len(place)] == place for each in places):
        return value
    if is_dataclass(value):
        value = {each.name: raw(getattr(value, each.name)) for each in fields_of(value)}
    if isinstance(value, list):
        return [without(item, places, (*place, index)) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: without(x, places, (*place, key)) for key, x in value.items() if (*place, key) not in places}
    return value


def raw(value: Any) -> Any:
    """Unpack a value without its serializers, which could make two different arguments look alike."""
    match value:
        case BaseModel():
            return {name: raw(item) for name, item in value}
        case dict():
            return {key: raw(item) for key, item in value.items()}
        case list() | tuple():
            return [raw(item) for item in value]
        case SecretStr():
            return value.get_secret_value()
    try:
        return value if round_trip(value) is not None else None
    except InvalidInputError:
        return repr(value)


def arguments_read(hook: object) -> Iterator[str]:
    """The attributes that `hook(ctx, args)` is sure to read from `args`: those before its first branch."""
    if not inspect.isfunction(hook) or (code := hook.__code__).co_argcount != 2 or code.co_exceptiontable:
        return
    args, loaded = code.co_varnames[1], None
    for step in dis.get_instructions(code):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opcode in dis.hasjrel or ("STORE_FAST" in step.opname and args in names):
            return
        if loaded == args and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield step.argval
        loaded = names[-1] if "LOAD_FAST" in step.opname else None
