from contextlib import ExitStack
from pathlib import Path

import pytest

from rcd_daemon.sessions.service import Sessions
from tests.daemon.sessions.direct import Direct
from tests.support.valkey import Server, new_prefix, settings

_REPEATS = "test_properties.py"


@pytest.fixture(scope="session")
def shared_server():
    with Server() as server:
        yield server


@pytest.fixture
def server():
    """A server of this test's own, to kill, pause or count on."""
    with Server() as server:
        yield server


@pytest.fixture(params=["sqlite", "valkey"])
def tables(request):
    """The settings of an empty store, of each kind."""
    if request.param == "sqlite":
        return {}
    return settings(request.getfixturevalue("shared_server").url, new_prefix())


@pytest.fixture
def join(tmp_path):
    """`join(tables)` gives a client of one more daemon's sessions, which run in this process."""
    with ExitStack() as stack:

        def start(tables):
            client = Direct(lambda clock, config: Sessions(str(tmp_path), config, clock))
            client.restart(tables)
            stack.callback(lambda: client.sessions.close())
            return client

        yield start


def pytest_collection_modifyitems(config, items):
    """All of the property tests run on one daemon, so a short run repeats only some on three."""
    if not config.getoption("--long"):
        repeats = [item for item in items if item.path == Path(__file__).with_name(_REPEATS)]
        left_out = set(repeats) - set(repeats[::13])
        items[:] = [item for item in items if item not in left_out]
