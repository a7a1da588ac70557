"""The one encoding rule: values are JSON, stored as UTF-8 in which lone surrogates pass through.

Key order, NUL, emoji and integers of any practical size come back exactly as they went in.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from functools import partial
from importlib import import_module
from pathlib import PurePath
from typing import Any, Literal
from uuid import UUID

from pydantic import AnyUrl, BaseModel, RootModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import PydanticSerializationError, to_jsonable_python

from onceward.base.errors import InvalidInputError

MAX_DEPTH = 100
MAX_BYTES = 256 * 2**20
_MAX_INTEGER_BITS = 14_000  # Python refuses to print or parse more than 4,300 digits.
_BUILT_IN = frozenset({int, float, dict, list, tuple})

_Form = Literal["result", "round_trip", "canonical"]

_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_sorting_encoder = json.JSONEncoder(allow_nan=False, separators=(",", ":"), sort_keys=True)


def plain(value: object) -> Any:
    """`value` as dicts, lists and scalars, written as its own library writes JSON. This is the form of a result.

    Raises InvalidInputError, naming the place, if it has no JSON form.
    """
    return _plain(value, (), "result")


def plain_as(adapter: TypeAdapter[Any], value: Any, *, computed: bool = True) -> Any:
    """`plain`, by the serializers of a declared type."""
    return plain(_dumped(partial(adapter.dump_python, value, round_trip=not computed), value, ()))


def round_trip(value: object) -> Any:
    """Like `plain`, but meant to be validated back: no computed fields, and no JSON serializers, which may mask.

    This is the form of arguments and inputs. Stored claims are made from it, so it must never change.
    """
    return _plain(value, (), "round_trip")


def as_json(value: Any) -> str:
    return _encoder.encode(value)


def as_text(value: Any) -> str:
    """Text as it is, anything else as JSON."""
    return value if isinstance(value, str) else as_json(value)


def encode(value: Any) -> bytes:
    return as_json(value).encode("utf-8", "surrogatepass")


def decode(data: bytes) -> Any:
    return json.loads(data.decode("utf-8", "surrogatepass"))


def parse(text: str) -> Any:
    """JSON from outside, held to the same limits as any other value."""
    try:
        return plain(json.loads(text))
    except RecursionError:
        raise InvalidInputError(f"it is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise InvalidInputError(str(error)) from None


def fingerprint(*values: object) -> str:
    """A digest that is equal for equal values, whatever their key order or a number's trailing zeros."""
    text = _sorting_encoder.encode(_plain(values, (), "canonical"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _plain(value: object, path: tuple[object, ...], form: _Form) -> Any:
    if type(value) is str or value is None:  # The commonest cases, and cheaper than any check below.
        return value
    if type(value) is int and value.bit_length() <= _MAX_INTEGER_BITS and len(path) <= MAX_DEPTH:
        return value
    if type(value) not in _BUILT_IN and isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, (str, bool)):
        return value
    canonical = form == "canonical"
    if len(path) > MAX_DEPTH + 2 * canonical:
        raise InvalidInputError(f"it is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if form == "result" and type(value) not in _BUILT_IN and (own := _as_its_library_writes(value, path)) is not value:
        return _plain(own, path, form)
    match value:
        case int() if value.bit_length() <= _MAX_INTEGER_BITS:
            return value
        case float() if math.isfinite(value):
            return int(value) if canonical and value.is_integer() else value
        case dict() | Mapping():
            return {
                _key(key, path, form): item if type(item) is str else _plain(item, (*path, key), form)
                for key, item in value.items()
            }
        case list() | tuple():
            return [_plain(item, (*path, index), form) for index, item in enumerate(value)]
        case set() | frozenset():
            return sorted((_plain(item, (*path, "*"), form) for item in value), key=_sorting_encoder.encode)
        case BaseModel():
            return _plain(value.model_dump(by_alias=True, round_trip=True), path, form)
        case Decimal() if value.is_finite():
            return str(value.normalize(Context(prec=len(value.as_tuple().digits))) if canonical else value)
        case date() | time() | timedelta() | UUID() | PurePath() | AnyUrl():
            return to_jsonable_python(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain({each.name: getattr(value, each.name) for each in dataclasses.fields(value)}, path, form)
    what = str(value) if isinstance(value, float | Decimal) else f"a value of type {type(value).__name__}"
    raise InvalidInputError(f"{_place(path)} is {'too long a number' if isinstance(value, int) else what}")


def _as_its_library_writes(value: Any, path: tuple[object, ...]) -> Any:
    """`value` itself, unless it belongs to pydantic, numpy or pandas."""
    if isinstance(value, BaseModel):
        return _dumped(value.model_dump, value, path)
    if is_pydantic_dataclass(type(value)):
        return _dumped(partial(value.__pydantic_serializer__.to_python, value), value, path)
    return to_jsonable_python(value) if isinstance(value, SecretStr | SecretBytes | Secret) else _scalar(value)


def _dumped(dump: Callable[..., Any], value: Any, path: tuple[object, ...]) -> Any:
    try:
        return _normalized(dump(mode="json", by_alias=True, fallback=plain), value)
    except InvalidInputError as error:
        raise InvalidInputError(f"{_place(path)} holds what has no JSON form ({error})") from None
    except Exception as error:  # Only its type: the text of what a serializer raised may quote what it was to mask.
        cause = type(error.__cause__ or error).__name__
        raise InvalidInputError(f"{_place(path)} is a {type(value).__name__} whose serializer raised {cause}") from None


def _scalar(value: Any) -> Any:
    """The Python value of a numpy or pandas scalar. Neither is imported for any other value."""
    library = type(value).__module__.partition(".")[0]
    if library == "pandas":
        pandas = import_module(library)
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp) and value.nanosecond:
            return value.isoformat()
        if isinstance(value, pandas.Period | pandas.Interval):
            return str(value)
    if library == "numpy":
        numpy = import_module(library)
        if isinstance(value, numpy.datetime64):  # `item` gives a bare count for nanoseconds.
            return None if numpy.isnat(value) else str(value)
        if isinstance(value, numpy.timedelta64):
            return value.astype("timedelta64[us]").item()
        if isinstance(value, numpy.floating):  # By its digits, or a float32's 0.1 would be 0.10000000149.
            return float(str(value)) if numpy.isfinite(value) else None
        return value.item() if isinstance(value, numpy.integer | numpy.bool_) else value
    return value


def _normalized(dumped: Any, origin: Any) -> Any:
    """pydantic's dump of `origin`, with null for NaN as in its JSON text, and with sets in order.

    A set's own order differs between processes, and a preview that differs is asked anew.
    """
    if isinstance(origin, RootModel):
        origin = origin.root
    if isinstance(dumped, dict):
        parts = _parts(origin)
        return {key: _normalized(item, parts.get(key)) for key, item in dumped.items()}
    if not isinstance(dumped, list):
        return None if isinstance(dumped, float) and not math.isfinite(dumped) else dumped
    alike = isinstance(origin, list | tuple | set | frozenset) and len(origin) == len(dumped)
    items = [_normalized(*pair) for pair in zip(dumped, origin if alike else [None] * len(dumped), strict=True)]
    if isinstance(origin, set | frozenset):
        with suppress(PydanticSerializationError):
            if dumped != to_jsonable_python(origin):
                return items  # A serializer chose this order.
        numbers = all(isinstance(item, int | float) for item in items)
        items.sort(key=None if numbers else _sorting_encoder.encode)
    return items


def _parts(origin: Any) -> Mapping[Any, Any]:
    """Map the keys of an object's dump to the values that they came from."""
    if isinstance(origin, Mapping):
        return {str(key.value if isinstance(key, Enum) else key): item for key, item in origin.items()}
    if fields := getattr(type(origin), "__pydantic_fields__", None):
        return {field.serialization_alias or name: getattr(origin, name, None) for name, field in fields.items()}
    return getattr(origin, "__dict__", {})


def _key(key: object, path: tuple[object, ...], form: _Form) -> str:
    if type(key) is str:
        return key
    if form == "result":
        key = _scalar(key)
    if not isinstance(key, str | int | Enum | Decimal | date | UUID):
        raise InvalidInputError(f"{_place(path)} has a key of type {type(key).__name__}")
    return as_text(round_trip(key))


def _place(path: tuple[object, ...]) -> str:
    return clip(".".join(map(str, path)), 200) if path else "it"
