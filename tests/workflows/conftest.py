import pytest

from onceward import Onceward
from tests.support.site import ROLES


@pytest.fixture
def deploy(harness):
    """Each deploy is a new process, which must replay its workflows."""
    return lambda *agents: harness.deploy(Onceward(list(agents), roles=ROLES))
