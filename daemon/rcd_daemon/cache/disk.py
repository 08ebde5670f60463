"""The one way in which an area reads files. It records what the result depends on."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from rcd_daemon.cache import graph
from rcd_daemon.cache.observe import DENIED, DIRECTORY, FILE, LINK, MISSING, OPEN_FLAGS, kind_of
from rcd_daemon.cache.paths import Name, PathResolver
from rcd_daemon.cache.store import CallKey, Entry, EntryStore
from rcd_protocol import limits, messages
from rcd_protocol.errors import BadFile, LimitExceeded, NotFound, RcdError

Args = TypeVarTuple("Args")
T = TypeVar("T")

# Parsing more than this would hold up the event loop.
_LOOP_BYTES = 64 * 1024
_PAGE_BYTES = 4096


class PartKey(NamedTuple):
    """What a part is stored under."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


def fetch(
    store: EntryStore,
    paths: PathResolver,
    attempt: graph.Attempt,
    key: CallKey | PartKey,
    compute: Callable[["Disk"], object],
    user: Entry | None = None,
) -> Entry:
    """The entry under `key`, computed if need be. It is dead if its files changed meanwhile.

    For a part, `user` is the entry that comes to depend on it. `compute` runs without the lock.
    """
    with store.lock:
        if entry := store.find(key, attempt):
            if user:
                graph.link(user, entry)
            else:
                entry.stats.hits += 1
            return entry
        entry = Entry(store, key, attempt, is_part=user is not None)
        entry.computing = True
    try:
        attempt.leave_loop_if_slow()
        size = len(messages.pack(key.args if isinstance(key, PartKey) else key))
        size += _fill(entry, compute, Disk(store, paths, entry, attempt))
    except BaseException:
        with store.lock:
            entry.computing = False
            graph.invalidate(entry)
            graph.release(entry)
            if user:  # it may catch this and cache it, with no dependency on what caused it
                graph.invalidate(user)
        raise
    with store.lock:
        entry.computing = False
        if user:
            graph.link(user, entry)
        else:
            entry.stats.misses += 1
        store.add(entry, size)
    return entry


def _fill(entry: Entry, compute: Callable[["Disk"], object], disk: "Disk") -> int:
    """Give the entry its value or error, and return about how much memory that takes."""
    try:
        value = compute(disk)
    except RcdError as error:
        entry.error = type(error)(*error.args)  # without the frames, which hold file contents
        return len(str(error))
    packed = messages.pack(value)
    if entry.is_part:
        entry.value = value
        return 2 * len(packed)
    entry.packed = packed
    return len(packed)


