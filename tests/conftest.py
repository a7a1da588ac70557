"""Fixtures for every test. See docs/development.md."""

import os
import re
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tests.support import inngest_server as inngest_support
from tests.support import postgres as postgres_support
from tests.support.aws import Aws
from tests.support.bank import Bank
from tests.support.site import Site

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile("quick")

_OUTSIDE = re.compile(r"(ONCEWARD_(?!TEST_)|INNGEST_(?!BIN$)|ANTHROPIC_|OPENAI_|AWS_|SLACK_|SENTRY_|OTEL_|MODAL_)")


@pytest.fixture(autouse=True)
def _no_outside_world(monkeypatch, tmp_path):
    """No setting, key or `.env` of the developer's reaches a test, so no client can find its real service."""
    saved = dict(os.environ)
    for name in filter(_OUTSIDE.match, saved):
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["MODAL_CONFIG_PATH"] = str(tmp_path / "absent.toml")
    # Nothing here speaks TLS, and every HTTP client would otherwise spend 40 ms loading certificates.
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ["SSL_CERT_DIR"] = str(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(saved)


def missing(part, remedy):
    """Skip, unless ONCEWARD_TEST_REQUIRE lists the part."""
    stop = pytest.fail if part in os.environ.get("ONCEWARD_TEST_REQUIRE", "").split(",") else pytest.skip
    stop(f"No {part} here: {remedy}.")


@pytest.fixture(scope="session")
def postgres():
    if postgres_support.find_binaries() is None:
        missing("postgres", "install the PostgreSQL server")
    cluster = postgres_support.Postgres().start()
    yield cluster
    cluster.stop()


@pytest.fixture(scope="session")
def inngest_binary():
    return inngest_support.find_binary() or missing("inngest", "put the Inngest CLI on PATH or set INNGEST_BIN")


@pytest.fixture(scope="session")
def inngest_server(inngest_binary):
    server = inngest_support.InngestServer(inngest_binary).start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def aws():
    with Aws() as stand_in:
        yield stand_in


@pytest.fixture
def bucket(aws):
    """A new bucket on moto's server, which the settings now name as the blob store."""
    name = aws.new_bucket()
    os.environ.update(aws.environment, ONCEWARD_BLOBS=f"s3://{name}/blobs")
    return name


def _site(request, tmp_path, kind):
    database_url = request.getfixturevalue("postgres").new_database() if kind == "postgres" else None
    server = request.getfixturevalue("inngest_server") if kind == "inngest" else None
    with Site(tmp_path / "home", database_url, server, emulated=kind == "emulator") as site:
        yield site


@pytest.fixture(params=["sqlite", "postgres", "emulator", "inngest"])
def site(request, tmp_path):
    """The local engine on each database, and the Inngest functions on the emulator and on a real server."""
    yield from _site(request, tmp_path, request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def embedded(request, tmp_path):
    """The local engine on each database, for tests that move the clock."""
    yield from _site(request, tmp_path, request.param)


@pytest.fixture
def laptop(request, tmp_path):
    """The local engine on SQLite, for what depends on neither."""
    yield from _site(request, tmp_path, "sqlite")


@pytest.fixture
def bank():
    return Bank()


# Quick one by one, but together they would take `scripts/test` past five minutes.
_SLOW_TOGETHER = re.compile(
    r"tests/(?!protocol|emulator|ledger)\w+/.*\[.*(postgres|emulator)|test_many_runs_are_inside_a_call"
    r"|tests/(analytics/test_agent|catalog/test_outcomes|cli/test_process|connectors/test_refreshing"
    r"|console/test_(browser\w*|every_route)|crashes/test_lost_database|finding/test_fronts|gateway/test_repeats"
    r"|ledger/test_state_machine|models/test_concurrency|operating/test_shared_blobs"
    r"|payables/test_(edits|holds|outputs|server)|replay/test_agents|runs/test_language_models"
    r"|testing/test_crash_test|webhooks/test_incoming)\.py"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW_TOGETHER.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, and not one for each test."""
    reasons = Counter(each.longrepr[2].removeprefix("Skipped: ") for each in terminalreporter.stats.get("skipped", ()))
    if reasons:
        terminalreporter.section("skipped")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5}  {reason}")
    if terminalreporter.config.option.markexpr == "not slow":
        terminalreporter.line("The slow tests were left out. To run them: scripts/test -m slow")
