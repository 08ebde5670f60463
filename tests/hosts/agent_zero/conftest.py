import sys
import types

import pytest

from rcd_hosts.agent_zero.host import Host
from rcd_hosts.agent_zero.link import Link


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def host(rcd, tmp_path, warnings):
    def warn_once(message):
        if message not in warnings:
            warnings.append(message)

    host = Host(str(tmp_path), Link(rcd, str(tmp_path), warnings.append), warn_once)
    host.link.start()
    yield host
    host.restore()


@pytest.fixture
def module(monkeypatch):
    """Stands in for one of Agent Zero's modules."""

    def make(name, source="", /, **names):
        made = types.ModuleType(name)
        vars(made).update(names)
        exec(source, vars(made))
        monkeypatch.setitem(sys.modules, name, made)
        return made

    return make


@pytest.fixture
def extension(module):
    """Agent Zero's extension module, with its cache of hook classes empty."""
    module("helpers.cache", determine_cache_key=lambda agent: (), get=lambda *_: None)
    return module("helpers.extension", _CLASSES_CACHE_AREA="classes")
