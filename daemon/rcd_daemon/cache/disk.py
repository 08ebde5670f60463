"""The one way in which an area reads files. It records what the result depends on."""

import errno
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from rcd_daemon.cache import graph
from rcd_daemon.cache.observe import DENIED, DIRECTORY, FILE, LINK, MISSING, OPEN_FLAGS, kind_of
from rcd_daemon.cache.paths import Name
from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded, NotFound, RcdError

if TYPE_CHECKING:
    from rcd_daemon.cache.store import Entry, Store

P = ParamSpec("P")
T = TypeVar("T")

# Parsing more than this would hold up the event loop.
_LOOP_BYTES = 64 * 1024


class Disk:
    __slots__ = ("_entry", "_run", "_store")

    def __init__(self, store: "Store", entry: "Entry", run: graph.Run) -> None:
        self._store = store
        self._entry = entry
        self._run = run

    def use(self, part: Callable[Concatenate["Disk", P], T], *args: P.args, **_: P.kwargs) -> T:
        """The result of another cached function. It is shared, so do not change it."""
        key: Hashable = (part, *args)
        entry = self._store.fetch(key, part, args, self._run, self._entry)
        if entry.error:
            raise type(entry.error)(*entry.error.args)
        return entry.value  # type: ignore[no-any-return]

    def locate(self, path: str) -> tuple[str, str]:
        """What a path leads to (FILE, DIRECTORY, MISSING, ...), and its real path."""
        name = self._resolve(path, content=False)
        return name.identity.kind, name.path

    def exists(self, path: str) -> bool:
        return self.locate(path)[0] != MISSING

    def follow(self, path: str, content: bool = True) -> None:
        """Depend on what is at a path, or on its absence, for someone else who will read it.

        Without `content`, only on what the path leads to.
        """
        try:
            name = self._resolve(path, content)
            if name.unwatched and name.parent and not (content and name.content):
                # Stat cannot see that a name came and went meanwhile, except in its directory.
                self._resolve(name.parent.path, content=True)
        except BadFile:  # that reader may get past the obstacle
            self.do_not_cache()

    def read_text(self, path: str, keep_bom: bool = False) -> str:
        """A regular file's text, without a byte-order mark and with LF line ends."""
        encoding = "utf-8" if keep_bom else "utf-8-sig"
        try:
            with (
                self._open(path, FILE) as (descriptor, size),
                open(descriptor, encoding=encoding, closefd=False) as file,
            ):
                if size > _LOOP_BYTES:
                    self.leave_loop()
                # Not read(limit): allocating that much for each small file fragments the heap.
                text = file.read() if size <= limits.FILE_BYTES else None
        except UnicodeDecodeError as error:
            # The exception's own text quotes the file, which may hold secrets.
            line = error.object.count(b"\n", 0, error.start) + 1
            raise BadFile(f"{path}, line {line}: not valid UTF-8; save it as UTF-8") from None
        if text is None or len(text) > limits.FILE_BYTES:
            raise LimitExceeded(f"{path}: a file may have {limits.FILE_BYTES >> 20} MiB at most")
        return text

    def list(self, path: str) -> list[tuple[str, str]]:
        """A directory's names, sorted, each with DIRECTORY, LINK or, for all else, FILE."""
        found: list[tuple[str, str]] = []
        with self._open(path, DIRECTORY) as (descriptor, _), os.scandir(descriptor) as children:
            for child in children:
                kind = LINK if child.is_symlink() else DIRECTORY if child.is_dir() else FILE
                found.append((child.name, kind))
                if len(found) > limits.SCAN_NAMES:
                    raise LimitExceeded(f"{path}: more than {limits.SCAN_NAMES:,} names")
                self._run.leave_loop_if_slow()
        return sorted(found)

    def leave_loop(self) -> None:
        """Say that slow work follows. The function may be started again, in a thread."""
        self._run.leave_loop()

    def leave_loop_if_slow(self) -> None:
        self._run.leave_loop_if_slow()

    def do_not_cache(self) -> None:
        self._forget(self._entry)

    def _resolve(self, path: str, content: bool) -> Name:
        self._run.leave_loop_if_slow()
        paths = self._store.paths
        try:
            with self._run.lock:
                name = paths.resolve(self._entry, self._run, path)
                if content and name.identity.kind in (FILE, DIRECTORY):
                    paths.follow_content(self._entry, self._run, name)
        except OSError as error:
            if error.errno != errno.ELOOP:  # which lasts as long as its symlinks; others may pass
                self.do_not_cache()
            raise _failure(path, error) from None
        except ValueError:
            raise BadFile(f"{path!r} is not a possible file name") from None
        if name.identity.kind == DENIED:
            raise BadFile(f"{path}: {os.strerror(errno.EACCES)}")
        return name

    @contextmanager
    def _open(self, path: str, kind: str) -> Iterator[tuple[int, int]]:
        """A descriptor and a size. If they are not of what the walk found, nothing is cached."""
        name = self._resolve(path, content=True)
        _expect(path, kind, name.identity.kind)
        if name.remote:
            self._run.leave_loop(may_hang=True)
        self._store.areas[self._run.area].reads += 1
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
        with self._run.lock:
            graph.invalidate(node)


def _expect(path: str, kind: str, found: str) -> None:
    if found == MISSING:
        raise NotFound(f"{path}: no such {kind}")
    if found != kind:
        raise BadFile(f"{path} is a {found}, not a {'regular file' if kind == FILE else kind}")


def _failure(path: str, error: OSError) -> RcdError:
    kind = NotFound if error.errno == errno.ENOENT else BadFile
    return kind(f"{path:.4096}: {error.strerror}")
