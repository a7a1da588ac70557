"""MCP servers, defined in code or loaded from a file."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from onceward.base.errors import ConfigurationError
from onceward.base.extras import require_extra
from onceward.base.names import check_name
from onceward.base.redaction import keep_configured, keep_out_of_logs, keep_secrets_in
from onceward.base.serialization import fingerprint

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie", "x-api-key")

_EXAMPLE = '{"mcpServers": {"files": {"command": "npx", "args": ["..."]}}}'
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_KINDS = ("stdio", "local", "http", "streamablehttp")

WHOLE_RESULT = "mcp-result.json"
"""In the workspace of an outside call: the result as the server gave it, images included."""

Trust = bool | Literal["reads"]


@dataclass(frozen=True, eq=False)
class MCPServer:
    """A source of tools, which are named `name.tool`. Give one of `command`, `url` and `server`.

    `${VAR}` and `${VAR:-default}` in any text are read from the environment when the server is reached.
    Given both, `server` stands in for a `url` such as "${ERP_URL:-}" that is empty when the app opens.
    """

    name: str
    server: Any = field(default=None, repr=False)
    """A server object of the `mcp` package, to run in this process; or a function that makes one when it is needed."""
    _: KW_ONLY
    command: str | Path | None = None
    args: Sequence[str | Path] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The child gets these, and of this process's variables only HOME, PATH and the like."""
    cwd: str | Path | None = None
    url: str | None = field(default=None, repr=False)
    """The URL of a streamable HTTP endpoint."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    trusted: Trust = False
    """Believe its read-only hints, and let its writes run without the default approval. "reads" does only the first."""
    connector: str | None = None
    """The connector that authorizes requests to `url`. A server that uses OAuth needs none."""
    include: Sequence[str] | None = None
    """If given, the catalog has only these of the server's tools."""
    exclude: Sequence[str] = ()
    secrets: Sequence[str] = ()
    """Names of variables, `env` entries or headers to mask, although their values do not look like keys."""
    public: Sequence[str] = ()
    """Names of variables, `env` entries or headers never to mask, although their values look like keys."""

    def __post_init__(self) -> None:
        who = f"The MCP server {check_name('an MCP server', self.name)!r}"
        if (self.server is not None and not self._may_be_unset()) + bool(self.command) + bool(self.url) != 1:
            raise ConfigurationError(f"{who} needs exactly one of a command, a url and a server object.")
        if self.server is not None and not hasattr(self.server, "run") and not callable(self.server):
            raise ConfigurationError(f"{who} was given no server object. Name what it is: command= or url=.")
        if not self.command and (self.args or self.env or self.cwd):
            raise ConfigurationError(f"{who} has args, env or cwd, which go only with a command.")
        if not self.url and (self.headers or self.connector):
            raise ConfigurationError(f"{who} has headers or a connector, which go only with a url.")
        if not isinstance(self.command, str | Path | None) or not isinstance(self.cwd, str | Path | None):
            raise ConfigurationError(f"{who} needs its command and cwd as text. The command's arguments go in args.")
        if self.url and not re.match(r"(?i)https?://[^/\s]|\$\{", str(self.url)):
            raise ConfigurationError(f"{who} needs a url that starts with http:// or https://.")
        if not isinstance(self.args, list | tuple) or not all(isinstance(each, str | Path) for each in self.args):
            raise ConfigurationError(f'{who} needs args as a list of text, such as ["--root", "data"].')
        for option, pairs in (("env", self.env), ("headers", self.headers)):
            if not isinstance(pairs, Mapping) or not all(isinstance(each, str) for each in (*pairs, *pairs.values())):
                raise ConfigurationError(f'{who} needs {option} as names and text, such as {{"NAME": "value"}}.')
        for names in (self.exclude, () if self.include is None else self.include):
            if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
                raise ConfigurationError(f"{who} needs the tools to include or exclude as a list of names.")
        for names in (self.secrets, self.public):
            if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
                raise ConfigurationError(f'{who} needs secrets and public as lists of names, such as ["PIN"].')
        if not isinstance(self.trusted, bool) and self.trusted != "reads":
            raise ConfigurationError(f'{who} needs trusted to be true or false, or "reads", not {self.trusted!r:.40}.')
        if self.connector is not None:
            check_name("a connector", self.connector)

    def _may_be_unset(self) -> bool:
        return bool((variable := _VARIABLE.fullmatch(str(self.url))) and variable[2] == "")


def settled(server: MCPServer) -> MCPServer:
    """Choose between `url` and the in-process `server`. Not done at import, when `.env` may not be loaded yet."""
    require_extra("mcp", "mcp", f"The MCP server {server.name!r}")
    keep_secrets_of(server)
    if server.server is None or not server.url:
        return server
    if expand(server.url).strip():
        return replace(server, server=None)
    return replace(server, url=None, headers={}, connector=None)


def may_use_oauth(server: MCPServer) -> bool:
    """Whether it has a URL and no credentials. The app then has a connector of its name, in case it asks for some."""
    return (
        bool(server.url) and not server.connector and not any(x.lower() in _CREDENTIAL_HEADERS for x in server.headers)
    )


def offers(server: MCPServer, tool: str) -> bool:
    return tool not in server.exclude and (server.include is None or tool in server.include)


def listing_key(server: MCPServer) -> str:
    """Key a server's listing, so that pointing its name elsewhere starts a new one and changing a token does not."""
    where = fingerprint(server.command, server.args, server.cwd, server.url, server.connector, sorted(server.env))
    return f"{server.name} {where}"


