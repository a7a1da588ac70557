"""A call's arguments as the fields of a form, and what a person typed there as arguments again."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from onceward.base.errors import InvalidInputError
from onceward.base.readings import date_in_words, dates_meant, numbers_meant
from onceward.base.schemas import in_words
from onceward.base.serialization import as_json, as_text, fingerprint, parse
from onceward.base.units import label, visible
from onceward.definitions.preview import REQUIRED

Kind = Literal["object", "array", "text", "paragraph", "lines", "whole", "number", "decimal", "date", "choice", "json"]
Path = tuple[str | int, ...]

PREFIX = "arg-"
MOST_ROWS = 300

_DEEPEST = 5
_MOST_KEYS = 100
_ABSENT: Any = object()


class AmbiguousError(InvalidInputError):
    """What was typed has several readings: each one's canonical text, with that text in words."""

    def __init__(self, typed: str, readings: dict[str, str]) -> None:
        super().__init__(f"Which do you mean by {typed}?" if len(readings) > 1 else f"Is this what {typed} means?")
        self.readings = readings

    @property
    def as_advice(self) -> str:
        """The question with what to type instead, for a front that cannot offer a choice."""
        return f"{self} Write {' or '.join(words.partition(', ')[0] for words in self.readings.values())}."


@dataclass
class FormField:
    name: str
    """Stands for its place and its kind, so that a form drawn before a deploy is not misread after it."""
    path: Path
    kind: Kind
    value: Any
    hint: str = ""
    nullable: bool = False
    required: bool = False
    fixed: bool = False
    absent: bool = False
    """The arguments lack it: it is optional, or of a row that is being added."""
    can_add: bool = False
    choices: list[Any] = field(default_factory=list)
    parts: dict[str | int, "FormField"] = field(default_factory=dict)
    error: str = ""
    readings: dict[str, str] = field(default_factory=dict)
    """To choose from, if what was typed is ambiguous."""

    @property
    def label(self) -> str:
        last = self.path[-1] if self.path else ""
        return f"Row {last + 1}" if isinstance(last, int) else label(last)

    @property
    def full_label(self) -> str:
        """The label, with the number of the field's row if it is in one."""
        rows = [step + 1 for step in self.path[:-1] if isinstance(step, int)]
        return f"{self.label} in row {rows[-1]}" if rows else self.label

    @property
    def shown(self) -> str:
        if self.kind == "choice":
            return str([as_json(each) for each in self.choices].index(as_json(self.value)))
        if self.value is None:
            return ""
        if self.kind == "json":
            spelled = json.dumps(self.value, indent=2, ensure_ascii=False)
            return spelled if visible(spelled) == spelled else json.dumps(self.value, indent=2)
        return "\n".join(self.value) if self.kind == "lines" else as_text(self.value)

    @property
    def options(self) -> list[tuple[int, str]]:
        spoken = {"true": "Yes", "false": "No", "null": "Choose" if self.required else "None"}
        return [(index, spoken.get(as_json(each), label(as_text(each)))) for index, each in enumerate(self.choices)]

    def walk(self) -> Iterator["FormField"]:
        yield self
        for part in self.parts.values():
            yield from part.walk()

    def read(self, typed: str, units: Collection[str] = (), meant: str | None = None) -> Any:
        """Parse what was typed into a field with no parts. `meant` is the reading chosen for ambiguous input."""
        if not typed.strip() and (self.nullable or self.required or self.kind not in ("text", "paragraph", "lines")):
            if self.required or not self.nullable:
                raise InvalidInputError(REQUIRED)
            return None
        match self.kind:
            case "choice":
                if (chosen := {str(index): x for index, x in enumerate(self.choices)}.get(typed, _ABSENT)) is _ABSENT:
                    raise InvalidInputError("Choose one of those offered.")
                return chosen
            case "lines":
                return [line.strip() for line in typed.split("\n") if line.strip()]
            case "json":
                try:
                    return parse(typed)
                except InvalidInputError as error:
                    raise InvalidInputError(f"This is not JSON: {error}.") from None
            case "date":
                days = {each.isoformat(): date_in_words(each) for each in dates_meant(typed)}
                return _one_of(days, typed, meant, "This is not a date. Write it like 31 Mar 2026 or 2026-03-31.")
            case "whole" | "number" | "decimal":
                return self._number(typed, units, meant)
        return typed

    def _number(self, typed: str, units: Collection[str], meant: str | None) -> Any:
        found = numbers_meant(typed, units)
        readings = {each: _number_in_words(each) for each in found}
        if self.kind == "whole":
            readings = {each: text for each, text in readings.items() if Decimal(each) == int(Decimal(each))}
        if len(found) > len(readings) > 0 and meant not in readings:
            raise AmbiguousError(typed.strip(), readings)
        like = "a whole number. Write it like 1200" if self.kind == "whole" else "a number. Write it like 1200.50"
        written = _one_of(readings, typed, meant, f"This is not {like}.")
        if self.kind == "number" and Decimal(repr(float(written))) != Decimal(written):
            raise InvalidInputError(f"This has more digits than it can hold, and would become {float(written)!r}.")
        return int(Decimal(written)) if self.kind == "whole" else float(written) if self.kind == "number" else written


