import pytest

from tests.hosts.proxy.rig import RunningProxy, ScriptedUpstream


@pytest.fixture(scope="module")
def _pair(shared_daemon):
    with ScriptedUpstream() as upstream, RunningProxy(shared_daemon, upstream.url) as proxy:
        yield upstream, proxy
    assert proxy.process.returncode == 0
    assert proxy.log.read_text() == ""


@pytest.fixture
def upstream(_pair):
    _pair[0].reset()
    return _pair[0]


@pytest.fixture
def proxy(_pair):
    """Leads to `upstream`. A module's tests share it, and none may make it log."""
    return _pair[1]
