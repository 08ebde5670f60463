"""Every area computed afresh, with the kernel resolving the paths and no cache in between."""

import os
import stat

from rcd_daemon.cache.observe import DIRECTORY, FILE, LINK, MISSING
from rcd_daemon.server.dispatch import function_of
from rcd_protocol import messages, methods
from rcd_protocol.errors import BadFile, NotFound


def compute(method, **args):
    return messages.unpack(messages.pack(function_of(methods.find(method))(_PlainDisk(), **args)))


class _PlainDisk:
    def use(self, part, *args):
        return getattr(_PlainDisk, part.__name__, part)(self, *args)

    def locate(self, path):
        try:
            mode = os.stat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return MISSING, path
        except OSError as error:
            raise BadFile(f"{path}: {error.strerror}") from None
        return DIRECTORY if stat.S_ISDIR(mode) else FILE, os.path.realpath(path)

    def exists(self, path, is_likely=True):
        return self.locate(path)[0] != MISSING

    def read_text(self, path, keep_bom=False):
        with self._open(path, FILE, open) as file:
            return file.read()

    def list(self, path):
        with self._open(path, DIRECTORY, os.scandir) as children:
            return sorted(
                (child.name, LINK if child.is_symlink() else DIRECTORY if child.is_dir() else FILE)
                for child in children
            )

    def _open(self, path, kind, how):
        found = self.locate(path)[0]
        if found == MISSING:
            raise NotFound(f"{path}: no such {kind}")
        if found != kind:
            raise BadFile(f"{path} is a {found}, not a {'regular file' if kind == FILE else kind}")
        try:
            return how(path)
        except OSError as error:
            raise BadFile(f"{path}: {error.strerror}") from None

    def follow(self, *_):
        pass

    leave_loop = leave_loop_if_slow = do_not_cache = follow