def _one_of(readings: dict[str, str], typed: str, meant: str | None, refusal: str) -> str:
    if not readings:
        raise InvalidInputError(refusal)
    if len(readings) > 1 and meant not in readings:
        raise AmbiguousError(typed.strip(), readings)
    return meant if meant in readings else next(iter(readings))


def _number_in_words(number: str) -> str:
    """Describe one reading of a number. It has a fourth decimal, or none, so typing it back is not ambiguous."""
    if "." not in number:
        return f"{number}, in the thousands"
    return f"{number}0, about {round(Decimal(number))}" if "e" not in number.lower() else number


class EditForm:
    """A call's arguments as a form. `sent` is what a browser sent, by field name, with the row count of each list."""

    def __init__(
        self, args: dict[str, Any], schema: dict[str, Any], required: Collection[str], sent: Mapping[str, str]
    ) -> None:
        self._definitions = schema.get("$defs", {}) | schema.get("definitions", {})
        self._required, self._sent, self._added = required, sent, 0
        self.root = self._field((), args, schema, is_needed=True)
        self.fields = {".".join(map(str, each.path)): each for each in self.root.walk()}
        texts = (sent.get(each.name, each.shown).strip() for each in self.fields.values() if each.kind == "text")
        self.units = {each for each in texts if re.fullmatch("[A-Z]{3}", each)}
        """What may be a currency, and so may be typed beside an amount."""
        self._moved: dict[str, FormField] = {}

    @property
    def names(self) -> set[str]:
        return {each.name + ending for each in self.fields.values() for ending in ("", "-remove", "-rows", "-means")}

    @property
    def errors(self) -> list[FormField]:
        return [each for each in self.fields.values() if each.error]

    def read(self) -> dict[str, Any]:
        """Parse the form into all the arguments. A field that cannot be parsed keeps its value, and has an `error`."""
        if {name for name in self._sent if name.startswith(PREFIX)} - self.names:
            raise InvalidInputError("The form has changed since it was opened. Check the fields, and send it again.")
        edited: dict[str, Any] = self._read(self.root, ())
        if _drops_a_key(self.root.value, edited):
            raise InvalidInputError("An edit can change or add a key of an object, but not remove one.")
        return edited

    def place(self, problems: Mapping[str, str]) -> None:
        """Attach each problem to its field, or else to the nearest parent. A field's own error is not replaced."""
        places = self._moved or self.fields
        for name, text in problems.items():
            while name and (name not in places or places[name].fixed):
                name = name.rpartition(".")[0]
            found = places[name]
            if text == in_words("pattern") and found.kind == "text" and found.value:
                text += f" Write it like {found.shown}."
            found.error = "\n".join(filter(None, [found.error, text])) if found.parts else found.error or text

    def _read(self, part: FormField, path: Path) -> Any:
        """Parse one field. `path` is its place in the edited arguments, where earlier rows may have been removed."""
        self._moved[".".join(map(str, path))] = part
        if part.fixed or (part.value is None and not part.required and not self._is_touched(part)):
            return part.value
        if part.kind == "object":
            kept = {key: x for key, x in part.parts.items() if not x.absent or x.required or self._is_touched(x)}
            return {key: self._read(each, (*path, key)) for key, each in kept.items()}
        if part.kind == "array":
            rows = [each for each in part.parts.values() if f"{each.name}-remove" not in self._sent]
            rows = [each for each in rows if not each.absent or self._is_touched(each)]
            return [self._read(each, (*path, index)) for index, each in enumerate(rows)]
        value = part.value
        try:
            if self._is_touched(part):
                value = part.read(self.typed(part), self.units, self.meant(part))
            if part.required and value in (None, "", []):
                raise InvalidInputError(REQUIRED)
        except InvalidInputError as error:
            part.error, part.readings = str(error), getattr(error, "readings", {})
            return part.value
        return value

    def typed(self, part: FormField) -> str:
        return self._sent.get(part.name, part.shown).replace("\r\n", "\n")

    def meant(self, part: FormField) -> str | None:
        """The reading that was chosen. It is sent with the text that it was chosen for, and holds for no other."""
        reading, _, asked_about = self._sent.get(f"{part.name}-means", "").partition(" for ")
        return reading if reading and asked_about == self.typed(part) else None

    def _is_touched(self, part: FormField) -> bool:
        if part.kind in ("object", "array"):
            return any(map(self._is_touched, part.parts.values()))
        return self.typed(part) != part.shown

    def _field(self, path: Path, value: Any, schema: Any, *, is_needed: bool, is_blank: bool = False) -> FormField:
        """Build a field. `is_blank` is set inside an object with no value yet, to stop a recursive schema there."""
        schema = schema if isinstance(schema, dict) else {}
        absent, value = value is _ABSENT, schema.get("default") if value is _ABSENT else value
        options = list(_options(schema, self._definitions))
        types = {kind for each in options for kind in _types(each)}
        choices = _choices(options, value, may_be_empty=absent)
        kind = "choice" if choices else _kind(value, types - {"null"}, options, len(path))
        if kind == "object" and value is None and is_blank:
            kind = "json"
        may_be_blank = kind in ("text", "paragraph") and not any(x.get("minLength") or "pattern" in x for x in options)
        is_needed &= "null" not in types and kind not in ("array", "lines") and (absent or not may_be_blank)
        found = FormField(
            name=PREFIX + fingerprint(path, kind, choices)[:16],
            path=path,
            kind=kind,
            value=value,
            hint=str(schema.get("description", "")),
            nullable="null" in types,
            required=is_needed or ".".join(map(str, path)) in self._required,
            fixed=schema.get("readOnly") is True,
            absent=absent,
            choices=choices,
        )
        # With several candidates the schema says nothing sure of the parts, and their values decide.
        fitting = [each for each in options if kind in _types(each)]
        own = fitting[0] if len(fitting) == 1 else {}
        if kind == "object":
            known, given, needed = own.get("properties", {}), value or {}, own.get("required", ())
            for key in dict.fromkeys([*given, *list(known)[:_MOST_KEYS]]):
                inner, item = known.get(key, own.get("additionalProperties")), given.get(key, _ABSENT)
                found.parts[key] = self._field((*path, key), item, inner, is_needed=key in needed, is_blank=not value)
        elif kind == "array":
            self._add_rows(found, own)
        return found

    def _add_rows(self, found: FormField, schema: dict[str, Any]) -> None:
        rows, items = found.value or [], schema.get("items")
        most = min(MOST_ROWS, schema.get("maxItems", MOST_ROWS))
        asked = self._sent.get(f"{found.name}-rows", "")
        count = int(asked) if re.fullmatch("[0-9]{1,4}", asked) else len(rows)
        count += self._sent.get("add") == found.name
        can_add = isinstance(items, dict) and "prefixItems" not in schema
        if can_add:  # What is read-only cannot be typed, so a row that holds such a part cannot be made.
            inner = [x for each in _options(items, self._definitions) for x in each.get("properties", {}).values()]
            can_add = not any(isinstance(each, dict) and each.get("readOnly") for each in (items, *inner))
        added = max(min(count, most, len(rows) + MOST_ROWS - self._added) - len(rows), 0) if can_add else 0
        self._added += added
        for index, row in enumerate([*rows, *[_ABSENT] * added]):
            found.parts[index] = self._field((*found.path, index), row, items, is_needed=row is not _ABSENT)
        found.can_add = can_add and len(found.parts) < most


def differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any, Any]]:
    """Each place that an edit changed, with what it held before and after."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            is_all = not path and len(old | new) == 1 and isinstance(old.get(key), dict)
            yield from differences(old.get(key), new.get(key), path if is_all else (*path, label(key)))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, (before, after) in enumerate(zip(old, new, strict=True), 1):
            yield from differences(before, after, (*path, f"Row {number}"))
    elif isinstance(old, list) and isinstance(new, list) and 0 < len(old) < len(new) and isinstance(old[0], dict):
        yield from differences([*old, *[None] * (len(new) - len(old))], new, path)
    elif as_json(old) != as_json(new):
        yield " / ".join(path), old, new


def _drops_a_key(old: Any, new: Any) -> bool:
    """Whether the edit removes a key. Edits are merged, so that key would come back and be approved unseen."""
    if not (isinstance(old, dict) and isinstance(new, dict) and new):
        return False
    return any(key not in new or _drops_a_key(old[key], new[key]) for key in old)


def _options(schema: Any, definitions: dict[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    if not isinstance(schema, dict) or not schema or depth > _DEEPEST:
        return
    if "$ref" in schema:
        yield from _options(definitions.get(schema["$ref"].rpartition("/")[2]), definitions, depth + 1)
    elif branches := schema.get("anyOf") or schema.get("oneOf"):
        for branch in branches:
            yield from _options(branch, definitions, depth + 1)
    else:
        yield schema


def _types(schema: dict[str, Any]) -> list[str]:
    given = schema.get("type")
    return [given] if isinstance(given, str) else given if isinstance(given, list) else []


def _choices(options: list[dict[str, Any]], value: Any, *, may_be_empty: bool) -> list[Any]:
    """The values that an enum, constant or boolean schema allows, provided that `value` is among them."""
    found: list[Any] = []
    for each in options or ([{"type": "boolean"}] if value is not None else []):
        few: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
        listed = each.get("enum") or ([each["const"]] if "const" in each else few.get(str(each.get("type"))))
        if listed is None:
            return []
        found += listed
    if found and may_be_empty and value is None and None not in found:
        found.append(None)
    return found if as_json(value) in map(as_json, found) else []


def _kind(value: Any, types: set[str], options: list[dict[str, Any]], depth: int) -> Kind:
    has_fields = depth < _DEEPEST and any(each.get("properties") for each in options)
    items = [each["items"] for each in options if isinstance(each.get("items"), dict) and each["items"]]
    of_text = bool(items) and all(each.get("type") == "string" and "format" not in each for each in items)
    match value:
        case dict() if depth == 0 or ((value or has_fields) and depth < _DEEPEST and len(value) <= _MOST_KEYS):
            return "object"
        case None if types == {"object"} and has_fields:
            return "object"
        case list() if all(map(_is_line, value)) and (of_text or (value and not items)):
            return "lines"
        case list() if (value or items) and depth < _DEEPEST and len(value) <= MOST_ROWS:
            return "array"
        case None if types == {"array"} and items and depth < _DEEPEST:
            return "lines" if of_text else "array"
        case str() | int() | float() | None if types == {"number", "string"}:  # How pydantic describes a Decimal.
            return "decimal" if not isinstance(value, str) or _is_line(value) else "json"
        case str() | None if types == {"string"} and any(each.get("format") == "date" for each in options):
            return "date"
        case str() if visible(value) == value:
            return "paragraph" if "\n" in value or len(value) > 100 else "text"
        case int() | float() if not isinstance(value, bool):
            return "whole" if isinstance(value, int) and "number" not in types else "number"
        case None if len(types) == 1:
            kinds: dict[str, Kind] = {"string": "text", "integer": "whole", "number": "number"}
            return kinds.get(next(iter(types)), "json")
    return "json"


def _is_line(value: Any) -> bool:
    return isinstance(value, str) and value != "" and value == visible(value).strip() and "\n" not in value
