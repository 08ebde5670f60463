"""Writers and readers in several processes at once. `-s` shows the counts."""

import pytest

from tests.stress import versions
from tests.stress.variants import VARIANTS, assert_no_error_logged, started


def assert_none_stale(variant, root, reads):
    with started(variant) as daemon:
        with versions.running(daemon, root, reads) as counts:
            pass
        areas = daemon.client().status()["areas"].values()
        counts["behind the fence"] = sum(area["client_hits"] for area in areas)
        assert_no_error_logged(daemon)
    print(f"\n{variant}: {dict(counts)}")
    assert (counts["stale"], counts["unavailable"]) == (0, 0), counts
    assert counts["reads"] >= reads
    assert counts["just after a write"] >= reads // 50
    return counts


def test_no_read_is_stale(tmp_path, long):
    counts = assert_none_stale("inotify", tmp_path, 10_000_000 if long else 60_000)
    assert counts["behind the fence"] > counts["reads"] // 4


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "inotify"])
def test_nor_on_the_rarer_paths(tmp_path, long, variant):
    assert_none_stale(variant, tmp_path, 20_000 if long else 2000)


def test_the_readers_do_notice_a_daemon_that_publishes_nothing(tmp_path):
    fault = "store.Publisher.publish_drop = lambda *_: None"
    with started("inotify", fault) as daemon, versions.running(daemon, tmp_path, 4000) as counts:
        pass
    assert counts["stale"] > 0
