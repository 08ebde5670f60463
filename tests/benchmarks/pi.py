"""Pi: uncached tokens over ten read-file turns, with 31 skills and a changing overview.

Real Pi talks to a simulated cache: the longest common prefix, at four bytes a token, in blocks of
64. To compare with pi-cache-guardian too, set PI_CACHE_GUARDIAN to its `cache-guardian.ts`.
"""

import os
import tempfile
from pathlib import Path

from tests.benchmarks.harness import Row, Skip
from tests.hosts.pi import driver
from tests.support.daemon import Daemon

TURNS, SKILLS = 10, 31


def uncached(daemon, extension=None, *, last=True, api=driver.CHAT, **env):
    """Also checks that rcd delivered each change, and each description that it is to keep."""
    with (
        # A skill's path is in the prompt, so its length should be the same in every run.
        tempfile.TemporaryDirectory(prefix="pi-", dir="/tmp") as root,
        driver.Home(Path(root), daemon, api, step=64) as home,
    ):
        descriptions = home.add_skills(SKILLS)
        ours = extension == "rcd"
        order = [driver.OTHER, *([home.extension if ours else extension] if extension else [])]
        pi = home.start(extensions=order if last else order[::-1], **env)
        for turn in range(TURNS):
            told = driver.in_force(pi.work(turn))
            kept = descriptions.keys() if env else descriptions.values()
            assert not ours or all(part in told for part in (driver.overview(turn), *kept))
        assert len(home.requests) == 2 * TURNS
        return sum(written + rest for _, written, rest in home.provider.counts)


def rows():
    if reason := driver.missing():
        raise Skip(reason)
    with Daemon() as daemon:
        daemon.start()
        bare = uncached(daemon)
        guardian = os.environ.get("PI_CACHE_GUARDIAN")
        for last, place in ((True, "last"), (False, "first")):
            what = f"Loaded {place}"
            ours = uncached(daemon, "rcd", last=last)
            yield Row(what, "Pi", ours, "bare Pi", bare, 3.8, "tokens")
            if guardian:
                theirs = uncached(daemon, os.path.abspath(guardian), last=last)
                yield Row(what, "Pi", ours, f"cache-guardian, loaded {place}", theirs, 1, "tokens")
            names = uncached(daemon, "rcd", last=last, PI_CACHE_GUARD_SKILLS="names")
            yield Row(f"{what}, names-only skills", "Pi", names, "bare Pi", bare, 4.5, "tokens")
        ours, bare = (uncached(daemon, name, api=driver.ANTHROPIC) for name in ("rcd", None))
        yield Row("Anthropic's API, counting writes", "Pi", ours, "bare Pi", bare, None, "tokens")
