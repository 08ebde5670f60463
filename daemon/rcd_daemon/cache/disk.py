"""The one way in which an area reads files. It records what the result depends on."""

import errno
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from rcd_daemon.cache import graph
from rcd_daemon.cache.observe import DENIED, DIRECTORY, FILE, LINK, MISSING, OPEN_FLAGS
from rcd_daemon.cache.paths import Name
from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded, NotFound, RcdError

if TYPE_CHECKING:
    from rcd_daemon.cache.store import Entry, Store

P = ParamSpec("P")
T = TypeVar("T")

# Parsing more than this would hold up the event loop.
_LOOP_BYTES = 64 * 1024
# These say something about the files, so the error is cached like any result. Others pass.
_LASTING_ERRORS = (errno.EACCES, errno.ELOOP, errno.EPERM)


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

    def follow(self, path: str) -> None:
        """Depend on what is in a file or directory, or on its absence, without reading it."""
        with suppress(BadFile):  # the obstacle is recorded, and whoever reads the path meets it
            self._resolve(path, content=True)

    def read_text(self, path: str, keep_bom: bool = False) -> str:
        """A regular file's text, without a byte-order mark and with LF line ends."""
        name, encoding = self._expect(path, FILE), "utf-8" if keep_bom else "utf-8-sig"
        try:
            with open(os.open(name.path, OPEN_FLAGS), encoding=encoding) as file:
                size = os.fstat(file.fileno()).st_size
                if size > _LOOP_BYTES:
                    self.leave_loop()
                text = file.read(limits.FILE_BYTES + 1) if size <= limits.FILE_BYTES else None
        except OSError as error:
            raise self._failure(path, error) from None
        except UnicodeDecodeError as error:
            # The exception's own text quotes the file, which may hold secrets.
            line = error.object.count(b"\n", 0, error.start) + 1
            raise BadFile(f"{path}, line {line}: not valid UTF-8; save it as UTF-8") from None
        if text is None or len(text) > limits.FILE_BYTES:
            raise LimitExceeded(f"{path}: a file may have {limits.FILE_BYTES >> 20} MiB at most")
        return text

    def list(self, path: str) -> list[tuple[str, str]]:
        """A directory's names, sorted, each with DIRECTORY, LINK or, for all else, FILE."""
        name = self._expect(path, DIRECTORY)
        found: list[tuple[str, str]] = []
        try:
            with os.scandir(name.path) as children:
                for child in children:
                    kind = LINK if child.is_symlink() else DIRECTORY if child.is_dir() else FILE
                    found.append((child.name, kind))
                    if len(found) > limits.SCAN_NAMES:
                        raise LimitExceeded(f"{path}: more than {limits.SCAN_NAMES:,} names")
                    self._run.leave_loop_if_slow()
        except OSError as error:
            raise self._failure(path, error) from None
        return sorted(found)

    def leave_loop(self) -> None:
        """Say that slow work follows. The function may be started again, in a thread."""
        self._run.leave_loop()

    def leave_loop_if_slow(self) -> None:
        self._run.leave_loop_if_slow()

    def do_not_cache(self) -> None:
        with self._run.lock:
            graph.invalidate(self._entry)

    def _resolve(self, path: str, content: bool) -> Name:
        self._run.leave_loop_if_slow()
        paths = self._store.paths
        try:
            with self._run.lock:
                name = paths.resolve(self._entry, self._run, path)
                if content and name.identity.kind in (FILE, DIRECTORY):
                    paths.follow_content(self._entry, self._run, name)
        except OSError as error:
            raise self._failure(path, error) from None
        except ValueError:
            raise BadFile(f"{path!r} is not a possible file name") from None
        if name.identity.kind == DENIED:
            raise BadFile(f"{path}: {os.strerror(errno.EACCES)}")
        return name

    def _expect(self, path: str, kind: str) -> Name:
        name = self._resolve(path, content=True)
        found = name.identity.kind
        if found == MISSING:
            raise NotFound(f"{path}: no such {kind}")
        if found != kind:
            wanted = "regular file" if kind == FILE else kind
            raise BadFile(f"{path} is a {found}, not a {wanted}")
        if name.remote:
            self._run.leave_loop(may_hang=True)
        self._store.areas[self._run.area].reads += 1
        return name

    def _failure(self, path: str, error: OSError) -> RcdError:
        if error.errno not in _LASTING_ERRORS:
            self.do_not_cache()
        kind = NotFound if error.errno == errno.ENOENT else BadFile
        return kind(f"{path}: {error.strerror}")
