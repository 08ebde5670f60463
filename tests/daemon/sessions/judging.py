"""What the property tests share: their daemon, and their seeds."""

import os
from contextlib import contextmanager

import pytest

from tests.support.daemon import Daemon
from tests.support.endpoints import ENDPOINTS

every_endpoint = pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=list(ENDPOINTS))


@pytest.fixture(scope="module")
def clients(private_home):
    """Two clients that take turns. No other file's refusals have taught their daemon anything."""
    with Daemon() as daemon:
        yield [daemon.start().client(), daemon.client()]


@pytest.fixture
def seeds(request, long):
    """`seeds(3)` gives three that only this test has, or 60 in a long run or with STORIES=20."""
    times = int(os.environ.get("STORIES", 20 if long else 1))
    return lambda count: [f"{request.node.name} {n}" for n in range(count * times)]


@contextmanager
def told(story):
    """Adds to a failure what is needed to repeat it."""
    try:
        yield story
    except AssertionError as error:
        error.add_note(f"Story({story.person!r}), with {story.rates} and {story.habits}")
        raise
