"""The app inside FastAPI, on a real uvicorn."""

import asyncio
import signal
import socket
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import httpx
import pytest

from onceward import ConfigurationError, Context, Keyed, Onceward, Read, tool, workflow
from onceward.definitions.approval import SCOPES
from onceward.replay import replay
from tests.api.office import bearer
from tests.support.loopback import HOST, eventually

pytestmark = pytest.mark.slow


@dataclass
class Shop:
    pool: object


@tool(effect=Keyed())
async def add(ctx: Context[Shop], n: int) -> int:
    return await ctx.deps.pool.fetchval("select $1::int + 1", n)


@tool(effect=Read())
async def where() -> str:
    return threading.current_thread().name


@workflow
async def listens(flow):
    return await flow.receive("end")


@contextmanager
def served(asgi):
    import uvicorn

    with socket.create_server((HOST, 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(asgi, log_level="warning", timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=([listener],), name="host")).start()
        try:
            eventually(lambda: server.started)
            with httpx.Client(base_url=f"http://{HOST}:{listener.getsockname()[1]}", timeout=30) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(60)


@pytest.fixture
def app():
    with Onceward([listens], tools=[add, where]) as app:
        yield app


def mounted(app, lifespan=None):
    from fastapi import FastAPI

    api = FastAPI(lifespan=lifespan or app.lifespan)
    api.mount("/agents", app.asgi())
    return api


def test_a_pool_made_at_start_up_works_in_async_tools_each_time_that_the_host_starts(app, postgres):
    import asyncpg

    url = postgres.new_database().replace("+psycopg", "")

    @asynccontextmanager
    async def lifespan(_):
        async with asyncpg.create_pool(url, min_size=1, max_size=2) as pool, app.lifespan(deps=Shop(pool)):
            yield

    api = mounted(app, lifespan)

    @api.get("/add/{n}")
    async def own_route(n: int):
        with pytest.raises(ConfigurationError, match="acall"):
            app.call("add", {"n": n}, key="blocks")
        return (await app.acall("add", {"n": n}, key=str(n))).value

    for n in (1, 5):
        with served(api) as client:
            assert client.get(f"/add/{n}").json() == n + 1


@pytest.mark.parametrize("prefix", ["", "/agents"])
def test_the_api_and_the_console_work_alone_and_under_a_prefix(app, prefix):
    with served(mounted(app) if prefix else app.asgi()) as client:
        headers = bearer(app) | {"Idempotency-Key": "k"}
        answer = client.post(f"{prefix}/v1/calls", headers=headers, content=iter([b'{"tool":', b'"where"}']))
        assert answer.json()["value"] == "host"
        assert client.get(answer.headers["Location"], headers=headers).json() == answer.json()
        code = app._tokens.issue("link", "default", "ana", SCOPES, 60)[1]
        page = client.get(f"{prefix}/sign-in?code={code}", follow_redirects=True)
        assert (page.status_code, f'href="{prefix}/console/' in page.text) == (200, True)


def test_more_streams_can_be_open_than_there_are_threads(app):
    run, headers = app.start(listens).wait(30), bearer(app)

    async def follow(client, opened):
        async with client.stream("GET", f"/agents/v1/runs/{run.id}/events", headers=headers) as response:
            await opened.wait()
            return [line async for line in response.aiter_lines() if line.startswith("event:")][-1]

    async def main(url):
        opened, limits = asyncio.Barrier(111), httpx.Limits(max_connections=200)
        async with httpx.AsyncClient(base_url=url, timeout=100, limits=limits) as client:
            readers = asyncio.gather(*(follow(client, opened) for _ in range(110)))
            await asyncio.wait_for(opened.wait(), 100)
            run.send("end")
            return set(await readers)

    with served(mounted(app)) as client:
        assert asyncio.run(main(client.base_url)) == {"event: end"}


def test_a_reader_that_leaves_gives_up_its_place(app, monkeypatch):
    monkeypatch.setenv("ONCEWARD_MAX_STREAMS", "1")
    run, headers = app.start(listens).wait(30), bearer(app)
    with served(mounted(app)) as client:

        def status():
            with client.stream("GET", f"/agents/v1/runs/{run.id}/events", headers=headers) as response:
                return response.status_code

        for _ in range(2):
            eventually(lambda: status() == 200)


def test_the_app_can_be_used_after_its_host_has_stopped(app):
    async def host():
        async with app.lifespan():
            pass

    asyncio.run(host())
    assert app.call(where, key="1", timeout=15).status == "done"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_an_open_stream_does_not_keep_the_host_from_stopping(app, stop):
    import uvicorn

    run, headers = app.start(listens).wait(30), bearer(app)
    server = uvicorn.Server(uvicorn.Config(mounted(app), log_level="warning"))

    async def main(listener):
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://{HOST}:{listener.getsockname()[1]}/agents/v1/runs/{run.id}/events"
        async with httpx.AsyncClient(timeout=30) as client, client.stream("GET", url, headers=headers) as response:
            assert response.status_code == 200
            signal.raise_signal(stop)
            await asyncio.wait_for(serving, 20)

    before = signal.signal(stop, lambda *_: None)  # Once it has stopped, uvicorn raises the signal again.
    try:
        with socket.create_server((HOST, 0)) as listener:
            asyncio.run(main(listener))
    finally:
        signal.signal(stop, before)


def test_a_replay_on_the_hosts_loop_is_refused_since_it_would_stop_the_rules_and_models(app):
    async def host():
        async with app.lifespan():
            with pytest.raises(ConfigurationError, match="to_thread"):
                replay(app)

    asyncio.run(host())
