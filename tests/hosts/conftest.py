"""Fixtures for the tests that drive Pi."""

import itertools
import os
from contextlib import ExitStack

import pytest

from tests.hosts.pi import driver
from tests.support.daemon import Daemon


@pytest.fixture
def make_home(request, tmp_path):
    """Makes a `Home` for the test's own `daemon` if it has one, and else for the shared one."""
    if reason := driver.missing():
        # Where Pi was installed on purpose, a skip would hide that nothing was tested.
        (pytest.fail if os.environ.get("PI_REQUIRED") else pytest.skip)(reason)
    own = [name for name in ("daemon", "stopped_daemon") if name in request.fixturenames]
    daemon = request.getfixturevalue(own[0] if own else "shared_daemon")
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            driver.Home(tmp_path / str(next(numbers)), daemon, *args, **options)
        )


@pytest.fixture
def stopped_daemon():
    with Daemon() as daemon:
        yield daemon
