"""Finds the user's app."""

import importlib
import re
import sys
import traceback
from dataclasses import replace
from pathlib import Path

from onceward.app.settings import load_env_file, setting
from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.redaction import explain
from onceward.catalog import Catalog, MCPServer, load_servers
from onceward.catalog.rules import DEFAULT_APPROVAL
from onceward.definitions.approval import default_approvers
from onceward.service import Onceward

DEFAULT_APP = "functions.app:app"
SERVERS_SUFFIXES = (".json", ".jsonc")
_DEFAULT_SERVERS = Path("mcp.json")


def load_app() -> Onceward:
    load_env_file()
    if file := servers_file():
        return _app_of_servers(file)
    target = setting("ONCEWARD_APP") or DEFAULT_APP
    module_name, _, attribute = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise ConfigurationError(f"ONCEWARD_APP is {target!r}. Write it as module:name, such as {DEFAULT_APP}.")
    here = Path.cwd()
    sys.path.insert(0, str(here))
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f"There is no module {module_name!r} in {here}. Go to your project's folder, "
                "set ONCEWARD_APP to module:name, or make a project with `onceward init DIR`."
            ) from None
        cause = str(error) if isinstance(error, OncewardError) else explain(error)
        raise ConfigurationError(f"Importing {module_name} failed{_place(error, here)}: {cause}") from None
    if not isinstance(app := getattr(module, attribute, None), Onceward):
        found = f"is of type {type(app).__name__}" if hasattr(module, attribute) else "does not exist"
        raise ConfigurationError(
            f"{target} {found}. Define `{attribute} = Onceward([...])` there, or name the app in ONCEWARD_APP."
        )
    return app


def servers_file() -> Path | None:
    """The mcp.json that stands for the app: named by ONCEWARD_APP, or found in a folder that holds no project."""
    if target := setting("ONCEWARD_APP"):
        return Path(target).expanduser().resolve() if target.endswith(SERVERS_SUFFIXES) else None
    return _DEFAULT_SERVERS.resolve() if _DEFAULT_SERVERS.is_file() and not Path("functions").is_dir() else None


def _app_of_servers(file: Path) -> Onceward:
    """An app for the servers of an mcp.json. Reads need no approval, and the person who is logged in approves writes.

    Any process may send an approved call, so nothing here depends on the folder that the process was started in.
    """
    servers = [
        replace(each, cwd=_folder_of(each, file)) if each.command else each
        for each in load_servers(file, trusted="reads")
        if not _is_gateway(each)
    ]
    if not servers:
        raise ConfigurationError(f"{file} lists no server to stand in front of. Move your servers' entries into it.")
    try:
        people = default_approvers()
    except (KeyError, OSError):
        raise ConfigurationError("This process has no login name, so nobody could approve. Set LOGNAME.") from None
    home = setting("ONCEWARD_HOME") or file.parent / ".onceward" / file.stem
    return Onceward(tools=[Catalog(servers)], roles={DEFAULT_APPROVAL.approvers: people}, home=home)


def _folder_of(server: MCPServer, file: Path) -> str | Path:
    given = str(server.cwd or "")
    return given if given.startswith(("~", "${")) else file.parent / given


def _is_gateway(server: MCPServer) -> bool:
    """Whether the entry is Onceward's own gateway. A client's file lists it, and it must not start itself."""
    line = " ".join(map(str, [server.command or "", *server.args]))
    return bool(re.search(r"(^|[\s/\\])onceward\S* mcp(\s|$)", line))


def _place(error: BaseException, project: Path) -> str:
    """The last line of the user's own code on the way to `error`."""
    library = Path(__file__).parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_relative_to(project) and not path.is_relative_to(library) and "site-packages" not in path.parts:
            return f" at {path.relative_to(project)}, line {frame.lineno}"
    return ""
