"""A small tree with files for every area, and seeded random changes to it."""

import itertools
import os
import random
import shutil
import subprocess

from tests.support.files import exchange, save_by_rename, skill, write_tree

# The # stands for a version number of fixed width, so an edit keeps a file's size.
_CONTENTS = {
    "t.md": 't# {{v}} {{if v}}{{ include "inc.md" }}{{endif}} {{ include original }}',
    "inc.md": "inc#",
    "tool.x.md": 'x# {{ include "inc.md" }}',
    "SKILL.md": skill("s#"),
    "settings.json": '{"stored": "#"}',
    ".env": "APP_LEVEL=#",
    "secrets.env": "KEY#=value",
    "p.yaml": "preset: v#",
}
_NAMES = list(_CONTENTS)
_FOLDERS = ("a", "b", "a/s", "b/s", "link", "spare")
_versions = itertools.count()


def _content(name):
    return _CONTENTS[name].replace("#", f"{next(_versions):07}")


def plant(root):
    for folder, names in (("b", _NAMES), ("a/s", _NAMES), ("spare", _NAMES[::2])):
        write_tree(root / folder, {name: _content(name) for name in names})
    (root / "link").symlink_to("a/s")


def attempt(function, *args):
    """The result, or the number of the error."""
    try:
        return function(*args)
    except OSError as error:
        return error.errno


class Changes:
    """Changes the tree at `back`, which readers see at `front`. A failure gets the list of them."""

    def __init__(self, back, front, seed):
        self._back, self._front = back, front
        self._chance = random.Random(seed)
        self._held, self._made = [], [f"seed {seed}"]

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error:
            error.add_note("\n".join(self._made))
        for descriptor in self._held:
            os.close(descriptor)
        subprocess.run(["chmod", "-R", "u+rwx", self._back], check=True)

    def make_some(self):
        choose, left = self._chance.choice, self._chance.choice((1, 1, 2, 4))
        of_files = (self._write, self._write_keeping_times, self._save, self._hard_link)
        of_any = (os.replace, exchange, self._symlink, self._delete, self._chmod, self._make_folder)
        for _ in range(100):  # many changes are impossible
            change = choose(of_files + of_any)
            name = choose(_NAMES) if change in of_files or choose((True, False)) else ""
            path, other = (
                self._back / folder / name for folder in self._chance.sample(_FOLDERS, 2)
            )
            if (detail := attempt(change, path, other)) is None or isinstance(detail, str):
                self._made.append(f"{change.__name__} {path} {detail or other}")
                if not (left := left - 1):
                    break
        self._made.append("check")

    def _write(self, path, _):
        path.write_text(_content(path.name))

    def _write_keeping_times(self, path, _):
        before = path.stat()
        path.write_text(_content(path.name))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def _save(self, path, _):
        save_by_rename(path, _content(path.name))

    def _hard_link(self, path, other):
        self._put(path, lambda new: os.link(other, new, follow_symlinks=False))

    def _symlink(self, path, other):
        relative = os.path.relpath(other, path.parent)
        target = self._chance.choice((relative, str(self._front / other.relative_to(self._back))))
        self._put(path, lambda new: new.symlink_to(target))
        return target

    def _put(self, path, make):
        new = self._back / "new"
        try:
            make(new)
            new.replace(path)
        finally:
            new.unlink(missing_ok=True)

    def _delete(self, path, _):
        if is_held := self._chance.choice((True, False)):  # which delays the kernel's report
            self._held.append(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        return "held open" * is_held

    def _chmod(self, path, _):
        path.chmod(mode := self._chance.choice((0o700, 0o700, 0o700, 0, 0o300, 0o600)))
        return oct(mode)

    def _make_folder(self, path, _):
        path.mkdir()
        names = self._chance.sample(_NAMES, self._chance.choice((0, 5)))
        write_tree(path, {name: _content(name) for name in names})
        return " ".join(names)
