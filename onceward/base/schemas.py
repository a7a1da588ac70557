"""Typed values and their stored form. What is stored must validate back to exactly what was given."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from onceward.base.errors import ConfigurationError, InvalidInputError, problems
from onceward.base.redaction import explain, redact
from onceward.base.serialization import as_json, parse, plain, plain_as, round_trip


def validate(adapter: TypeAdapter[Any], value: Any) -> Any:
    """Validate a value, or raise InvalidInputError with only the cause, for the caller to put in a sentence."""
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        cause, by_field = redact(problems(error)), _by_field(error)
    except Exception as error:  # A validator of the user's raised something that pydantic passes on.
        raise InvalidInputError(explain(error)) from None
    with suppress(Exception):  # A strict type takes a date as text only when it is reading JSON.
        return adapter.validate_json(as_json(value))
    raise InvalidInputError(cause).with_problems(by_field)


_LIMITS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "pattern": "pattern",
    "min_length": "minLength",
    "max_length": "maxLength",
}
_IN_WORDS = {
    "minimum": "This must be {} or more.",
    "exclusiveMinimum": "This must be more than {}.",
    "maximum": "This must be {} or less.",
    "exclusiveMaximum": "This must be less than {}.",
    "minLength": "This is too short: the least is {}.",
    "minItems": "There must be at least {}.",
    "maxLength": "This is too long: the most is {}.",
    "maxItems": "There may be at most {}.",
    "enum": "This is not one of the choices.",
    "required": "This is required.",
}


def in_words(keyword: str, limit: object = None) -> str:
    """Word a violated JSON Schema keyword for someone who has filled in a form."""
    return _IN_WORDS.get(keyword, "This is not in the form that is needed.").format(limit)


def _by_field(error: ValidationError) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in error.errors(include_url=False, include_input=False)[:200]:
        limits = [(_LIMITS[name], limit) for name, limit in each.get("ctx", {}).items() if name in _LIMITS]
        said = re.sub("^(Value error, |Assertion failed, )", "", each["msg"])
        said = re.sub("^(Decimal input|Input|String) should", "This must", said).rstrip(".")
        text = in_words("required") if each["type"] == "missing" else f"{said[:1].upper()}{said[1:]}."
        found.setdefault(".".join(map(str, each["loc"])), in_words(*limits[0]) if limits else redact(text))
    return found


def stored_form(load: Callable[[Any], Any], loaded: Any, given: Any) -> Any:
    """`loaded` as JSON. Where a serializer, an alias or a validator would change it on the way back, `given`."""
    dumped: Any = None
    with suppress(InvalidInputError):
        dumped = round_trip(loaded)
        if load(round_trip(dumped)) == loaded:
            return dumped
    given = round_trip(given)
    with_defaults = [{**dumped, **given}] if isinstance(dumped, dict) and isinstance(given, dict) else []
    for candidate in (*with_defaults, given):
        with suppress(InvalidInputError):
            if load(round_trip(candidate)) == loaded:
                return candidate
    raise InvalidInputError("its type does not read back what it writes")


class Shape:
    """The optional type of an agent's input or output."""

    def __init__(self, type_: Any, name: str) -> None:
        self._name = name
        try:
            self._adapter: TypeAdapter[Any] | None = None if type_ is None else TypeAdapter(type_)
            self.schema = self._adapter.json_schema() if self._adapter else None
        except PydanticUserError:
            raise ConfigurationError(f"{name} is {type_!r}, which has no JSON form. Use a pydantic type.") from None

    def load(self, value: Any) -> Any:
        """`value` as the type. JSON text stands for the value it spells where the type wants something else."""
        if self._adapter is None:
            return value
        try:
            return validate(self._adapter, value)
        except InvalidInputError as error:
            cause = str(error)
        if isinstance(value, str):
            try:
                spelled = parse(value)
            except InvalidInputError as error:
                raise InvalidInputError(f"{self._name} is not valid: {cause}; nor is it JSON ({error}).") from None
            try:
                return validate(self._adapter, spelled)
            except InvalidInputError as error:
                cause = str(error)
        raise InvalidInputError(f"{self._name} is not valid: {cause}.")

    def load_or_keep(self, value: Any) -> Any:
        """Load a recorded result, or keep it as JSON if the type has changed or a person supplied another shape."""
        try:
            return self.load(value)
        except InvalidInputError:
            return value

    def store(self, value: Any) -> Any:
        """`value` checked against the type, as JSON."""
        return self._store(value, result=False)

    def store_result(self, value: Any) -> Any:
        """Like `store`, for an output: with its computed fields, and masked where its type masks."""
        return self._store(value, result=True)

    def _store(self, value: Any, *, result: bool) -> Any:
        loaded = self.load(value)
        try:
            if self._adapter is None or self.schema == {}:
                return plain(value) if result else round_trip(value)
            return self._result_form(self._adapter, loaded, value) if result else stored_form(self.load, loaded, value)
        except InvalidInputError as error:
            raise InvalidInputError(f"{self._name} is not JSON: {error}. Use text, numbers, lists and dicts.") from None

    def _result_form(self, adapter: TypeAdapter[Any], loaded: Any, given: Any) -> Any:
        """Serialize by the type, unless an alias or a validator would then make `run.output` read another value."""
        whole, bare = plain_as(adapter, loaded), plain_as(adapter, loaded, computed=False)
        for candidate in (whole, bare):  # A type that forbids extra fields refuses its own computed ones.
            with suppress(InvalidInputError):
                again = self.load(candidate)
                if plain_as(adapter, again) == whole or plain_as(adapter, again, computed=False) == bare:
                    return candidate
        try:
            masks = round_trip(loaded) != bare
        except InvalidInputError:
            masks = True
        return whole if masks else stored_form(self.load, loaded, given)