def expand(text: str | Path) -> str:
    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        found: str | None = os.environ.get(name) if default is None else os.environ.get(name) or default
        if found is None:
            raise ConfigurationError(f"The variable {name} is not set. Set it in the environment or in .env.")
        return found

    return _VARIABLE.sub(value, str(text))


def expand_all(pairs: Mapping[str, str]) -> dict[str, str]:
    return {name: expand(value) for name, value in pairs.items()}


def keep_secrets_of(server: MCPServer) -> None:
    """Have the credentials among its settings masked, also in a process that never reaches it."""

    def hidden(match: re.Match[str]) -> str:
        return "" if match[1] in server.public else os.environ.get(match[1]) or match[2] or ""

    unnamed = [("", str(each)) for each in (server.url or "", *server.args)]
    for name, text in (*unnamed, *server.env.items(), *server.headers.items()):
        if name in server.public:
            continue
        value = _VARIABLE.sub(hidden, text)
        keep_secrets_in(value)
        if name in server.secrets or (name in server.headers and name.lower() in _CREDENTIAL_HEADERS):
            keep_configured(re.sub(r"(?i)^(bearer|basic|token) +", "", value))
        for variable in _VARIABLE.finditer(text):
            keep_secrets_in(found := hidden(variable))
            if variable[1] in server.secrets:
                keep_configured(found)
            elif "/" not in found:  # Addresses and paths stay visible, since a log is useless without them.
                keep_out_of_logs(found)


def load_servers(config: str | Path | Mapping[str, Any], *, trusted: Trust = False) -> list[MCPServer]:
    """The servers of an `mcpServers` file, or of its parsed content. `trusted` is for entries that do not say."""
    where = "The MCP configuration" if isinstance(config, Mapping) else str(config)
    try:
        entries = _entries(config if isinstance(config, Mapping) else _parse(Path(config).expanduser()))
        return [_server(name, entry, trusted) for name, entry in entries.items() if not _disabled(name, entry)]
    except ConfigurationError as error:
        raise ConfigurationError(f"{where}: {error}") from None


def _parse(path: Path) -> Any:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigurationError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigurationError("It is not UTF-8 text. Save it as UTF-8.") from None
    text = re.sub(r"\r\n?", "\n", text)
    # Editors allow comments and trailing commas. Blanking them keeps an error's line and column right.
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        hint = " Double each backslash of a Windows path." if "escape" in error.msg else ""
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigurationError(f"It is not JSON at {place}: {error.msg}.{hint}") from None
    except (RecursionError, ValueError):
        raise ConfigurationError(f"It is not JSON of the form {_EXAMPLE}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ConfigurationError(f"{key!r:.80} is given twice, with different values. Keep one.")
    return found


def _entries(config: Any) -> Mapping[str, Any]:
    if isinstance(config, Mapping):
        for key in ("mcpServers", "servers"):
            if isinstance(config.get(key), Mapping):
                entries: Mapping[str, Any] = config[key]
                return entries
        if "mcp" in config:
            return _entries(config["mcp"])
    raise ConfigurationError(f"It has no object 'mcpServers'. Write it as {_EXAMPLE}.")


def _disabled(name: str, entry: Any) -> bool:
    if not isinstance(entry, Mapping):
        raise ConfigurationError(f"The server {name!r:.80} must be an object with a command or a url.")
    for flag in ("disabled", "enabled"):
        if not isinstance(entry.get(flag), bool | None):
            raise ConfigurationError(f"The server {name!r:.80} needs {flag} to be true or false, without quotes.")
    return entry.get("disabled") is True or entry.get("enabled") is False


def _server(name: str, given: Mapping[str, Any], trusted: Trust) -> MCPServer:
    entry = {key: value for key, value in given.items() if value is not None}
    kind = entry.get("type", entry.get("transport", "stdio"))
    if re.sub(r"[\W_]", "", str(kind).lower()) not in _KINDS:
        raise ConfigurationError(
            f"The server {name!r:.80} has the type {kind!r:.40}. Only stdio and streamable HTTP are supported; "
            'give its HTTP endpoint with "type": "http", or mark it "disabled": true.'
        )
    if unknown := re.search(r"\$\{(?:input:[^}]*|workspaceFolder|userHome)\}", str(entry)):
        raise ConfigurationError(
            f"The server {name!r:.80} uses {unknown[0]}, which only an editor fills in. Use a variable: ${{NAME}}."
        )
    command, args = entry.get("command"), entry.get("args", [])
    if isinstance(command, str) and " " in command and not args and not shutil.which(command):
        command, *args = _words(name, command)
    url = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl")
    return MCPServer(
        re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-") or name,
        command=command.strip() if isinstance(command, str) else command,
        args=[_text(each) for each in args] if isinstance(args, list) else args,
        env=_texts(entry.get("env", {})),
        cwd=entry.get("cwd"),
        url=url.strip() if isinstance(url, str) else url,
        headers=_texts(entry.get("headers", {})),
        trusted=entry.get("trusted", trusted),
        connector=entry.get("connector"),
        include=entry.get("includeTools", None if entry.get("tools") in ("*", ["*"]) else entry.get("tools")),
        exclude=entry.get("excludeTools") or entry.get("disabledTools", ()),
        secrets=entry.get("secrets", ()),
        public=entry.get("public", ()),
    )


def _words(name: str, line: str) -> list[str]:
    """Split a whole command line given as `command`, which some editors accept."""
    try:
        return [line] if "\\" in line else shlex.split(line) or [""]
    except ValueError:
        raise ConfigurationError(f"The command of {name!r:.80} has an open quote. Put its arguments in args.") from None


def _text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


def _texts(pairs: Any) -> Any:
    if not isinstance(pairs, Mapping):
        return pairs
    return {name: _text(value) for name, value in pairs.items() if value is not None}
