"""A tool: a function with its schema, effect and policies."""

import copy
import functools
import inspect
import re
import typing
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from types import MethodType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Concatenate, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload
from weakref import WeakValueDictionary

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo

from onceward.base.errors import ConfigurationError, InvalidInputError, NotAllowedError, choices
from onceward.base.names import check_aliases, check_count, check_name, check_scopes
from onceward.base.schemas import Shape, stored_form, validate
from onceward.base.serialization import fingerprint, round_trip
from onceward.base.units import Duration, positive_seconds
from onceward.definitions.approval import Approval
from onceward.definitions.arguments import Place, arguments_read, differences, raw, without
from onceward.definitions.context import TRANSACT, CallHook, Context
from onceward.definitions.effects import Effect, Read, Reconciled, ToolError, Transactional
from onceward.definitions.titles import Title, check_title, make_title

ValuePath = tuple[str | int, ...]

RESULT = "result"
"""The parameter through which an undo is given its write's result."""

_ABSENT = object()

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)


@dataclass(frozen=True)
class Signature:
    description: str
    model: type[BaseModel]
    schema: dict[str, Any]
    context_parameter: str | None
    parameters: dict[str, str]
    """Parameter names to the model's field names. They differ only where pydantic reserves the name."""
    needs_deps: bool


def layers(function: Any) -> list[Any]:
    """`function`, and what it calls in turn through partials, bound methods, decorators and `__call__`."""
    if isinstance(function, functools.partial):
        inner = function.func
    elif inspect.ismethod(function):
        inner = function.__func__
    elif getattr(function, "__signature__", None) is not None or inspect.isclass(function):
        return [function]
    elif hasattr(function, "__wrapped__"):
        inner = function.__wrapped__
    elif callable(function) and inspect.isfunction(type(function).__call__):
        inner = function.__call__
    else:
        return [function]
    return [function, *layers(inner)]


def name_of(function: Callable[..., Any]) -> str | None:
    name = next((each.__name__ for each in layers(function) if hasattr(each, "__name__")), None)
    return None if name == "__call__" else name


def doc_of(function: Callable[..., Any]) -> str | None:
    # A partial inherits the docstring of `partial` itself, which says nothing of the tool.
    own = (each for each in layers(function) if not isinstance(each, functools.partial) or "__doc__" in vars(each))
    return next(filter(None, map(inspect.getdoc, own)), None)


def read_signature(name: str, function: Callable[..., Any]) -> Signature:
    doc = docstring_parser.parse(doc_of(function) or "")
    described = {each.arg_name: each.description for each in doc.params}
    free = _free_parameters(name, function)
    hints = _hints(name, layers(function)[-1], free)
    fields: dict[str, Any] = {}
    parameters: dict[str, str] = {}
    context_parameter, needs_deps = None, False
    for parameter in free:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigurationError(
                f"Tool {name!r} has the parameter '{parameter}'. A model can give only named ones."
            )
        hint = hints.get(parameter.name, Any)
        if Context in (hint, typing.get_origin(hint)) or (parameter.name == "ctx" and hint is Any):
            context_parameter = parameter.name
            needs_deps = any(
                x not in (Any, NoneType) and NoneType not in typing.get_args(x) for x in typing.get_args(hint)
            )
            continue
        if parameter.default is None and hint is not Any:
            hint = hint | None
        if text := described.get(parameter.name):
            hint = Annotated[hint, Field(description=text)]
        field_name = parameter.name
        if field_name.startswith("_") or (field_name.startswith("model_") and hasattr(BaseModel, field_name)):
            field_name, hint = f"arg_{field_name}", Annotated[hint, Field(alias=parameter.name)]
        default = parameter.default
        if isinstance(default, FieldInfo):
            hint, default = Annotated[hint, default], parameter.empty
        fields[field_name] = hint if default is parameter.empty else (hint, default)
        parameters[parameter.name] = field_name
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(shadows an attribute|protected namespace).*")
            model = create_model(name, __config__=ConfigDict(extra="forbid", validate_default=True), **fields)
        schema = schema_of(model)
    except PydanticUserError as error:
        raise ConfigurationError(
            f"Tool {name!r} has a parameter whose type has no JSON form. Use types that pydantic can validate. "
            f"({error.message.splitlines()[0]})"
        ) from None
    return Signature((doc.description or "").strip(), model, schema, context_parameter, parameters, needs_deps)


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """The JSON Schema without generated titles, which cost tokens and say nothing."""
    schema = model.model_json_schema()
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
        for field in part.get("properties", {}).values():
            field.pop("title", None)
    return schema


