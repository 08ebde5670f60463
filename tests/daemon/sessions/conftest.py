import pytest

from rcd_daemon.sessions.service import Sessions
from tests.daemon.sessions.direct import Direct


@pytest.fixture
def direct(tmp_path):
    """A client of sessions in this process, whose clock a test can move."""
    client = Direct(lambda clock, config: Sessions(str(tmp_path), config, clock))
    yield client
    client.sessions.close()
