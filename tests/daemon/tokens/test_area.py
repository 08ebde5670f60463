import json
import os
import select
import signal
import socket
from pathlib import Path

import pytest

from rcd_client import Layer, NotFound
from tests.daemon.tokens import texts
from tests.daemon.tokens.children import daemon_children
from tests.support.daemon import Daemon, wait_until
from tests.support.vocabularies import file_name, model_oracle, true_count, vocabulary_directory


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
    settings = {"https_proxy": address, "HTTPS_PROXY": address, "no_proxy": "", "NO_PROXY": ""}
    with Daemon(TIKTOKEN_CACHE_DIR="", **settings) as daemon:
        yield daemon.start()


def save_p50k(daemon):
    path = daemon.home / "cache/rcd/vocabularies" / file_name("p50k_base")
    path.parent.mkdir(parents=True)
    path.write_bytes((vocabulary_directory() / path.name).read_bytes())
    return path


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


def test_the_built_in_vocabularies_need_no_network(offline):
    rcd = offline.client()
    for text in ("ordinary text", "\u088f's letters newer than tiktoken: \U000323b0123"):
        assert rcd.count_tokens(text) == true_count(text)
        assert rcd.count_tokens(text, model="gpt-oss-20b") == true_count(text, "o200k_base")
    for model in ("deepseek-chat", "qwen3-32b", "llama-3.3-70b-instruct", "mixtral-8x7b"):
        text = texts.jumble(300) + texts.prose(20_000)
        assert rcd.count_tokens(text, model=model) == model_oracle(model)(text)


def test_a_missing_vocabulary_says_where_to_put_it(offline):
    rcd = offline.client()
    with pytest.raises(NotFound, match=r"p50k_base\.tiktoken.*refused") as failure:
        rcd.count_tokens("x", "p50k_base")
    assert str(failure.value).endswith(str(save_p50k(offline)))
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


def test_saving_the_file_ends_a_stalled_download(offline, proxy):
    proxy.listen()
    rcd = offline.client()
    with pytest.raises(NotFound, match="still being tried"):
        rcd.count_tokens("x", "p50k_base")
    save_p50k(offline)
    assert rcd.count_tokens("x", "p50k_base") == 1


def test_system_prompt_does_not_keep_an_error_about_a_vocabulary(offline):
    rcd, layers = offline.client(), [Layer.text("rules", "def f():    pass")]
    with pytest.raises(NotFound, match="cannot get the vocabulary"):
        rcd.system_prompt(layers, encoding="p50k_base")
    save_p50k(offline)
    prompt = rcd.system_prompt(layers, encoding="p50k_base")
    assert prompt.total_tokens == true_count("def f():    pass", "p50k_base")


def test_tiktoken_can_be_made_to_count_everything():
    with Daemon(RCD_TOKENIZER="tiktoken", TIKTOKEN_CACHE_DIR=str(vocabulary_directory())) as daemon:
        text = texts.prose(10_000)
        assert daemon.start().client().count_tokens(text) == true_count(text)
        [worker] = daemon_children(daemon)
        assert "_tiktoken" in Path(f"/proc/{worker}/maps").read_text()
        assert daemon.client().count_tokens("<think>", model="qwen3") == 1


def test_a_vocabulary_that_is_still_loading_holds_up_no_other_call(daemon, tmp_path):
    (tmp_path / "t.md").write_text("rendered")
    with daemon.raw() as raw:
        raw.send("count_tokens", 1, text="hello world", model="gpt-4o")
        [loading] = wait_until(lambda: daemon_children(daemon))
        os.kill(loading, signal.SIGSTOP)
        try:
            rcd = daemon.client()
            assert rcd.render("t.md", [tmp_path]) == "rendered"
            assert rcd.count_tokens("hello world", model="deepseek-chat") == 2
        finally:
            os.kill(loading, signal.SIGCONT)
        assert raw.receive() == [1, 1, None, 2]
    assert "splintr" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def test_a_counting_process_that_dies_fails_its_calls_and_is_replaced(daemon, rcd):
    rcd.count_tokens("first")
    [worker] = daemon_children(daemon)
    with daemon.raw() as raw:
        os.kill(worker, signal.SIGSTOP)
        raw.send("count_tokens", 1, text="lost")
        raw.send("hello", 2)
        assert raw.receive()[1] == 2
        os.kill(worker, signal.SIGKILL)
        assert "the next count starts another" in raw.receive()[2]["message"]
    assert rcd.count_tokens("hello world") == 2
    assert rcd.system_prompt([Layer.text("a", "two words")]).total_tokens == 2
    assert rcd.status()["areas"]["tokens"]["misses"] == 3


def test_counting_processes_end_with_a_killed_daemon(daemon, rcd):
    rcd.count_tokens("on the event loop")
    rcd.system_prompt([Layer.text("a", "in a thread")], encoding="o200k_base")
    workers = list(map(os.pidfd_open, daemon_children(daemon)))
    assert len(workers) == 2
    daemon.kill()
    for worker in workers:
        assert select.select([worker], [], [], 30)[0]
        os.close(worker)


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
