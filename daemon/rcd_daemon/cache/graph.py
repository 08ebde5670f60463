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


class MoveToThread(BaseException):
    """Abandons a computation, to start it again in a thread.

    The parts that it finished are cached, so little is lost. This is no `Exception`, so that an
    area's own handlers let it pass. With `may_hang`, the thread must be one for remote files.
    """

    def __init__(self, may_hang: bool) -> None:
        self.may_hang = may_hang


class Attempt:
    """One try at a call, either on the event loop or in a thread."""

    __slots__ = ("_loop_deadline", "_may_hang", "area", "began", "lock")

    def __init__(self, area: str, lock: LockType, on_loop: bool, may_hang: bool = False) -> None:
        self.area = area
        self.lock = lock
        self.began = next(_clock)
        self._may_hang = may_hang
        self._loop_deadline = time.monotonic() + _LOOP_SECONDS if on_loop else None

    def leave_loop(self, may_hang: bool = False) -> None:
        if self._loop_deadline is not None or (may_hang and not self._may_hang):
            raise MoveToThread(may_hang)

    def leave_loop_if_slow(self) -> None:
        if self._loop_deadline is not None and time.monotonic() > self._loop_deadline:
            raise MoveToThread(may_hang=False)

    def call_remote(self, system_call: Callable[[str], T], path: str) -> T:
        """A remote file system can hang, so it is touched in a thread and without the lock."""
        self.leave_loop(may_hang=True)
        self.lock.release()
        try:
            return system_call(path)
        finally:
            self.lock.acquire()


class Node:
    """Something that is true until one of its dependencies ends. It never comes back to life."""

    __slots__ = ("alive", "computing", "dependencies", "dependents", "needs_stat", "verified_at")

    def __init__(self, attempt: Attempt) -> None:
        self.alive = True
        self.computing = False  # meanwhile it keeps its dependencies, even if it dies
        self.needs_stat = False  # no watch covers it or one of its dependencies; see `verify`
        self.verified_at = attempt.began  # an attempt that began no later need not verify it
        self.dependencies: set[Node] = set()
        self.dependents: set[Node] = set()

    def retire(self) -> None:
        """Called once, when the node dies."""

    def outlives_dependents(self) -> bool:
        """Whether it is worth keeping when nothing depends on it."""
        return False

    def still_holds(self, attempt: Attempt) -> bool:
        """Look at the disk, if no watch vouches for this node itself."""
        return True


def link(node: Node, dependency: Node) -> None:
    """Make `node` end when `dependency` does."""
    if not dependency.alive:
        invalidate(node)
    elif node.alive or node.computing:
        node.dependencies.add(dependency)
        dependency.dependents.add(node)
        node.needs_stat = node.needs_stat or dependency.needs_stat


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
        if not node.computing:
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


def verify(node: Node, attempt: Attempt) -> bool:
    """Whether a node is still true. What no watch covers is checked once a call."""
    pending = [(node, False)] if node.needs_stat else []
    while pending:
        current, expanded = pending.pop()
        if not current.alive or current.verified_at >= attempt.began:
            continue
        if not expanded:
            pending.append((current, True))
            pending.extend((below, False) for below in current.dependencies if below.needs_stat)
            continue
        attempt.leave_loop_if_slow()
        if current.still_holds(attempt):
            current.verified_at = max(current.verified_at, attempt.began)
        else:
            invalidate(current)
    return node.alive
