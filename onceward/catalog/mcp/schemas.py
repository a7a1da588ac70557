"""Arguments that are held to a JSON Schema which someone else wrote."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft4Validator, Draft202012Validator, FormatChecker, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from onceward.base.errors import InvalidInputError
from onceward.base.redaction import explain
from onceward.base.schemas import in_words
from onceward.base.serialization import as_json, clip, encode, plain, round_trip

_PROBLEMS_SHOWN = 10
_VERDICTS_KEPT = 2000
_PASSES_KEPT = 256
_OLD_BOUND = re.compile(r'"exclusiveM(?:in|ax)imum":(?:true|false)')


class Arguments:
    """`args.name`, or `args["odd-name"]`. An optional argument that was left out is None.

    It has no methods, so that an argument may be called `items` or `keys`. `dict(args)` gives them all.
    """

    def __init__(self, values: dict[str, Any], declared: frozenset[str]) -> None:
        self.__values = values
        self.__declared = declared

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_Arguments__") or (name not in self.__values and name not in self.__declared):
            raise AttributeError(f"The tool has no argument {name!r}.")
        return self.__values.get(name)

    def __getitem__(self, name: str) -> Any:
        return self.__values.get(name) if name in self.__declared else self.__values[name]

    def __contains__(self, name: str) -> bool:
        return name in self.__values

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.__values.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arguments) and self.__values == other.__values

    def __repr__(self) -> str:
        return f"Arguments({self.__values!r})"


def fault_in(schema: dict[str, Any]) -> str | None:
    return _fault_in(as_json(schema))


@lru_cache(_VERDICTS_KEPT)  # Every listing repeats the schemas of the last, and one is made before each approved call.
def _fault_in(text: str) -> str | None:
    schema = json.loads(text)
    try:
        _validator_of(schema).check_schema(schema, format_checker=None)
    except Exception as error:
        why = f"{error.message} at {error.json_path}" if isinstance(error, SchemaError) else explain(error)
        return f"its schema is broken ({clip(why, 300)})"
    return None


def _validator_of(schema: dict[str, Any]) -> Any:
    # Generators that aim at OpenAPI 3.0 write bounds in the oldest way, and name no dialect.
    old = _OLD_BOUND.search(as_json(schema))
    return _lenient(validator_for(schema, default=Draft4Validator if old else Draft202012Validator))


@cache
def _lenient(kind: Any) -> Any:
    """Extend a validator to leave to the server any pattern that Python cannot read, since they are JavaScript's."""

    def pattern(*arguments: Any) -> Iterator[Any]:
        with suppress(re.error):
            yield from kind.VALIDATORS["pattern"](*arguments)

    return extend(kind, {"pattern": pattern})  # type: ignore[no-untyped-call]


class Schema:
    """Validates arguments against a schema that has passed `fault_in`."""

    def __init__(self, schema: dict[str, Any]) -> None:
        kind = _validator_of(schema)
        # An empty registry, because the default one fetches a remote $ref.
        self._validator = kind(schema, registry=Registry(), format_checker=FormatChecker(["date"]))
        properties = schema.get("properties", {})
        self._declared = frozenset(properties)
        self._passed: deque[bytes] = deque(maxlen=_PASSES_KEPT)
        self.defaults: dict[str, Any] = {}
        for name, each in properties.items():
            # Generators often give a text parameter the default null, which the server would refuse if it were sent.
            with suppress(Exception):
                if self._validator.evolve(schema=each).is_valid(each["default"]):
                    self.defaults[name] = each["default"]

    def load(self, arguments: Any) -> Arguments:
        if not isinstance(arguments, dict):
            raise InvalidInputError("they must be a JSON object")
        given = round_trip(arguments)
        filled = given | {name: plain(value) for name, value in self.defaults.items() if name not in given}
        # One call's arguments are loaded at each of its steps, and the check is slow.
        if (digest := hashlib.sha256(encode(filled)).digest()) in self._passed:
            return Arguments(filled, self._declared)
        if not self._problems(filled):
            self._passed.append(digest)
            return Arguments(filled, self._declared)
        if problems := self._problems(given):
            raise InvalidInputError("; ".join(problems)).with_problems(self._by_field(given))
        return Arguments(given, self._declared)  # A default clashes with what was given, as under oneOf.

    def _by_field(self, values: dict[str, Any]) -> dict[str, str]:
        found: dict[str, str] = {}
        with suppress(Exception):  # `_problems` reports a schema that cannot be applied.
            for error in islice(self._validator.iter_errors(values), 200):
                cause = best_match([error])
                lacking = cause.validator == "required" and set(cause.validator_value) - set(cause.instance)
                for field in [[*cause.absolute_path, name] for name in lacking or ()] or [cause.absolute_path]:
                    found.setdefault(".".join(map(str, field)), in_words(cause.validator, cause.validator_value))
        return found

    def _problems(self, values: dict[str, Any]) -> list[str]:
        try:
            errors = list(islice(self._validator.iter_errors(values), _PROBLEMS_SHOWN))
        except Unresolvable as error:
            return [f"the tool's schema refers to {as_json(clip(error.ref, 200))}, which is not part of it"]
        except Exception as error:
            return [f"the tool's schema cannot be applied ({clip(explain(error), 200)})"]
        return [": ".join(filter(None, [".".join(map(str, x.absolute_path)), clip(x.message, 300)])) for x in errors]
