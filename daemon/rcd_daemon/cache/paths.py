"""Facts about paths, each watched before it is looked at.

A path is resolved by hand, a name at a time, so that a result depends on every ancestor and every
symlink on the way, and on the names that were not there. Everything here needs the cache's lock.
"""

import errno
import os
from functools import partial

from rcd_daemon.cache import observe
from rcd_daemon.cache.graph import Attempt, Node, invalidate, link, verify
from rcd_daemon.cache.observe import DENIED, DIRECTORY, MISSING, NOTHING, Identity
from rcd_daemon.watch import inotify
from rcd_daemon.watch.inotify import Topic, Watcher
from rcd_daemon.watch.mounts import LOCAL_FILE_SYSTEMS, VIRTUAL_FILE_SYSTEMS, MountTable

_MAX_LINKS, _MAX_PATH = 40, 4096  # as in the kernel
_NEAR = 3  # how many of a path's last folders are tried before it is walked from the root
_NOT_WATCHED = {errno.ENOSPC: "the watch limit is reached", errno.EACCES: "permission denied"}
# What a directory's watch asks for from the start, by how far it is above a name that is expected
# to be absent. The name's own directory reports its arrival, and the next that directory's removal.
_PARENT, _GRANDPARENT = 1, 2
_EVENTS: dict[int | None, int] = {
    _PARENT: inotify.IDENTITY_EVENTS | inotify.ARRIVAL_EVENTS,
    _GRANDPARENT: inotify.IDENTITY_EVENTS | inotify.REMOVAL_EVENTS,
}


class Fact(Node):
    """Something about a path that inotify watches, or that stat checks if it cannot."""

    __slots__ = ("paths", "topics", "unwatched")

    def __init__(self, paths: "PathResolver", attempt: Attempt) -> None:
        Node.__init__(self, attempt)  # a cold call makes many, and `super` is slow
        self.paths = paths
        self.topics: set[Topic] = set()
        self.unwatched: str | None = None  # why stat must check it

    def retire(self) -> None:
        while self.topics:
            self.paths.watcher.unsubscribe(self, self.topics.pop())


class Name(Fact):
    """What one name in a directory leads to. Its path has no symlink above it."""

    __slots__ = (
        *("children", "content", "file_system", "identity", "name", "parent", "path", "remote"),
        *("removal_is_heard", "events", "wd"),
    )

    def __init__(
        self, paths: "PathResolver", attempt: Attempt, parent: "Name | None", name: str
    ) -> None:
        Fact.__init__(self, paths, attempt)
        self.parent = parent
        self.name = name
        self.path: str = f"{parent.path.rstrip('/')}/{name}" if parent else "/"
        if parent and self.path not in paths.mounts.by_path:
            self.file_system: str = parent.file_system
            self.remote: bool = parent.remote  # the way to it leads through what may hang
        else:
            self.lies_on(paths.mounts.by_path.get(self.path, "unknown"))
        self.identity = NOTHING
        self.wd: int | None = None  # its watch descriptor
        self.events = 0  # what its watch is known to report
        self.removal_is_heard = parent is None  # its parent's watch reports its removal
        self.children: dict[str, Name] = {}
        self.content: Content | None = None

    def lies_on(self, file_system: str) -> None:
        self.file_system = file_system
        is_below_remote = self.parent is not None and self.parent.remote
        self.remote = is_below_remote or file_system not in LOCAL_FILE_SYSTEMS

    def retire(self) -> None:
        super().retire()
        self.paths.degraded.discard(self)
        siblings = self.parent.children if self.parent else self.paths.top
        if siblings.get(self.name) is self:
            del siblings[self.name]
            self.paths.directories.pop(self.path, None)

    def look(self, attempt: Attempt) -> Identity:
        if self.remote:
            return attempt.call_remote(observe.identify, self.path)
        return observe.identify(self.path)

    def still_holds(self, attempt: Attempt) -> bool:
        try:
            return not self.unwatched or self.look(attempt) == self.identity
        except OSError:
            return False


class Content(Fact):
    """A file's bytes, or the names in a directory, have not changed."""

    __slots__ = ("of", "version")

    def __init__(self, paths: "PathResolver", attempt: Attempt, of: Name) -> None:
        super().__init__(paths, attempt)
        self.of = of
        self.version: tuple[int, ...] | None = None

    def retire(self) -> None:
        super().retire()
        if self.of.content is self:
            self.of.content = None

    def look(self, attempt: Attempt) -> tuple[int, ...] | None:
        if self.of.remote:
            return attempt.call_remote(partial(observe.version, remote=True), self.of.path)
        return observe.version(self.of.path)

    def still_holds(self, attempt: Attempt) -> bool:
        return not self.unwatched or (
            self.version is not None and self.look(attempt) == self.version
        )


