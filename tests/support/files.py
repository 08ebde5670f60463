"""Making files, and seeing what the daemon did about them."""

import ctypes
import os
from contextlib import contextmanager


def write_tree(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def save_by_rename(path, text):
    """As editors do."""
    scratch = path.with_name(path.name + ".new")
    scratch.write_text(text)
    os.replace(scratch, path)


def exchange(one, other):
    """Swap two names in one step."""
    at_cwd, rename_exchange = -100, 2
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(at_cwd, bytes(one), at_cwd, bytes(other), rename_exchange):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def skill(name, description="Does things.", body="Steps."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


@contextmanager
def counting(rcd, area):
    """Yields a dict that afterwards holds how much each of an area's figures has grown."""
    before, grown = rcd.status()["areas"][area], {}
    yield grown
    grown |= {name: value - before[name] for name, value in rcd.status()["areas"][area].items()}


@contextmanager
def recomputing(rcd, area, *, misses=None, reads=None):
    """Assert how many results were computed, and how many files and directories were read."""
    with counting(rcd, area) as grown:
        yield
    assert misses in (None, grown["misses"]), grown
    assert reads in (None, grown["reads"]), grown
