"""The `worker` command, which takes Inngest's steps over a connection that it opens itself."""

import asyncio
import os
from typing import Annotated

import typer

from onceward import ConfigurationError
from onceward.base.extras import import_extra
from onceward.cli.command import open_app
from onceward.cli.output import warn


def worker(
    steps: Annotated[int, typer.Option("--steps", metavar="N", min=1, help="How many steps to take at once.")] = 32,
) -> None:
    """Work for Inngest through Connect, with no public address.

    It syncs the app as it connects. On SIGTERM or Ctrl-C it finishes the steps that it has, and exits.
    """
    connect = import_extra("inngest.connect", "connect", "`onceward worker`").connect
    with open_app() as app:
        services = app._services
        if services.is_local:
            raise ConfigurationError("There is no Inngest to connect to. Set INNGEST_SIGNING_KEY, or INNGEST_DEV=1.")
        if not services.own_client:
            # A sync from here would take the user's own functions out of Inngest.
            raise ConfigurationError(
                "The app has an Inngest client of your own, so its worker must serve your functions too. "
                "Pass them and app.functions to inngest.connect.connect."
            )
        os.environ.setdefault("INNGEST_THREAD_POOL_MAX_WORKERS", str(steps))
        connection = connect([(services.client, app.functions)], max_worker_concurrency=steps)
        app.drain_on_sigterm()
        warn(f"Connecting to Inngest at {services.client.api_origin}.", "dim")
        asyncio.run(connection.start())
