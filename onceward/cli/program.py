"""Registers the commands, and turns their errors into messages. A command returns its exit code, or None for 0."""

import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from itertools import takewhile
from typing import Annotated, TextIO

import typer

from onceward import OncewardError
from onceward.base.redaction import explain, redact
from onceward.cli import (
    admin,
    approvals,
    connections,
    control,
    dev,
    files,
    gateway,
    listings,
    project,
    replay,
    run,
    runs,
    tools,
    worker,
)
from onceward.cli.command import ExitCode, describe_error
from onceward.cli.output import Screen, warn

_COMMANDS = (
    project.init,
    dev.dev,
    worker.worker,
    gateway.mcp,
    run.run,
    run.follow,
    listings.runs,
    runs.show,
    files.files,
    listings.effects,
    listings.usage,
    listings.approvals,
    approvals.approve,
    approvals.deny,
    approvals.outcome,
    control.resolve,
    control.complete,
    control.steer,
    control.send,
    control.cancel,
    control.undo,
    control.retry,
    control.fork,
    replay.replay,
    control.budget,
    admin.doctor,
    admin.pause,
    admin.resume,
    admin.pauses,
    runs.export,
    admin.erase,
    admin.prune,
    runs.verify,
    admin.sweep,
    admin.migrate,
    project.package,
    project.deploy,
    project.sync,
    connections.connections,
    connections.disconnect,
)

program = typer.Typer(add_completion=False, rich_markup_mode=None)
for _command in _COMMANDS:
    program.command()(_command)
program.command(context_settings={"allow_extra_args": True})(connections.connect)
program.add_typer(connections.group, name="vault")
program.add_typer(admin.group, name="tokens")
program.add_typer(tools.group, name="tools")


@program.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    ctx: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Run agents whose effects must happen once. To begin: onceward init DIR"""
    screen = Screen(json)
    if show_version:
        screen.json({"version": version("onceward")})
        screen.say(f"onceward {version('onceward')}")
        raise typer.Exit
    if json:
        ctx.fail("Put --json after the command, as in `onceward runs --json`.")
    if ctx.invoked_subcommand is None:
        print(ctx.get_help())


def execute(arguments: Sequence[str], out: TextIO) -> int:
    """Carry out one command line, and return its exit code."""
    with redirect_stdout(out):
        # Read by hand, because the error to report may be that the line cannot be parsed.
        screen = Screen("--json" in takewhile(lambda each: each != "--", arguments))
        try:
            command = typer.main.get_command(program)
            code: int | None = command.main(arguments, "onceward", standalone_mode=False)
        except typer.TyperException as error:
            path = getattr(getattr(error, "ctx", None), "command_path", "onceward")
            return _fail(screen, error, f"{error.format_message()}\nSee `{path} --help`.", error.exit_code)
        except OncewardError as error:
            return _fail(screen, error, str(error), ExitCode.for_error(error))
        except OSError as error:
            return _fail(screen, error, explain(error), ExitCode.FAILED)
        except Exception as error:
            warn(redact(traceback.format_exc(), limit=20_000), "")
            return _fail(screen, error, explain(error), ExitCode.FAILED)
    return code or ExitCode.OK


def _fail(screen: Screen, error: Exception, message: str, code: int) -> int:
    screen.json(describe_error(error, message))
    warn(f"Error: {message}", "red")
    return code
