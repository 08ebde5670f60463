"""The dependency graph. Its nodes are facts about paths, and the results computed from them.

Everything here needs the cache's lock.
"""

import itertools
import time
from _thread import LockType
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# How long a computation may keep the event loop before it moves to a thread.
_LOOP_SECONDS = 0.005

_clock = itertools.count(1)


class Defer(BaseException):
    """Abandons a computation, to start it again in a thread, or in one that may hang.

    The parts that it finished are cached, so little is lost.
    """

    def __init__(self, may_hang: bool) -> None:
        self.may_hang = may_hang


class Run:
    """The work on one call."""

    __slots__ = ("_loop_deadline", "_may_hang", "area", "began", "lock")

    def __init__(self, area: str, lock: LockType, on_loop: bool, may_hang: bool = False) -> None:
        self.area = area
        self.lock = lock
        self.began = next(_clock)
        self._may_hang = may_hang
        self._loop_deadline = time.monotonic() + _LOOP_SECONDS if on_loop else None

    def leave_loop(self, may_hang: bool = False) -> None:
        if self._loop_deadline is not None or (may_hang and not self._may_hang):
            raise Defer(may_hang)

    def leave_loop_if_slow(self) -> None:
        if self._loop_deadline is not None and time.monotonic() > self._loop_deadline:
            raise Defer(may_hang=False)

    def touch(self, remote: bool, system_call: Callable[[], T]) -> T:
        """A remote file system can hang, so it is touched in a thread and without the lock."""
        if not remote:
            return system_call()
        self.leave_loop(may_hang=True)
        self.lock.release()
        try:
            return system_call()
        finally:
            self.lock.acquire()


class Node:
    __slots__ = ("alive", "checked", "dependencies", "dependents", "held", "verified")

    def __init__(self, run: Run) -> None:
        self.alive = True
        self.held = False  # still being computed, so it keeps its dependencies even if it dies
        self.checked = False  # it, or something below it, is not watched and needs `verify`
        self.verified = run.began
        self.dependencies: set[Node] = set()
        self.dependents: set[Node] = set()

    def retire(self) -> None:
        """Called once, when the node dies."""

    def outlives_dependents(self) -> bool:
        return False

    def still_holds(self, run: Run) -> bool:
        """Look at the disk, if no watch vouches for this node itself."""
        return True


def link(node: Node, dependency: Node) -> None:
    if not dependency.alive:
        invalidate(node)
    elif node.alive or node.held:
        node.dependencies.add(dependency)
        dependency.dependents.add(node)
        node.checked = node.checked or dependency.checked


def invalidate(*nodes: Node) -> None:
    """End these nodes, and all that depend on them."""
    pending, dead = list(nodes), []
    while pending:
        node = pending.pop()
        if node.alive:
            node.alive = False
            node.retire()
            dead.append(node)
            pending.extend(node.dependents)
    for node in dead:
        if not node.held:
            release(node)


def release(node: Node) -> None:
    """Let go of a dead node's dependencies, and end those that existed only for it."""
    pending = [node]
    while pending:
        node = pending.pop()
        for dependency in node.dependencies:
            dependency.dependents.discard(node)
            if dependency.alive and not (dependency.dependents or dependency.outlives_dependents()):
                dependency.alive = False
                dependency.retire()
                pending.append(dependency)
        node.dependencies.clear()


def verify(node: Node, run: Run) -> bool:
    """Whether a node is still true. What no watch covers is checked once a call."""
    pending = [(node, False)] if node.checked else []
    while pending:
        current, expanded = pending.pop()
        if not current.alive or current.verified >= run.began:
            continue
        if not expanded:
            pending.append((current, True))
            pending.extend((below, False) for below in current.dependencies if below.checked)
            continue
        run.leave_loop_if_slow()
        if current.still_holds(run):
            current.verified = max(current.verified, run.began)
        else:
            invalidate(current)
    return node.alive
