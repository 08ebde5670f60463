"""The conversation property tests, with each request sent to a random one of three daemons.

Only some of them run, unless the run is `--long`.
"""

import random

import pytest

from tests.daemon.sessions import (
    judging,
    test_properties,
    test_properties_cost,
    test_properties_private,
    test_properties_valid,
)
from tests.support.valkey import fleet

seeds = judging.seeds
for module in (
    test_properties,
    test_properties_cost,
    test_properties_private,
    test_properties_valid,
):
    for name, test in vars(module).items():
        if name.startswith("test_") and "clients" in test.__code__.co_varnames[:2]:
            globals()[name] = test
del test


@pytest.fixture(scope="module")
def clients(private_home, shared_server):
    with fleet(shared_server.url) as daemons:
        yield random.Random(0).choices([daemon.client() for daemon in daemons], k=101)