class Disk:
    """The files, as one entry sees them while it is computed."""

    __slots__ = ("_attempt", "_entry", "_paths", "_store")

    def __init__(
        self, store: EntryStore, paths: PathResolver, entry: Entry, attempt: graph.Attempt
    ) -> None:
        self._store = store
        self._paths = paths
        self._entry = entry
        self._attempt = attempt

    def use(self, part: Callable[["Disk", *Args], T], *args: *Args) -> T:
        """The result of another cached function. It is shared, so do not change it."""
        key = PartKey(part, args)
        entry = fetch(
            self._store,
            self._paths,
            self._attempt,
            key,
            lambda disk: part(disk, *args),
            self._entry,
        )
        if entry.error:
            raise type(entry.error)(*entry.error.args)
        return entry.value  # type: ignore[no-any-return]

    def locate(self, path: str) -> tuple[str, str]:
        """What a path leads to (FILE, DIRECTORY, MISSING, ...), and its real path."""
        name = self._resolve(path, content=False)
        return name.identity.kind, name.path

    def exists(self, path: str, is_likely: bool = True) -> bool:
        """`is_likely` is the answer that is expected. It affects only the cost."""
        return self._resolve(path, False, is_likely).identity.kind != MISSING

    def follow(self, path: str, content: bool = True) -> None:
        """Depend on what is at a path, or on its absence, for someone else who will read it.

        Without `content`, only on what the path leads to.
        """
        try:
            name = self._resolve(path, content)
            if name.unwatched and name.parent and not (content and name.content):
                # Stat cannot see that a name came and went meanwhile, except in its directory.
                self._resolve(name.parent.path, content=True)
        except BadFile:  # the other reader may succeed, and nothing watches what it then reads
            self.do_not_cache()

    def read_text(self, path: str, keep_bom: bool = False) -> str:
        """A regular file's text, without a byte-order mark and with LF line ends."""
        with self._open(path, FILE) as (descriptor, size):
            if size > _LOOP_BYTES:
                self.leave_loop()
            data = _read(descriptor, size) if size <= limits.FILE_BYTES else None
        if data is None or len(data) > limits.FILE_BYTES:
            raise LimitExceeded(f"{path}: a file may have {limits.FILE_BYTES >> 20} MiB at most")
        try:
            text = data.decode()
        except UnicodeDecodeError as error:
            # The exception's own text quotes the file, which may hold secrets.
            line = data.count(b"\n", 0, error.start) + 1
            raise BadFile(f"{path}, line {line}: not valid UTF-8; save it as UTF-8") from None
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return text if keep_bom else text.removeprefix("\ufeff")

    def list(self, path: str) -> list[tuple[str, str]]:
        """A directory's names, sorted, each with DIRECTORY, LINK or, for all else, FILE."""
        found: list[tuple[str, str]] = []
        with self._open(path, DIRECTORY) as (descriptor, _), os.scandir(descriptor) as children:
            for child in children:
                kind = LINK if child.is_symlink() else DIRECTORY if child.is_dir() else FILE
                found.append((child.name, kind))
                if len(found) > limits.SCAN_NAMES:
                    raise LimitExceeded(f"{path}: more than {limits.SCAN_NAMES:,} names")
                self._attempt.leave_loop_if_slow()
        return sorted(found)

    def leave_loop(self) -> None:
        """Say that slow work follows. The function may be started again, in a thread."""
        self._attempt.leave_loop()

    def leave_loop_if_slow(self) -> None:
        self._attempt.leave_loop_if_slow()

    def do_not_cache(self) -> None:
        self._forget(self._entry)

    def _resolve(self, path: str, content: bool, is_likely: bool = True) -> Name:
        self._attempt.leave_loop_if_slow()
        paths = self._paths
        try:
            with self._attempt.lock:
                name = paths.resolve(self._entry, self._attempt, path, is_likely)
                if content and name.identity.kind in (FILE, DIRECTORY):
                    paths.follow_content(self._entry, self._attempt, name)
        except OSError as error:
            # A symlink loop ends only when a watched link changes. Other errors end unannounced.
            if error.errno != errno.ELOOP:
                self.do_not_cache()
            raise _failure(path, error) from None
        except ValueError:
            raise BadFile(f"{path!r} is not a possible file name") from None
        if name.identity.kind == DENIED:
            raise BadFile(f"{path}: {os.strerror(errno.EACCES)}")
        return name

    @contextmanager
    def _open(self, path: str, kind: str) -> Iterator[tuple[int, int]]:
        """A descriptor and a size. If the file was swapped after its lookup, nothing is cached."""
        name = self._resolve(path, content=True)
        _expect(path, kind, name.identity.kind)
        if name.remote:
            self._attempt.leave_loop(may_hang=True)
        self._store.areas[self._attempt.area].reads += 1
        descriptor = None
        try:
            descriptor = os.open(name.path, OPEN_FLAGS)
            found = os.fstat(descriptor)
            if not name.identity.describes(found):
                self._forget(name)
                _expect(path, kind, kind_of(found))
            yield descriptor, found.st_size
        except RcdError:  # some are OSErrors too
            raise
        except OSError as error:
            self._forget(self._entry if error.errno == errno.EACCES else name)
            raise _failure(path, error) from None
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _forget(self, node: graph.Node) -> None:
        with self._attempt.lock:
            graph.invalidate(node)


def _read(descriptor: int, size: int) -> bytearray:
    """To the file's end, or just past the limit if it is growing. `open` would take far longer."""
    data = bytearray()
    # Not the limit at once: allocating that much for each small file fragments the heap.
    while len(data) <= limits.FILE_BYTES and (more := os.read(descriptor, max(size, _PAGE_BYTES))):
        data += more
    return data


def _expect(path: str, kind: str, found: str) -> None:
    if found == MISSING:
        raise NotFound(f"{path}: no such {kind}")
    if found != kind:
        raise BadFile(f"{path} is a {found}, not a {'regular file' if kind == FILE else kind}")


def _failure(path: str, error: OSError) -> RcdError:
    kind = NotFound if error.errno == errno.ENOENT else BadFile
    return kind(f"{path:.4096}: {error.strerror}")
