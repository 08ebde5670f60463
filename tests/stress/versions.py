"""Processes that change files and read them through rcd, and know a stale answer on sight.

Each subject is some files that hold a version number. One process changes it, and posts the number
on a shared board when the change has finished. A call must return no less than the number that was
posted before the call began.
"""

import json
import mmap
import os
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from rcd_client import Client, Layer, Unavailable
from tests.support.files import exchange, save_by_rename, skill, write_tree

PROCESSES = 4
_READS_PER_WRITE = 50
_STOP = -1  # index of the word that ends the run


def overwrite(path, text):
    """In one write, so that no reader sees an empty file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, text.encode())
    os.close(descriptor)


def deep_include(rcd, root):
    def write(number):
        if not number:
            write_tree(root, {"t.md": '{{ include "u.md" }}', "u.md": '{{ include "v.md" }}'})
        overwrite(root / "v.md", f"{number:08}")

    dirs = [str(root / "absent"), str(root)]
    return write, lambda: rcd.render("t.md", dirs)


def override_arrives(rcd, root):
    """Odd versions are in an override, and even ones in what it hides."""

    def write(number):
        if number % 2:
            (root / "high").mkdir(exist_ok=True)
            save_by_rename(root / "high/t.md", f"{number:08}")
        else:
            overwrite(root / "t.md", f"{number:08}")
            (root / "high/t.md").unlink(missing_ok=True)

    dirs = [str(root / "high"), str(root)]
    return write, lambda: rcd.parse("t.md", dirs)


def saved_by_rename(rcd, root):
    def write(number):
        save_by_rename(root / "settings.json", json.dumps({"version": number}))

    directory = str(root)
    return write, lambda: rcd.get_settings(directory)["version"]


def swapped_symlink(rcd, root):
    def write(number):
        overwrite(root / f"{number % 2}.yaml", f"'{number:08}'")
        (root / "next").symlink_to(f"{number % 2}.yaml")
        (root / "next").replace(root / "presets.yaml")

    files = [str(root / "presets.yaml")]
    return write, lambda: rcd.get_presets(files)


def hard_link(rcd, root):
    def write(number):
        overwrite(root / "alias", f"K{number:08}=secret")
        if not number:
            os.link(root / "alias", root / "secrets.env")

    files = [str(root / "secrets.env")]
    return write, lambda: rcd.secret_keys(files)[0][1:]


def swapped_folder(rcd, root):
    def write(number):
        if not number:
            write_tree(root, {"live/s/SKILL.md": "", "next/s/SKILL.md": ""})
        overwrite(root / "next/s/SKILL.md", skill(f"s{number:08}"))
        exchange(root / "next", root / "live")

    roots = [str(root / "live")]
    return write, lambda: rcd.list_skills(roots).skills[0].name[1:]


def changing_listing(rcd, root):
    def write(number):
        save_by_rename(root / f"tool.{number:08}.md", f"{number:08}")
        (root / f"tool.{number - 2:08}.md").unlink(missing_ok=True)

    dirs = [str(root)]
    return write, lambda: rcd.tools_prompt(dirs, "tool.*.md")[-8:]


def system_prompt(rcd, root):
    layers = [Layer.template("t.md", [root])]
    return deep_include(rcd, root)[0], lambda: rcd.system_prompt(layers).text


def memo_of_a_call(rcd, root):
    write, read = deep_include(rcd, root)
    return write, lambda: rcd.memo(root.name, read)


def shared_memo(rcd, root):
    file = root / "v.md"
    files = [str(file)]
    write = deep_include(rcd, root)[0]
    return write, lambda: rcd.memo("shared", file.read_text, files=files, shared=True)


SUBJECTS = (
    *(deep_include, override_arrives, saved_by_rename, swapped_symlink, hard_link),
    *(swapped_folder, changing_listing, system_prompt, memo_of_a_call, shared_memo),
)


def _subjects(rcd, root):
    return [subject(rcd, root / subject.__name__) for subject in SUBJECTS]


def _board(root):
    with (root / "board").open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")


def _work(root, process, quota):
    board, chance, counts = _board(root), random.Random(process), Counter()
    subjects = _subjects(Client(autostart=False, timeout=60), root)
    everything = range(len(subjects))
    known = [0] * len(subjects)

    def check(index):
        least = board[index]
        got = int(subjects[index][1]())
        counts["reads"] += 1
        counts["just after a write"] += least > known[index]
        known[index] = least
        if not least <= got <= board[index] + 1:
            counts["stale"] += 1
            counts[f"stale in {SUBJECTS[index].__name__}"] += 1

    while counts["reads"] < quota and not board[_STOP]:
        mine = chance.choice(everything[process::PROCESSES])
        subjects[mine][0](board[mine] + 1)
        board[mine] += 1
        counts["writes"] += 1
        try:
            # Straight away the event is in the queue; a little later the daemon is reading it.
            until = time.perf_counter() + chance.choice((0, 1)) * chance.uniform(0, 200e-6)
            while time.perf_counter() < until:
                pass
            check(mine)
            for index in chance.choices(everything, k=_READS_PER_WRITE - 1):
                check(index)
        except Unavailable:
            counts["unavailable"] += 1
            time.sleep(0.02)
    print(json.dumps(counts))


@contextmanager
def running(daemon, root, reads=None):
    """Work until so many reads are checked, or else until the block ends. Yields the counts."""
    write_tree(root, {"board": bytes(8 * (len(SUBJECTS) + 1))})
    for subject, (write, _) in zip(SUBJECTS, _subjects(None, root), strict=True):
        (root / subject.__name__).mkdir()
        write(0)
    quota = -(-reads // PROCESSES) if reads else sys.maxsize
    options = {"cwd": Path(__file__).parents[2], "env": daemon.env, "stdout": subprocess.PIPE}
    workers = [
        subprocess.Popen([sys.executable, "-m", __name__, root, str(number), str(quota)], **options)
        for number in range(PROCESSES)
    ]
    counts = Counter()
    try:
        yield counts
        _board(root)[_STOP] = not reads
        for worker in workers:
            output = worker.communicate()[0]
            assert worker.returncode == 0
            counts.update(json.loads(output))
    finally:
        for worker in workers:
            with worker:
                worker.kill()


if __name__ == "__main__":
    _work(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
