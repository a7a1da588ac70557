"""The `dev` command, which serves an app for development."""

import ipaddress
import os
import signal
import socket
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from onceward import ConfigurationError, Onceward
from onceward.app.settings import load_env_file, setting
from onceward.base import threads
from onceward.base.names import DEFAULT_TENANT, check_tenant
from onceward.cli.command import As, ExitCode, Json, Tenant, actor_of, open_app
from onceward.cli.output import Screen, warn
from onceward.cli.reload import RESTARTED, Reloader
from onceward.cli.status import actor_option, tenant_option
from onceward.definitions.approval import DEV_ACTOR, SCOPES

if TYPE_CHECKING:
    from onceward.cli.server import DevServer

_LINK_LIFETIME = 24 * 3600


def dev(
    port: Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option("--host", metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    reload: Annotated[bool, typer.Option("--reload/--no-reload", help="Restart when the code changes.")] = True,
    actor: As = None,
    tenant: Tenant = DEFAULT_TENANT,
    json: Json = False,
) -> None:
    """Serve the API, the console and the engine, and print a sign-in link."""
    # Imported here, so that no other command waits for Flask.
    from onceward.cli.server import listen

    screen, actor, tenant = Screen(json), actor_of(actor), check_tenant(tenant)
    earlier_port, reloader = os.environ.pop(RESTARTED, None), Reloader()
    with listen(host, int(earlier_port or port)) as listener:
        try:
            restarts = _serve(screen, listener, actor, tenant, reloader if reload else None)
        except ConfigurationError as error:
            if not earlier_port:
                raise
            warn(f"{error}\nWaiting for the next change.")
            reloader.wait_for_any_change()
        else:
            if not restarts:
                return
        threads.finish(threading.TIMEOUT_MAX)  # The new code keeps this process's id, so no old call may be cut off.
        reloader.restart(listener.getsockname()[1])


def _serve(screen: Screen, listener: socket.socket, actor: str, tenant: str, reloader: Reloader | None) -> bool:
    """Serve until the code changes, which returns True, or until Ctrl-C, which returns False."""
    from onceward.cli.server import DevServer, address_of, sync_and_sweep

    address, changed = address_of(listener), threading.Event()
    load_env_file()
    os.environ["ONCEWARD_PUBLIC_URL"] = setting("ONCEWARD_PUBLIC_URL") or address
    os.environ[DEV_ACTOR] = actor
    with open_app(client_only=False) as app:
        _, code = app._tokens.issue("link", tenant, actor, SCOPES, _LINK_LIFETIME)
        server = DevServer(app, listener.dup())
        try:
            _show_addresses(screen, app, address, f"{address}/sign-in?code={code}", actor, tenant)
            _warn_about_setup(app, exposed=not ipaddress.ip_address(listener.getsockname()[0]).is_loopback)
            if reloader:
                reloader.watch(changed.set)
            if not app._services.is_local:
                sync_and_sweep(app, address, changed)
            while not changed.wait(1):
                pass
            _stop(app, server, "The code has changed. Restarting once the running steps have finished.")
            return True
        except KeyboardInterrupt:
            _stop(app, server, "\nStopping. A running step may finish first; Ctrl-C again stops at once.")
            return False


def _show_addresses(screen: Screen, app: Onceward, address: str, link: str, actor: str, tenant: str) -> None:
    engine = "embedded" if app._services.is_local else "inngest"
    screen.json({"url": address, "sign_in": link, "engine": engine, "agents": list(app.agents)})
    where = "the local engine" if app._services.is_local else "Inngest"
    screen.say(f"Serving {', '.join(app.agents) or 'no agents'} at {address}, on {where}. Ctrl-C stops.", "bold")
    screen.heading(f"To sign in to the console as {actor}:", "")
    screen.commands(link)
    screen.heading(f"To call the API, which {address}/v1/openapi.json describes, make a token:", "")
    screen.commands(f"onceward tokens create{actor_option(actor)}{tenant_option(tenant)}")


def _warn_about_setup(app: Onceward, *, exposed: bool) -> None:
    services = app._services
    if exposed:
        warn("Other machines can reach this server, and it speaks plain HTTP. Put TLS in front of it.")
    if not services.own_client:
        warn("The app has your own Inngest client, so runs move only while your service serves `app.functions`.")
    elif not services.is_local and services.client.is_production:
        warn("Runs move once Inngest has synced this server's /api/inngest.", "")
    elif not services.is_local and exposed:
        warn("INNGEST_DEV is set, so /api/inngest checks no signatures.")


def _stop(app: Onceward, server: "DevServer", why: str) -> None:
    app._services.steps.draining = True
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: os._exit(ExitCode.INTERRUPTED))
    warn(why)
    server.drain()
