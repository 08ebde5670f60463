"""What the cache keeps, gives up and shares."""

import threading
from pathlib import Path

import pytest

from rcd_client import BadFile, LimitExceeded
from tests.support.daemon import Daemon
from tests.support.files import counting, recomputing, skill, write_tree


def kernel_watches(daemon):
    infos = Path(f"/proc/{daemon.process.pid}/fdinfo").iterdir()
    return sum(info.read_text().count("inotify wd:") for info in infos)


def test_watches_go_with_their_last_dependent(daemon, rcd, tmp_path):
    write_tree(tmp_path, {"a/t.md": "a", "b/t.md": "b"})
    rcd.render("t.md", [tmp_path / "a"])
    for_one = rcd.status()["watches"]
    rcd.render("t.md", [tmp_path / "b"])
    assert rcd.status()["watches"] == kernel_watches(daemon) == for_one + 2
    (tmp_path / "b").rename(tmp_path / "c")
    assert rcd.status()["watches"] == kernel_watches(daemon) == for_one
    assert rcd.clear() == 1
    assert rcd.status()["watches"] == kernel_watches(daemon) == 0
    assert rcd.status()["areas"]["templates"]["bytes"] == 0
    (tmp_path / "a/t.md").write_text("changed while unwatched")
    assert rcd.render("t.md", [tmp_path / "a"]) == "changed while unwatched"


def test_one_off_results_do_not_push_out_one_that_is_hot_in_a_client(tmp_path):
    write_tree(tmp_path, {"hot.md": "hot", "once.md": "{{now}}"})
    with Daemon("[cache]\nmax_megabytes = 1").start() as daemon, daemon.raw() as raw:
        rcd = daemon.client()
        for _ in range(2):
            rcd.render("hot.md", [tmp_path])
        with counting(rcd, "templates") as grown:
            for number in range(2000):
                variables = {"now": f"{number:01000}"}
                raw.call("render", name="once.md", dirs=[str(tmp_path)], variables=variables)
            rcd.render("hot.md", [tmp_path])
        assert (grown["client_hits"], grown["misses"], grown["reads"]) == (1, 2000, 1)
        assert grown["evictions"] > 1500
        assert rcd.status()["areas"]["templates"]["bytes"] <= 1 << 20


def test_a_copy_of_an_evicted_entry_does_not_go_stale(tmp_path):
    write_tree(tmp_path, {f"{n}.md": f"{n:010000}" for n in range(100)})
    with Daemon("[cache]\nmax_megabytes = 1").start() as daemon:
        rcd = daemon.client()
        for text in (None, "new"):
            for n in range(100):
                assert rcd.render(f"{n}.md", [tmp_path]) == (text or f"{n:010000}")
            write_tree(tmp_path, {f"{n}.md": "new" for n in range(100)})
        assert rcd.status()["areas"]["templates"]["evictions"] > 0


def test_a_result_larger_than_the_cache_is_served_and_not_kept(tmp_path):
    with Daemon("[cache]\nmax_megabytes = 1").start() as daemon:
        rcd = daemon.client()
        for letter in "ab":
            write_tree(tmp_path, {"t.md": letter * 2_000_000})
            assert rcd.render("t.md", [tmp_path]) == letter * 2_000_000
        assert rcd.status()["areas"]["templates"]["bytes"] <= 1 << 20


def test_equal_misses_at_once_compute_once(daemon, rcd, tmp_path):
    write_tree(tmp_path, {f"s{n}/SKILL.md": skill(f"s{n}") for n in range(300)})
    counts = []

    def count(client):
        counts.append(len(client.list_skills([tmp_path]).skills))

    threads = [threading.Thread(target=count, args=(daemon.client(),)) for _ in range(6)]
    with recomputing(rcd, "skills", misses=1):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert counts == [300] * 6


def test_a_path_or_a_glob_past_its_limit_is_refused(rcd, tmp_path):
    with pytest.raises(BadFile, match="File name too long"):
        rcd.get_presets([f"{tmp_path}{'/.' * 1_000_000}/p.yaml"])
    for globs in ({"pattern": "*a" * 1000}, {"exclude": ["*a" * 1000]}):
        with pytest.raises(LimitExceeded, match="glob"):
            rcd.watch(trees=[tmp_path], **globs)
