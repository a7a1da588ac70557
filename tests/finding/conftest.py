import pytest

from tests.conftest import _site
from tests.finding.office import agents


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def office(request, tmp_path):
    for site in _site(request, tmp_path, request.param):
        site.deploy(*agents())._services.indexer._next_tick = float("inf")  # Only a list indexes, not the sweep.
        yield site
        if site.verifies:
            site.app._services.indexer.catch_up()  # So that the last `verify` checks the index of every run.


@pytest.fixture
def app(office):
    return office.app
