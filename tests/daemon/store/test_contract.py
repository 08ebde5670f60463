"""What every store does, held against both of them."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from rcd_daemon.config import parse
from rcd_daemon.sessions.store import contract
from rcd_daemon.sessions.store.contract import ABSENT, DAY, Commit, Known, Note, Snapshot, Tally
from rcd_daemon.sessions.store.opening import open_store

NOW = 1_800_000_000
ODD = bytes(range(256))


@pytest.fixture
def clock():
    return SimpleNamespace(now=float(NOW))


@pytest.fixture
def opened(tables, tmp_path, clock):
    def open_with(**bounds):
        config = parse(tables | {"sessions": bounds})
        return closing(open_store(str(tmp_path), config, lambda: clock.now))

    return open_with


@pytest.fixture
def store(opened):
    with opened() as store:
        yield store


def changes(rows=None, dropped=(), turns=(), notes=(), is_use=True, **others):
    return Commit({"head": b"h"} | (rows or {}), dropped, turns, notes, is_use, **others)


def current(store, name, *keys):
    found = store.read(name, Known(notes=dict.fromkeys(keys)))
    return Known(found.version, {key: found.notes.get(key) for key in keys}, era=found.era)


def put(store, name, *args, **options):
    version = store.commit(name, current(store, name), changes(*args, **options))
    assert type(version) is int and version != ABSENT
    return version


def names(store):
    return [name for name, _, _ in store.heads()]


def sums(store, book="b", since=0):
    return {(tally.period, tally.key): tally.counts for tally in store.tallies(book, since)}


@pytest.mark.parametrize("name", ["s", "a b:{c}*", "nul\0", "é\udcff", "version", "x" * 1024])
def test_a_session_comes_back_as_it_was_given(store, name):
    assert store.read(name, Known())[:3] == (ABSENT, None, {})
    rows = {"head": ODD, "version": b"", "pin 1": b"x" * 100_000}
    version = put(store, name, rows, turns=[(2**53 - 1, ODD)])
    assert store.read(name, Known())[:2] == (version, rows)
    assert store.read(name, Known(version))[:2] == (version, None)
    assert store.turn(name, 2**53 - 1) == ODD and store.turn(name, 2**53 - 2) is None
    assert list(store.heads()) == [(name, NOW, ODD)]


def test_a_commit_against_a_past_version_changes_nothing_and_reads(store):
    for _ in range(2):
        past, version = current(store, "s"), put(store, "s", {"a": b"1"})
        late = changes(
            {"a": b"2"},
            turns=[(1, b"t")],
            notes=[Note(b"n", b"v", NOW + 9)],
            tallies=[Tally("b", NOW, b"k", {"n": 1})],
        )
        assert store.commit("s", past, late)[:2] == (version, {"head": b"h", "a": b"1"})
    assert not (store.turns("s", 9) or store.notes([b"n"]) or sums(store))


@pytest.mark.parametrize("before", [None, b"old"])
def test_a_commit_against_a_past_note_changes_nothing(store, before):
    put(store, "a", notes=[Note(b"n", before, NOW + 9)] if before else [])
    past = current(store, "b", b"n")
    put(store, "a", notes=[Note(b"n", b"new", NOW + 9)])
    assert store.commit("b", past, changes())[:3] == (ABSENT, None, {b"n": b"new"})
    assert type(store.commit("b", current(store, "b", b"n"), changes())) is int


def test_a_forgotten_session_never_has_an_earlier_version_again(store):
    put(store, "s", {"a": b"1"}, turns=[(1, b"t")], notes=[Note(b"n", b"v", NOW + 9)])
    past = current(store, "s")
    assert store.forget("s", [b"n"]) and not store.forget("s", [])
    assert not (names(store) or store.notes([b"n"]))
    put(store, "s")
    assert store.commit("s", past, changes()).rows == {"head": b"h"} and not store.turns("s", 9)


def test_random_commits_leave_what_a_plain_model_has(store):
    chance, rows, turns = random.Random(0), {"head": b"h"}, {}
    for _ in range(150):
        new = {f"row {chance.randrange(9)}": chance.randbytes(chance.randrange(99)) for _ in "ab"}
        dropped = [key for key in rows if key not in ("head", *new) and chance.random() < 0.2]
        added = [(chance.randrange(1, 30), chance.choice([b"", b"same", ODD])) for _ in "ab"]
        clears = chance.random() < 0.1
        put(store, "s", new, dropped, added, clears_turns=clears)
        rows = {key: data for key, data in rows.items() if key not in dropped} | new
        turns = ({} if clears else turns) | dict(added)
        last = chance.randrange(1, 40)
        assert store.read("s", Known()).rows == rows
        assert store.turns("s", last) == [turns[number] for number in sorted(turns)][-last:]


def test_only_the_latest_turns_are_kept(store, monkeypatch):
    monkeypatch.setattr(contract, "TURNS_KEPT", 5)
    random.seed(0)
    for number in range(1, 400):
        put(store, "s", turns=[(number, b"%d" % number)])
    kept = store.turns("s", 1000)
    assert len(kept) < 300 and kept[-5:] == [b"%d" % number for number in range(395, 400)]


def test_only_use_puts_off_expiry(store, clock):
    for name in ("used", "touched"):
        put(store, name, {"a": b"1"}, turns=[(1, b"t")])
    clock.now += 20 * DAY
    put(store, "used")
    put(store, "touched", is_use=False)
    assert names(store) == ["used", "touched"]
    clock.now += 20 * DAY
    assert names(store) == ["used"] and store.read("touched", Known()).version == ABSENT
    assert store.turn("touched", 1) is None
    put(store, "touched")
    assert store.read("touched", Known()).rows == {"head": b"h"} and not store.turns("touched", 9)


def test_notes_expire_and_outlive_sessions(store, clock):
    put(store, "s", notes=[Note(b"short", b"", NOW + 5), Note(ODD, ODD, NOW + 90 * DAY)])
    assert store.notes([b"short", ODD, b"era"]) == {b"short": b"", ODD: ODD}
    clock.now += 40 * DAY
    put(store, "other")
    assert store.notes([b"short", ODD]) == {ODD: ODD}
    put(store, "other", notes=[Note(ODD, b"gone", 0)])
    assert not store.notes([ODD])


def test_tallies_add_up_outlive_sessions_and_end_after_400_days(opened, clock):
    with opened() as store:
        for counts in ({"a": 2**60, "b": 1}, {"a": 1, "c": -3}):
            tallies = [Tally(book, NOW, ODD, counts) for book in ("b", "b:other")]
            put(store, "s", tallies=[*tallies, Tally("b", NOW + DAY, b"", {"a": 1})])
        store.forget("s", [])
        later = {(NOW + DAY, b""): {"a": 2}}
        assert sums(store) == {(NOW, ODD): {"a": 2**60 + 1, "b": 1, "c": -3}} | later
        assert sums(store, since=NOW + 1) == later
    clock.now += 400.5 * DAY
    with opened() as store:
        assert sums(store) == later
        put(store, "s")
        clock.now = NOW  # so that only what was deleted is missing
        assert sums(store) == later


@pytest.mark.parametrize("bound", [{"max_sessions": 5}, {"max_megabytes": 3}])
def test_the_least_recently_used_sessions_make_room(opened, clock, bound):
    with opened(**bound) as store:
        for n in range(40):
            clock.now += 10
            put(store, f"s{n}", {"a": bytes(500_000)})
            put(store, "busy")
        kept = [name for name in names(store) if name != "busy"]
        assert 3 < len(kept) < 15 and kept == [f"s{39 - n}" for n in range(len(kept))]
        assert store.read("s0", Known()).version == ABSENT and "busy" in names(store)


def test_notes_and_tallies_cannot_crowd_sessions_out(opened, clock):
    with opened(max_megabytes=1) as store:
        for n in range(600):
            clock.now += 1
            keys = [b"%d %d" % (n, k) for k in range(40)]
            notes = [Note(key, bytes(300), NOW + 1000 + n) for key in keys[:10]]
            tallies = [Tally("b", NOW + n, key, {"a": 1}) for key in keys]
            put(store, "busy", notes=notes, tallies=tallies)
            if n == 100:
                put(store, "quiet")
        assert names(store) == ["busy", "quiet"]
        assert list(store.notes([b"0 0", b"599 0"])) == [b"599 0"]
        assert (NOW + 599, b"599 0") in sums(store) and (NOW, b"0 0") not in sums(store)


def test_a_full_store_drops_old_notes_and_keeps_new_and_lasting_ones(opened, clock):
    with opened(max_megabytes=1) as store:
        put(store, "s", notes=[Note(b"lasting", b"", NOW + 3650 * DAY)])
        for n in range(300):
            clock.now += 1
            long = Note(b"long %d" % n, bytes(5000), clock.now + 90 * DAY)
            put(store, "s", notes=[long, Note(b"short", b"", clock.now + DAY)])
            assert store.notes([b"short"])
        assert store.notes([b"lasting", b"long 0", b"long 299"]).keys() == {b"lasting", b"long 299"}


def test_racing_writers_lose_no_commit(opened):
    def add(_):
        with opened() as store:
            for _ in range(25):
                found = store.read("s", Known())
                while isinstance(found, Snapshot):
                    count = int((found.rows or {}).get("count", 0)) + 1
                    commit = changes(
                        {"count": b"%d" % count},
                        turns=[(count, b"")],
                        tallies=[Tally("b", NOW, b"k", {"n": 1})],
                    )
                    found = store.commit("s", Known(found.version, era=found.era), commit)

    with opened() as store, ThreadPoolExecutor() as pool:
        put(store, "s")
        list(pool.map(add, range(4)))
        assert store.read("s", Known()).rows["count"] == b"100"
        assert len(store.turns("s", 999)) == 100 and sums(store) == {(NOW, b"k"): {"n": 100}}
