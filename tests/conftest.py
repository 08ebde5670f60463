import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import Daemon

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the stress tests at full length")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):
        for item in items:
            item.add_marker(pytest.mark.timeout(0), append=False)


@pytest.fixture(scope="session")
def long(request):
    """Whether this is the long run, as in `kills = 200 if long else 10`."""
    return request.config.getoption("--long")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test may reach the daemon, state or settings of whoever runs it."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("RCD_")]:
            patch.delenv(name)
        for name in ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(home))
        yield


@pytest.fixture(scope="session")
def shared_daemon(private_home):
    with Daemon() as daemon:
        yield daemon.start()


@pytest.fixture
def daemon():
    """A daemon of this test's own, to kill, pause or count on."""
    with Daemon() as daemon:
        yield daemon.start()


@pytest.fixture
def rcd(request):
    """A client of the test's `daemon` if it has one, and else of one that many tests share."""
    name = "daemon" if "daemon" in request.fixturenames else "shared_daemon"
    with request.getfixturevalue(name).client() as client:
        yield client