class PathResolver:
    """Resolves paths, and holds the tree of the names that results depend on."""

    def __init__(self, watcher: Watcher[Node], mounts: MountTable, use_inotify: bool) -> None:
        self.watcher = watcher
        self.mounts = mounts
        self.top: dict[str, Name] = {}  # holds the root directory, while anything needs it
        self.directories: dict[str, Name] = {}  # the watched ones, by their real paths
        self.degraded: set[Name] = set()  # the topmost names that stat checks
        self._no_inotify = watcher.failure if use_inotify else "inotify is switched off"

    def forget_all(self) -> None:
        invalidate(*self.top.values())

    def resolve(self, user: Node, attempt: Attempt, path: str, is_likely: bool = True) -> Name:
        """Where an absolute path leads, or the name at which it fails. `user` depends on that.

        `is_likely` says whether the last name is expected to exist. It affects only the cost.
        """
        if len(path) >= _MAX_PATH:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        current, pending = self._start(user, attempt, path)
        links = 0
        while pending and current.identity.kind == DIRECTORY:
            name = pending.pop()
            if name == "..":
                self._depend_on(user, current)
                # Leaving by `..` takes the permission to search this directory.
                inside = self._step(user, attempt, current, ".")
                link(user, inside)
                may_leave = inside.identity.kind == DIRECTORY
                current = (current.parent or current) if may_leave else inside
            elif name and name != ".":
                to_absence = None if is_likely else len(pending)
                parent, current = current, self._step(user, attempt, current, name, to_absence)
                if target := current.identity.target:
                    link(user, current)
                    if (links := links + 1) > _MAX_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                    pending += target.split("/")[::-1]
                    current = self._step(user, attempt, None, "") if target[0] == "/" else parent
        self._depend_on(user, current)
        if pending and current.identity.kind not in (MISSING, DENIED):
            # A name under something that is no directory cannot exist, so it needs no watch.
            return Name(self, attempt, current, pending.pop())
        return current

    def follow_content(self, user: Node, attempt: Attempt, name: Name) -> None:
        """Make `user` depend on what is in a file or directory. Read it only after this."""
        content = name.content
        if content is None or not verify(content, attempt):
            content = Content(self, attempt, name)
            link(content, name)
            link(user, content)
            if name.unwatched:
                content.unwatched, content.needs_stat = name.unwatched, True
                content.version = content.look(attempt)
            else:
                is_directory = name.identity.kind == DIRECTORY
                events = inotify.LISTING_EVENTS if is_directory else inotify.WRITE_EVENTS
                self._listen(content, name, inotify.CONTENT, events)
            if content.alive:
                name.content = content
        link(user, content)

    def _start(self, user: Node, attempt: Attempt, path: str) -> tuple[Name, list[str]]:
        """A known directory on a path, and the names that follow it, the next one last."""
        pending: list[str] = []
        folder = path
        while len(pending) < _NEAR:
            folder, _, name = folder.rpartition("/")
            pending.append(name)
            if known := self.directories.get(folder):
                return known, pending
        return self._step(user, attempt, None, ""), path.split("/")[::-1]

    def _step(
        self,
        user: Node,
        attempt: Attempt,
        parent: Name | None,
        name: str,
        to_absence: int | None = None,
    ) -> Name:
        """The node of one name in a directory, which is made if it is not known.

        `to_absence` is the number of steps from here to a name that is expected not to exist.
        """
        siblings = parent.children if parent else self.top
        if known := siblings.get(name):
            if not known.needs_stat:
                return known
            if parent:
                link(user, parent)  # keeps the parent alive, should `known` prove stale
            if verify(known, attempt):
                link(user, known)
                return known
        node = Name(self, attempt, parent, name)
        if parent:
            link(node, parent)
        link(user, node)
        if not (to_absence == 0 and self._is_watched_absence(node)):
            self._watch_and_look(node, attempt, _EVENTS.get(to_absence, inotify.IDENTITY_EVENTS))
        if node.needs_stat:
            link(user, node)  # again, to pass that on
        if node.alive:
            siblings[name] = node
            if node.identity.kind == DIRECTORY and not node.needs_stat and name != ".":
                self.directories[node.path] = node
        return node

    def _is_watched_absence(self, node: Name) -> bool:
        """A shortcut for an absent name in a directory whose watch reports new names already."""
        parent = node.parent
        if (
            not (parent and parent.wd and parent.removal_is_heard and node.alive)
            or not parent.events & inotify.ARRIVAL_EVENTS
            or node.remote
            or node.needs_stat
            or observe.identify(node.path).kind != MISSING
        ):
            return False
        self._subscribe(node, parent, node.name)
        return True

    def _watch_and_look(self, node: Name, attempt: Attempt, events: int) -> None:
        """In this order, so that a change after the look is sure to cause an event."""
        parent = node.parent
        if node.file_system in VIRTUAL_FILE_SYSTEMS:
            raise OSError(errno.ENOTSUP, f"files on {node.file_system} cannot be cached")
        reason = self._reason_not_to_watch(node)
        if not reason and node.alive:
            reason = self._watch(node, events)
        node.identity = found = node.look(attempt)
        file_system = self.mounts.by_device.get(found.device, node.file_system)
        if found.device and (file_system != node.file_system or found.hard_linked):
            node.lies_on(file_system)
            reason = reason or self._reason_not_to_watch(node)
        if reason:
            node.unwatched, node.needs_stat = reason, True
            if node.alive and not (parent and parent.unwatched):
                self.degraded.add(node)
        elif (node.wd is None) != (found.kind == MISSING):
            invalidate(node)  # it came or went between the watch and the look
        elif found.kind == DIRECTORY and parent and parent.events & inotify.REMOVAL_EVENTS:
            # The parent reported removals before this one was watched, so none can have passed.
            node.removal_is_heard = True
            self._subscribe(node, parent, node.name)

    def _reason_not_to_watch(self, node: Name) -> str | None:
        if self._no_inotify:
            return self._no_inotify
        if node.file_system not in LOCAL_FILE_SYSTEMS:
            return f"inotify cannot be trusted on {node.file_system}"
        if node.file_system == "overlay" and node.identity.hard_linked:
            # Each open of such a file in a lower layer may get a new inode, without our watch.
            return "inotify cannot be trusted with a hard link on overlay"
        return node.parent.unwatched if node.parent else None

    def _watch(self, node: Name, events: int) -> str | None:
        """Subscribe to all that could change what a name leads to. Returns why that failed."""
        parent = node.parent
        try:
            node.wd = self.watcher.watch(node.path, events)
        except OSError as error:
            if error.errno not in observe.ABSENT_ERRORS or parent is None:
                return _NOT_WATCHED.get(error.errno or 0, error.strerror)
            self._listen_for_removal(parent)
            # This also confirms that the parent is still there, as that call requires.
            self._listen(node, parent, node.name, inotify.ARRIVAL_EVENTS)
            return None
        node.events = events
        self._subscribe(node, node, inotify.IDENTITY)
        if parent and node.path in self.mounts.by_path:
            # The watch is on the mounted root. Another mount namespace can rename the directory
            # beneath it, and only the parent reports that.
            self._listen(node, parent, node.name, inotify.DEPARTURE_EVENTS)
        elif parent and not parent.removal_is_heard:
            # The parent may have been removed and made again, so that this child is in another.
            self._confirm(parent, inotify.IDENTITY_EVENTS)
        return None

    def _depend_on(self, user: Node, node: Name) -> None:
        if node.identity.kind == DIRECTORY and self._listen_for_removal(node):
            self._confirm(node, inotify.IDENTITY_EVENTS)
        link(user, node)

    def _listen_for_removal(self, directory: Name) -> bool:
        """Have the parent report a directory's removal. Its own watch is silent while it is open.

        A directory with a watched child needs none of this, since the child has to go first.
        If this returns True, the directory may have gone unheard, and has to be confirmed.
        """
        if directory.removal_is_heard or directory.unwatched or not directory.parent:
            return False
        directory.removal_is_heard = True
        self._listen(directory, directory.parent, directory.name, inotify.REMOVAL_EVENTS)
        return True

    def _listen(self, fact: Fact, to: Name, subject: str, events: int) -> None:
        if fact.alive and self._confirm(to, events):
            self._subscribe(fact, to, subject)

    def _subscribe(self, fact: Fact, to: Name, subject: str) -> None:
        if fact.alive:
            assert to.wd is not None
            fact.topics.add(self.watcher.subscribe(fact, to.wd, subject))

    def _confirm(self, node: Name, events: int) -> bool:
        """Add events to a name's watch, if its path still leads to the same inode."""
        try:
            if node.alive and self.watcher.watch(node.path, events) == node.wd:
                node.events |= events
                return True
        except OSError:
            pass
        invalidate(node)
        return False
