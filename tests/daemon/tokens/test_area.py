import json
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from rcd_client import NotFound
from rcd_daemon.tokens import vocabularies
from tests.daemon.tokens import texts
from tests.support.daemon import Daemon, wait_until
from tests.support.vocabularies import file_name, true_count, vocabulary_directory


@pytest.fixture
def proxy():
    """A loopback port that refuses connections, or once it listens, never answers them."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock


@pytest.fixture
def offline(proxy):
    """A daemon with no vocabulary files, all of whose downloads go to `proxy`."""
    address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    with Daemon(TIKTOKEN_CACHE_DIR="", https_proxy=address, no_proxy="") as daemon:
        yield daemon.start()


def test_any_client_gets_plain_numbers(shared_daemon):
    long = texts.prose(30_000)
    with shared_daemon.raw() as raw:
        assert raw.call("count_tokens", text="hello world") == 2
        assert raw.call("count_tokens", text=long) == true_count(long)
        assert raw.call("count_tokens_batch", texts=["", "a b"], model="gpt-4o") == [0, 2]
        ends, totals = raw.call("count_tokens_running", text=long)
        assert totals == [true_count(long[:end]) for end in ends]
        assert raw.error("count_tokens", text=5)["type"] == "BadRequest"


def test_clients_share_the_memo_and_status_shows_it(daemon):
    first, second, text = daemon.client(), daemon.client(), texts.prose(50_000)
    first.count_tokens(text)
    chunks = first.status()["areas"]["tokens"]["misses"]
    second.count_tokens(text)
    second.count_tokens(text)
    area = first.status()["areas"]["tokens"]
    assert chunks > 5
    assert (area["entries"], area["misses"]) == (chunks, chunks)
    assert (area["hits"], area["client_hits"]) == (chunks + 1, 1)
    assert area["bytes"] > 0


def test_other_counts_overtake_huge_ones(shared_daemon):
    medium = texts.prose(50_000)
    with shared_daemon.raw() as raw:
        raw.call("count_tokens", text="load the vocabulary")
        for n in range(3):
            raw.send("count_tokens", n, text="=" * (1_900_000 + n))
        raw.send("count_tokens", 10, text=medium)
        raw.send("count_tokens", 11, text="a b")
        order = [raw.receive()[1] for _ in range(5)]
    assert order[-2:] == [1, 2]


def test_the_built_in_encodings_need_no_network(offline):
    rcd = offline.client()
    for text in ("ordinary text", "\u088f's letters newer than tiktoken: \U000323b0123"):
        assert rcd.count_tokens(text) == true_count(text)
        assert rcd.count_tokens(text, model="gpt-oss-20b") == true_count(text, "o200k_base")


def test_a_missing_vocabulary_says_where_to_put_it(offline):
    rcd = offline.client()
    with pytest.raises(NotFound, match=r"p50k_base\.tiktoken.*refused") as failure:
        rcd.count_tokens("x", "p50k_base")
    path = offline.home / "cache/rcd/vocabularies" / file_name("p50k_base")
    assert str(failure.value).endswith(str(path))
    path.parent.mkdir(parents=True)
    path.write_bytes((vocabulary_directory() / path.name).read_bytes())
    assert rcd.count_tokens("def f():    pass", "p50k_base") == true_count(
        "def f():    pass", "p50k_base"
    )


def test_a_stalled_download_ends_in_an_error_and_holds_up_no_one(offline, proxy):
    proxy.listen()
    with offline.raw() as waiting, offline.raw() as other:
        other.call("count_tokens", text="load the vocabulary")
        for n in range(12):
            waiting.send("count_tokens", n, text=str(n), encoding="p50k_base")
        waiting.send("count_tokens", 99, text=texts.prose(50_000))
        assert waiting.receive()[1:3] == [99, None]
        for _ in range(12):
            assert "has not arrived" in waiting.receive()[2]["message"]


@contextmanager
def serving(directory):
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}"
        finally:
            web.shutdown()


def test_a_download_is_checked_retried_and_kept_in_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(vocabularies, "PATIENCE", 0.5)
    sha256_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

    def attempt():
        try:
            return vocabularies.read(f"{site}/words", sha256_of_abc)
        except NotFound as error:
            return str(error)

    with serving(tmp_path) as site:
        (tmp_path / "words").write_text("a login page")
        wait_until(lambda: "expected SHA-256" in attempt())
        (tmp_path / "words").write_text("abc")
        wait_until(lambda: attempt() == b"abc")
    assert attempt() == b"abc"
    assert vocabularies.cache_directory().stat().st_mode & 0o777 == 0o700


def test_the_command_counts_files_and_standard_input(shared_daemon, tmp_path):
    def tokens(*args, **options):
        return shared_daemon.cli("tokens", *args, cwd=tmp_path, **options)

    (tmp_path / "a").write_bytes(b"one \r\n \r\n two")
    (tmp_path / "b\x1b").write_text("hello world")
    (tmp_path / "binary").write_bytes(b"ok\xff")
    a, chinese = true_count("one \r\n \r\n two"), texts.cjk(200)
    assert int(tokens("--model", "gpt-4o", input=chinese).stdout) == true_count(
        chinese, "o200k_base"
    )
    assert tokens("a", "b\x1b").stdout == f"{a} a\n2 b\\x1b\n{a + 2} total\n"
    assert json.loads(tokens("--json", "a").stdout) == {
        "tokens": a,
        "files": [{"file": "a", "tokens": a}],
    }
    for name, cause in [("binary", "not UTF-8 at byte 2"), ("gone", "No such file or directory")]:
        failed = tokens(name)
        assert (failed.returncode, failed.stderr) == (1, f"rcd: {name}: {cause}\n")
