"""Who wants to hear of which inotify events."""

import errno
import logging
import os
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, TypeVar

from inotify_simple import INotify, flags

log = logging.getLogger(__name__)

Subscriber = TypeVar("Subscriber", bound=Hashable)
Topic = tuple[int, str]  # a watch descriptor, and one of the subjects below or a child's name

# The subjects that concern the watched inode itself. Neither can be a file's name.
IDENTITY = ""  # the inode was moved, unlinked, unmounted, or had its permissions changed
CONTENT = "/"  # a file's bytes, or the names in a directory

# A watch asks for no more than its subscribers need: every event sends clients to the daemon.
IDENTITY_EVENTS = int(flags.MOVE_SELF | flags.DELETE_SELF | flags.ATTRIB)
WRITE_EVENTS = int(flags.MODIFY | flags.CLOSE_WRITE)  # mmap reports only the latter
ARRIVAL_EVENTS = int(flags.CREATE | flags.MOVED_TO)
REMOVAL_EVENTS = int(flags.DELETE)
DEPARTURE_EVENTS = int(flags.MOVED_FROM)
LISTING_EVENTS = ARRIVAL_EVENTS | REMOVAL_EVENTS | DEPARTURE_EVENTS

# Without MASK_ADD the kernel empties the mask while it replaces it, and events are lost.
_ALWAYS = int(flags.MASK_ADD | flags.DONT_FOLLOW)
_OVERFLOW = int(flags.Q_OVERFLOW)


def folded(name: str) -> str:
    """Some directories ignore case or normal form, and report a name as its creator spelled it."""
    return unicodedata.normalize("NFD", name).casefold()


class Watcher(Generic[Subscriber]):
    def __init__(self, max_watches: int) -> None:
        self._max_watches = max_watches
        # One inode has one descriptor, however many paths lead to it.
        self._watches: dict[int, dict[str, set[Subscriber]]] = {}
        self._unwanted: set[int] = set()
        self._inotify: INotify | None = None
        self.failure: str | None = None  # why nothing can be watched
        try:
            self._inotify = INotify(nonblocking=True)
        except OSError as error:
            self.failure = f"inotify is not to be had: {error.strerror}"
            log.warning("%s; files are checked by stat", self.failure)

    def __len__(self) -> int:
        return len(self._watches)

    def fileno(self) -> int | None:
        return self._inotify.fileno() if self._inotify else None

    def watch(self, path: str, events: int) -> int:
        """The watch descriptor of the inode at `path`. It lasts only if someone subscribes."""
        assert self._inotify
        wd: int = self._inotify.add_watch(path, events | _ALWAYS)
        if wd not in self._watches:
            if len(self._watches) - len(self._unwanted) >= self._max_watches:
                self._remove(wd)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._watches[wd] = {}
            self._unwanted.add(wd)
        return wd

    def subscribe(self, subscriber: Subscriber, wd: int, subject: str) -> Topic:
        subject = folded(subject)
        self._watches[wd].setdefault(subject, set()).add(subscriber)
        self._unwanted.discard(wd)
        return wd, subject

    def unsubscribe(self, subscriber: Subscriber, topic: Topic) -> None:
        wd, subject = topic
        subjects = self._watches[wd]
        subjects[subject].discard(subscriber)
        if not subjects[subject]:
            del subjects[subject]
            if not subjects:
                self._unwanted.add(wd)

    def sweep(self) -> bool:
        """Remove the watches that nobody needs, if any. Publish their entries' end before this."""
        any_removed = bool(self._unwanted)
        while self._unwanted:
            wd = self._unwanted.pop()
            del self._watches[wd]
            self._remove(wd)
        return any_removed

    def read(self) -> set[Subscriber] | None:
        """Whom the queued events concern, or None if the queue overflowed and some are lost."""
        assert self._inotify
        concerned: set[Subscriber] = set()
        for wd, mask, _, name in self._inotify.read(timeout=0):
            if mask & _OVERFLOW:
                return None
            subjects = self._watches.get(wd)
            if not subjects:
                continue  # a late event of a removed watch
            if not name:
                concerned.update(subjects.get(IDENTITY if mask & ~WRITE_EVENTS else CONTENT, ()))
            elif mask & LISTING_EVENTS:  # a child's other events come through its own watch
                concerned.update(subjects.get(folded(name), ()), subjects.get(CONTENT, ()))
        return concerned

    def _remove(self, wd: int) -> None:
        assert self._inotify
        with suppress(OSError):  # the kernel has removed it, if the inode is gone
            self._inotify.rm_watch(wd)