def _free_parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    """List the unbound parameters. `inspect` would keep a partial's keywords, with their values as defaults."""
    *outer, innermost = layers(function)
    partials = [each for each in outer if isinstance(each, functools.partial)]
    positional = sum(map(inspect.ismethod, outer)) + sum(len(each.args) for each in partials)
    keywords = {keyword: None for each in partials for keyword in each.keywords}
    signature = inspect.signature(innermost, follow_wrapped=False)
    try:
        bound = signature.bind_partial(*[None] * positional, **keywords).arguments
    except TypeError as error:
        raise ConfigurationError(f"Tool {name!r} binds what its function does not take: {error}.") from None
    return [each for each in signature.parameters.values() if each.name not in bound]


def _hints(name: str, function: Callable[..., Any], free: list[inspect.Parameter]) -> dict[str, Any]:
    """Resolve only the free parameters' types: a bound client's is often imported just for the type checker."""
    annotations = {each.name: each.annotation for each in free if each.annotation is not each.empty}
    function = inspect.unwrap(function)
    names = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    generics = {each.__name__: each for each in getattr(function, "__type_params__", ())}
    try:
        return typing.get_type_hints(SimpleNamespace(__annotations__=annotations), names, generics, include_extras=True)
    except NameError as error:
        raise ConfigurationError(
            f"Tool {name!r} has an annotation that cannot be resolved: {error}. Define the type at module level."
        ) from None


def changed_read_only(schema: dict[str, Any], old: Any, new: Any) -> ValuePath | None:
    """Find the first `readOnly` field that differs between `old` and `new`. A mark in any branch of a union counts."""
    return _Comparison(schema).of([schema], old, new, ())


class _Comparison:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root

    def of(self, schemas: list[Any], old: Any, new: Any, place: ValuePath) -> ValuePath | None:
        applying = self._applying(schemas)
        if not applying or _fingerprint(old) == _fingerprint(new):
            return None
        if any(each.get("readOnly") is True for each in applying):
            return place
        before, after = (each if isinstance(each, dict) else {} for each in (old, new))
        for key in before | after:
            inner = [schema for each in applying for schema in _of_property(each, key)]
            if found := self.of(inner, before.get(key, _ABSENT), after.get(key, _ABSENT), (*place, key)):
                return found
        was, now = (each if isinstance(each, list) else [] for each in (old, new))
        for positions in (each.get("prefixItems", ()) for each in applying):
            for index, (schema, *pair) in enumerate(zip_longest(positions, was, now, fillvalue=_ABSENT)):
                if found := self.of([schema], pair[0], pair[1], (*place, index)):
                    return found
        return self._of_items([each.get("items") for each in applying], was, now, place)

    def _of_items(self, schemas: list[Any], old: list[Any], new: list[Any], place: ValuePath) -> ValuePath | None:
        """Items may be removed or reordered, so each needs an old one of its own with the same read-only parts."""
        unused = list(old)
        for index, item in enumerate(new):
            if (found := self.of(schemas, _ABSENT, item, (*place, index))) is None:
                continue
            match = next((n for n, each in enumerate(unused) if not self.of(schemas, each, item, found)), None)
            if match is None:
                return self.of(schemas, old[index] if index < len(old) else _ABSENT, item, (*place, index)) or found
            del unused[match]
        return None

    def _applying(self, schemas: list[Any]) -> list[dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        pending = list(schemas)
        while pending:
            if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
                found[id(schema)] = schema
                pending += [each for word in ("allOf", "anyOf", "oneOf") for each in schema.get(word, ())]
                pending += [schema.get("then"), schema.get("else"), self._referred(schema.get("$ref"))]
        return list(found.values())

    def _referred(self, reference: Any) -> Any:
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            return None
        target: Any = self._root
        for step in reference.split("/")[1:]:
            parts = {str(n): each for n, each in enumerate(target)} if isinstance(target, list) else target
            target = parts.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(parts, dict) else None
        return target


def _of_property(schema: dict[str, Any], key: str) -> Iterator[Any]:
    yield schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    for pattern, inner in schema.get("patternProperties", {}).items():
        try:
            matches = re.search(pattern, key) is not None
        except re.error:  # Another regex dialect. Assuming a match can only refuse more.
            matches = True
        if matches:
            yield inner


def _fingerprint(value: Any) -> str | None:
    return None if value is _ABSENT else fingerprint(value)


class Tool(Generic[P, R]):
    """What `@tool` makes. Calling it calls the plain function, with no ledger; one that needs approval raises."""

    ordered = False
    """Set by a read that works on the workspace: such calls run one at a time, in the order asked."""
    revision = ""
    """Set by a tool whose schema can change without a deploy. An approval holds for one revision."""
    undo: "AnyTool | str | None" = None
    """Only a catalog's rule gives a name."""
    title: Title | None = None
    _awaits: Literal["instance", "class"] | None = None
    """What a tool that is declared on a method has yet to be bound to."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        aliases: Sequence[str] = (),
        description: str | None = None,
        title: Title | None = None,
        effect: Effect | None = None,
        approval: Approval | Sequence[Approval] | None = None,
        identity: CallHook | None = None,
        repeatable: bool = False,
        undo: "AnyTool | None" = None,
        connectors: Sequence[str] = (),
        scopes: Sequence[str] = (),
        timeout: Duration = "5m",
        retries: int = 3,
    ) -> None:
        self._awaits = _receiver(function)
        self._bound: WeakValueDictionary[int, AnyTool] = WeakValueDictionary()
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        self.name = check_name("a tool", name or name_of(function))
        self.function = function
        self.title = title
        self.effect = effect
        self.approvals = tuple(approval) if isinstance(approval, list | tuple) else (approval,) if approval else ()
        self.identity = identity
        self.repeatable = repeatable
        self.undo = undo
        self.timeout = positive_seconds(timeout, f"The timeout of tool {self.name!r}")
        self.retries = retries
        self.connectors = check_aliases("a connector", connectors)
        self.scopes = check_scopes(scopes)
        self.names = (self.name, *check_aliases("a tool", aliases))
        self._signature = read_signature(self.name, MethodType(function, self) if self._awaits else function)
        self._adapter = TypeAdapter(self._signature.model)
        self.description = self._signature.description if description is None else description
        self.schema = self._signature.schema
        self.__doc__ = doc_of(function)
        self._check()

    @property
    def writes(self) -> bool:
        return not isinstance(self.effect, Read)

    @property
    def needs_deps(self) -> bool:
        return self._signature.needs_deps or (isinstance(self.effect, Transactional) and self.effect.needs_deps)

    @property
    def kind(self) -> Literal["read", "ordered", "write"]:
        return "write" if self.writes else "ordered" if self.ordered else "read"

    def validate(self, arguments: Any) -> Any:
        """The arguments as attributes, with defaults filled in."""
        try:
            return validate(self._adapter, arguments)
        except InvalidInputError as error:
            refusal = InvalidInputError(f"The arguments for {self.name!r} are not valid: {error}.")
            raise refusal.with_problems(error.problems) from None

    def store(self, arguments: Any) -> dict[str, Any]:
        """The arguments, validated and fully defaulted, as JSON."""
        loaded = self.validate(arguments)
        try:
            stored: dict[str, Any] = stored_form(self.validate, loaded, arguments)
        except InvalidInputError as error:
            raise InvalidInputError(f"The arguments for {self.name!r} cannot be recorded: {error}.") from None
        return stored

    def title_of(self, arguments: Any) -> str | None:
        return make_title(self.name, self.title, lambda given: self.validate(round_trip(given)), arguments)

    def significant(self, args: Any) -> dict[str, Any]:
        """Return the arguments that differ from their defaults, so that a new parameter does not change a call."""
        fields, given = self._signature.model.model_fields, self._signature.parameters.items()
        return {
            name: raw(getattr(args, field)) for name, field in given if getattr(args, field) != fields[field].default
        }

    def generated(self, arguments: Any) -> set[Place]:
        """Find where `significant` holds a generated value rather than a given one, such as a fresh id."""
        try:
            once, twice = (self.validate(round_trip(arguments)) for _ in range(2))
        except InvalidInputError:
            return set()
        names = {field: name for name, field in self._signature.parameters.items()}
        return {(names[field], *rest) for field, *rest in differences(once, twice)}

    def is_same_call(self, one: Any, other: Any) -> bool:
        """Whether two sets of arguments mean the same, though one spells out a default or was stored long ago."""
        try:
            both = [self.significant(self.validate(round_trip(each))) for each in (one, other)]
        except InvalidInputError:
            return False
        places = self.generated(one) & self.generated(other)
        return bool(without(both[0], places) == without(both[1], places))

    def named(self, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a Python call, all by name."""
        given = dict(zip(self._signature.parameters, positional, strict=False))
        if len(given) < len(positional) or given.keys() & named.keys():
            raise TypeError(f"Tool {self.name!r} takes ({', '.join(self._signature.parameters)}), once each.")
        return given | named

    def load_result(self, value: Any) -> Any:
        """A recorded result, as the type that the function returns."""
        return self._returns.load_or_keep(value)

    @functools.cached_property
    def _returns(self) -> Shape:
        try:
            hint = typing.get_type_hints(inspect.unwrap(layers(self.function)[-1]), include_extras=True).get("return")
            if typing.get_origin(hint) in (typing.Union, UnionType):  # `Pending` is never the result.
                hint = typing.Union[tuple(x for x in typing.get_args(hint) if not hasattr(x, "hold"))]  # noqa: UP007
            return Shape(None if hasattr(hint, "hold") else hint, "The result")
        except (NameError, TypeError, ConfigurationError):
            return Shape(None, "The result")

    def has_code_of(self, other: "AnyTool") -> bool:
        """Whether both run the same function. Claims go by name, and two agents may bind `pay` to different banks."""
        return _parts(getattr(self, "function", None)) == _parts(getattr(other, "function", None))

    def check_undo(self, undo: object) -> None:
        """Raises ConfigurationError unless it is a write that this one's arguments and result are enough for."""
        who = f"The undo of {self.name!r}"
        if not isinstance(undo, Tool):
            raise ConfigurationError(f"{who} is {undo!r:.80}, which is no tool. Decorate it with @tool.")
        if not self.writes:
            raise ConfigurationError(
                f"Tool {self.name!r} is a read, so there is nothing to undo. Remove one of the two."
            )
        if not undo.writes:
            raise ConfigurationError(
                f"{who}, {undo.name!r}, is declared a read. An undo is a write: change its effect."
            )
        if undo._awaits and not self._awaits:
            raise ConfigurationError(f"{who}, {undo.name!r}, is a method. Give that of an instance, not of the class.")
        given = self.schema.get("properties", {})
        if RESULT in given and RESULT in undo.schema.get("properties", {}):
            raise ConfigurationError(
                f"{who} takes {RESULT!r}, which could mean that argument or the result. Rename it."
            )
        if lacking := [name for name in undo.schema.get("required", ()) if name not in (*given, RESULT)]:
            raise ConfigurationError(
                f"{who}, {undo.name!r}, needs {', '.join(map(repr, lacking))}. "
                f"It can be given only {', '.join(map(repr, (*given, RESULT)))}. Rename or default the rest."
            )

    def confirm(self, ctx: Context) -> None:
        """Called after an approval. Raises ToolError(retry=True) if `revision` is no longer today's."""

    def invoke(self, ctx: Context, args: Any) -> Any:
        if self._awaits:
            raise ToolError(f"Tool {self.name!r} is a method. Give the agent that of an instance, not of the class.")
        given = {parameter: getattr(args, field) for parameter, field in self._signature.parameters.items()}
        if self._signature.context_parameter:
            given[self._signature.context_parameter] = ctx
        function: Callable[..., Any] = self.function
        if isinstance(self.effect, Transactional):
            return ctx._scratch[TRANSACT](partial(function, **given))
        return function(**given)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.approvals:
            raise NotAllowedError(
                f"Tool {self.name!r} needs approval, which calling it as a function would skip. Give it to an agent; "
                f"to test the function alone, call its .function(...)."
            )
        return self.function(*args, **kwargs)

    @overload
    def __get__(self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type) -> "Tool[Q, R]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> "Tool[P, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "AnyTool":
        """A tool on a method is bound as the method would be. One receiver always gives the same tool."""
        if self._awaits == "class":
            instance = owner or type(instance)
        if self._awaits is None or instance is None:
            return self
        # By id, since a receiver need not be hashable. The bound tool keeps it alive, so the id is not used again.
        if (bound := self._bound.get(id(instance))) is None:
            bound = self._bound[id(instance)] = self._bound_to(instance)
        return bound

    def _bound_to(self, receiver: object) -> "AnyTool":
        owner = receiver if isinstance(receiver, type) else type(receiver)
        members = [member for each in owner.__mro__ for member in vars(each).values()]

        def bind(hook: Any) -> Any:
            """A hook that is named in the body of the class is a method of it too."""
            is_method = any(hook is member for member in members) and _receiver(hook)
            return hook.__get__(receiver if isinstance(receiver, owner) else None, owner) if is_method else hook

        bound = copy.copy(self)
        bound._awaits, bound.function = None, MethodType(self.function, receiver)
        bound.identity = bind(self.identity)
        if isinstance(self.undo, Tool):
            undo: Any = self.undo
            bound.undo = undo.__get__(receiver if isinstance(receiver, owner) else None, owner)
        bound.approvals = tuple(replace(x, when=bind(x.when), preview=bind(x.preview)) for x in self.approvals)
        if isinstance(self.effect, Reconciled):
            bound.effect = replace(self.effect, fn=bind(self.effect.fn))
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _check(self) -> None:
        who = f"Tool {self.name!r}"
        check_count(f"The retries of tool {self.name!r}", self.retries, least=0)
        runs = next((each for each in layers(self.function) if inspect.isfunction(each)), None)
        if inspect.isgeneratorfunction(runs) or inspect.isasyncgenfunction(runs):
            raise ConfigurationError(f"{who} is a generator, whose body would never run. Return a list instead.")
        if not isinstance(self.effect, Effect | None):
            raise ConfigurationError(
                f"{who} has the effect {self.effect!r}. Use Read(), Keyed(), Reconciled(fn) or Transactional(engine)."
            )
        if isinstance(self.effect, Transactional) and inspect.iscoroutinefunction(runs):
            raise ConfigurationError(f"{who} is Transactional, and ctx.transaction blocks. Use `def`, not `async def`.")
        if isinstance(self.effect, Transactional) and not self._signature.context_parameter:
            raise ConfigurationError(f"{who} is Transactional, so it must take `ctx` and write on ctx.transaction.")
        if not all(isinstance(rule, Approval) for rule in self.approvals):
            raise ConfigurationError(f"{who} needs approval=Approval('role'), or a list of them.")
        if self.identity is not None and not callable(self.identity):
            raise ConfigurationError(f"{who} needs identity= to be a function of (ctx, args).")
        check_title(who, self.title, "args")
        if self.undo is not None:
            self.check_undo(self.undo)
        look_up = self.effect.fn if isinstance(self.effect, Reconciled) else None
        hooks = [("identity", self.identity), ("look-up", look_up)]
        hooks += [(name, getattr(rule, name)) for rule in self.approvals for name in ("when", "preview")]
        fields = self._signature.model.model_fields
        for what, hook in hooks:
            for name in (x for x in arguments_read(hook) if x not in fields and not hasattr(self._signature.model, x)):
                raise ConfigurationError(
                    f"The {what} of tool {self.name!r} reads args.{name}, which the tool lacks. {choices(name, fields)}"
                )
        if self.identity and (self.repeatable or not self.writes):
            raise ConfigurationError(
                f"{who} has an identity, which says that its write happens once, but is also repeatable or a read. "
                "Remove one of the two."
            )


def _parts(function: object) -> object:
    return (function.func, function.args, function.keywords) if isinstance(function, partial) else function


def _receiver(function: Any) -> Literal["instance", "class"] | None:
    """What the first parameter stands for, if this is a method as it is written in the body of its class."""
    if isinstance(function, classmethod):
        return "class"
    if isinstance(function, staticmethod) or any(isinstance(x, MethodType | partial) for x in layers(function)):
        return None
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith("<locals>"):
        return None
    first = next(iter(inspect.signature(function).parameters), None)
    return "class" if first == "cls" else "instance" if first == "self" else None


AnyTool = Tool[..., Any]


class _Options(TypedDict, total=False):
    name: str
    aliases: Sequence[str]
    description: str
    title: Title | None
    effect: Effect | None
    approval: Approval | Sequence[Approval] | None
    identity: CallHook | None
    repeatable: bool
    undo: AnyTool | None
    connectors: Sequence[str]
    scopes: Sequence[str]
    timeout: Duration
    retries: int


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a function a tool. Its signature is the schema and its docstring the description.

    Args:
        title: `fn(args)` gives the line by which people know a call, such as "Refund 40.00 EUR to Mira".
        effect: `Read()`, `Keyed()`, `Reconciled(fn)` or `Transactional(engine)`. With none, a person settles an
            unknown outcome.
        approval: A rule, or several; every rule whose `when` holds must be met.
        identity: `fn(ctx, args)` naming the thing written, so that it is written once in the whole tenant.
        aliases: Former names, so that writes made under them are still not repeated.
        repeatable: Allow the same write twice in one run.
        undo: The tool that reverses it. It is given those of the arguments that it names, and `result`.
        connectors: Those it uses, so that they are refreshed before its intent is recorded.
        scopes: An agent may call it only if it has all of them.
        timeout: How long one attempt may take (default 5 minutes).
        retries: How often a transient failure is tried again (default 3).
    """
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function) and not isinstance(function, classmethod):
        raise ConfigurationError(f"@tool takes its options by name, as in @tool(effect=Read()), not {function!r}.")
    function, inherited = _without_tool(function)
    if "name" in options:  # Two tools made from one must not share its former names.
        inherited.pop("aliases", None)
    return Tool(function, **(inherited | options))


def _without_tool(function: Any) -> tuple[Callable[..., Any], _Options]:
    """Unwrap a tool that is being renamed or bound, with its options, so that it keeps its approvals."""
    if isinstance(function, partial):
        inner, options = _without_tool(function.func)
        return (partial(inner, *function.args, **function.keywords) if options else function), options
    if type(function) is not Tool:
        return function, {}
    return function.function, {
        "name": function.name,
        "aliases": function.names[1:],
        "description": function.description,
        "title": function.title,
        "effect": function.effect,
        "approval": function.approvals,
        "identity": function.identity,
        "repeatable": function.repeatable,
        "undo": function.undo if isinstance(function.undo, Tool) else None,
        "connectors": function.connectors,
        "scopes": tuple(function.scopes),
        "timeout": function.timeout,
        "retries": function.retries,
    }
