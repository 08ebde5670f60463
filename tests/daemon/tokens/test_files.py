"""`tokenizer=PATH` through a real daemon: every interface, staleness and bad files."""

import asyncio
import json
import os

import pytest

from rcd_client import AsyncClient, BadFile, BadRequest, LimitExceeded, NotFound
from rcd_client.calls import tokens
from rcd_daemon.tokens import files, processes
from rcd_protocol import messages
from tests.daemon.tokens import texts
from tests.daemon.tokens.children import daemon_children
from tests.daemon.tokens.shapes import SHAPES, tiny
from tests.support.daemon import Daemon, wait_until
from tests.support.files import exchange, recomputing, save_by_rename, write_tree
from tests.support.vocabularies import file_oracle, installed_apart, tokenizer_file

# Of one length, so that a file's size does not give an edit away.
TWO = json.dumps(tiny(("x", "y")))
ONE = json.dumps(tiny(("a", "b")))
LONG = "ab," * 10_000


@pytest.fixture
def file(tmp_path):
    return write_tree(tmp_path, {"model/tokenizer.json": TWO}) / "model/tokenizer.json"


def counts(rcd, path):
    """The tokens in "ab", as each kind of call and of remembered text gives them."""
    short, long = rcd.count_tokens("ab", tokenizer=path), rcd.count_tokens(LONG, tokenizer=path)
    return {short, long / 10_000 - 1, *rcd.count_tokens_batch(["ab"], tokenizer=path)}


def test_every_interface_counts_as_tokenizers_does(shared_daemon, rcd, tmp_path):
    path, text = tokenizer_file("smollm2"), texts.prose(30_000) + "<|im_end|>\n漢字"
    (tmp_path / "text").write_text(text)
    expected = file_oracle(path.read_text())(text)

    async def count():
        async with shared_daemon.client(AsyncClient) as client:
            return await client.count_tokens(text, tokenizer=path)

    assert rcd.count_tokens(text, tokenizer=path) == asyncio.run(count()) == expected
    assert rcd.count_tokens_batch([text, ""], tokenizer=str(path)) == [expected, 0]
    with shared_daemon.raw() as raw:
        assert raw.call("count_tokens", text=text, tokenizer=str(path)) == expected
        assert "absolute" in raw.error("count_tokens", text="", tokenizer=path.name)["message"]
    printed = shared_daemon.cli(
        "tokens", "--tokenizer", path.name, tmp_path / "text", cwd=path.parent
    )
    assert printed.stdout == f"{expected}\n"


@pytest.mark.parametrize("name", ["NFC", "Llama 2", "Gemma", "no split"])
def test_a_growing_text_is_sent_whole_only_if_it_cannot_be_cut(rcd, file, monkeypatch, name):
    file.write_text(json.dumps(SHAPES[name][0]))
    monkeypatch.setattr(tokens, "_REQUEST_SIZE", 7001)
    sent, pack = [], messages.request
    monkeypatch.setattr(messages, "request", lambda *call: sent.append(call[2]) or pack(*call))
    text, true_count = texts.prose(20_000), file_oracle(file.read_text())
    for turn in range(6):
        text += texts.jumble(100, turn) + texts.prose(1500, turn)
        assert rcd.count_tokens(text, tokenizer=file) == true_count(text)
    assert (sent[-1]["text"] == text) if name == "no split" else (len(sent[-1]["text"]) < 2000)


def edit_in_place(file):
    before = file.stat()
    with file.open("r+") as opened:
        opened.write(ONE)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap_directory(file):
    other = write_tree(file.parents[1], {"other/tokenizer.json": ONE}) / "other"
    exchange(other, file.parent)


def link_elsewhere(file):
    """As Hugging Face's cache does when a new revision arrives."""
    write_tree(file.parents[1], {"blob": ONE})
    file.with_name("link").symlink_to("../blob")
    os.replace(file.with_name("link"), file)


@pytest.mark.parametrize(
    "change",
    [edit_in_place, lambda file: save_by_rename(file, ONE), swap_directory, link_elsewhere],
)
def test_a_change_shows_in_the_next_count(shared_daemon, rcd, file, change):
    with shared_daemon.raw() as raw:
        assert (
            counts(rcd, file) == {raw.call("count_tokens", text="ab", tokenizer=str(file))} == {2}
        )
        with recomputing(rcd, "tokens", misses=0):
            assert counts(rcd, file) == {2}
        change(file)
        assert (
            counts(rcd, file) == {raw.call("count_tokens", text="ab", tokenizer=str(file))} == {1}
        )
    file.write_text(TWO)  # through the link, if there is one
    assert counts(rcd, file) == {2}


def test_without_inotify_a_change_shows_too(file):
    with Daemon(RCD_INOTIFY="0") as daemon:
        rcd = daemon.start().client()
        assert counts(rcd, file) == {2}
        edit_in_place(file)
        assert counts(rcd, file) == {1}


def test_a_warm_count_needs_no_daemon_and_a_touch_loads_nothing(daemon, rcd, file):
    counts(rcd, file)
    [worker] = daemon_children(daemon)
    # Other programs' events above the file may be waiting, and those send a call to the daemon.
    wait_until(lambda: counts(rcd, file) and rcd.status()["areas"]["tokens"]["client_hits"] >= 6)
    file.write_text(TWO)
    with recomputing(rcd, "tokens", misses=1):
        assert rcd.count_tokens("new", tokenizer=file) == 3
    assert daemon_children(daemon) == [worker]


def test_a_file_that_goes_and_comes_back(rcd, file):
    assert counts(rcd, file) == {2}
    file.unlink()
    with pytest.raises(NotFound, match="no such file"):
        rcd.count_tokens("ab", tokenizer=file)
    file.write_text(ONE[:500])
    with pytest.raises(BadFile, match="not valid JSON"):
        rcd.count_tokens("ab", tokenizer=file)
    file.write_text(ONE)
    assert counts(rcd, file) == {1}


def test_a_relative_path_follows_the_working_directory(rcd, tmp_path, monkeypatch):
    write_tree(tmp_path, {"1/t.json": ONE, "2/t.json": TWO})
    for name in "1221":
        monkeypatch.chdir(tmp_path / name)
        assert counts(rcd, "t.json") == {int(name)}


def test_a_memo_that_counted_depends_on_the_file(rcd, file):
    def budget():
        return rcd.memo(("budget", str(file)), lambda: rcd.count_tokens("ab", tokenizer=file))

    assert (rcd.count_tokens("ab", tokenizer=file), budget()) == (2, 2)
    file.write_text(ONE)
    assert budget() == 1


def test_a_change_between_the_parts_of_a_text_mixes_no_versions(rcd, file, monkeypatch):
    monkeypatch.setattr(tokens, "_REQUEST_SIZE", 10_000)
    parts, pack = [], messages.request

    def change_before_the_second(call_id, method, args):
        if method == "count_tokens_running":
            parts.append(args)
            if len(parts) == 2:
                save_by_rename(file, ONE)
        return pack(call_id, method, args)

    monkeypatch.setattr(messages, "request", change_before_the_second)
    assert rcd.count_tokens(LONG, tokenizer=file) == 20_000
    file.write_text(TWO)
    assert rcd.count_tokens(LONG, tokenizer=file) == 30_000


def test_a_process_loads_only_the_version_that_it_was_started_for(file):
    _, version = files.read(str(file))
    file.write_text(ONE)
    process = processes.CountingProcess(str(file), version)
    with pytest.raises(BadFile, match="it changed"):
        process.ask_and_wait("one", "ab")
    assert not process.is_usable


def test_only_the_latest_files_stay_loaded_and_no_call_is_lost(daemon, tmp_path):
    paths = [tmp_path / f"{n}.json" for n in range(processes.MAX_FILES + 2)]
    with daemon.raw() as raw:
        for n, path in enumerate(paths):
            path.write_text(ONE)
            raw.send("count_tokens", n, text="ab" * n, tokenizer=str(path))
        assert sorted(raw.receive() for _ in paths) == [[1, n, None, n] for n in range(len(paths))]
    wait_until(lambda: len(daemon_children(daemon)) == processes.MAX_FILES)


SAVINGS = {
    "with a byte-order mark": lambda spec: json.dumps(spec, ensure_ascii=False).encode("utf-8-sig"),
    "indented, with CRLF": lambda spec: (
        json.dumps(spec, indent="\t").replace("\n", "\r\n").encode()
    ),
    "by PowerShell": lambda spec: json.dumps(spec, ensure_ascii=False).encode("utf-16"),
    "with sorted keys": lambda spec: json.dumps(spec, sort_keys=True).encode() + b"\n\n",
    "by an older library": lambda spec: json.dumps(
        spec | {"model": spec["model"] | {"merges": list(map(" ".join, spec["model"]["merges"]))}}
    ).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_saved_another_way_counts_the_same(rcd, file, saving):
    spec, text = SHAPES["NFC"][0], texts.jumble(500) + texts.prose(3000)
    file.write_bytes(SAVINGS[saving](spec))
    assert rcd.count_tokens(text, tokenizer=file) == file_oracle(json.dumps(spec))(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1, column 1: not valid JSON"),
        (b"\n\x0e\n\x05<unk>\x15\xff\x00", "not JSON in UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"tokenizer_class": "Qwen2Tokenizer"}', 'no "model" with a "vocab"'),
        (json.dumps(tiny() | {"normalizer": 5}).encode(), "a step in it is malformed"),
        (json.dumps(tiny() | {"normalizer": {"type": "New"}}).encode(), "cannot count with"),
        (ONE.replace('["a", "b"]', '["a", "absent"]').encode(), "vocab and merges are damaged"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_the_cause(rcd, file, content, cause):
    file.write_bytes(content)
    with pytest.raises(BadFile, match=f"{file}.*{cause}"):
        rcd.count_tokens("ab", tokenizer=file)


def test_what_is_no_tokenizer_file_is_refused_unread(rcd, file):
    os.mkfifo(fifo := file.with_name("fifo"))
    for path, cause in ((file.parent, "name the tokenizer.json in it"), (fifo, "not a regular")):
        with pytest.raises(BadFile, match=cause):
            rcd.count_tokens("ab", tokenizer=path)
    os.truncate(file, files.MAX_BYTES + 1)
    with pytest.raises(LimitExceeded, match="64 MiB"):
        rcd.count_tokens("ab", tokenizer=file)


def test_only_some_files_need_the_extra_and_its_absence_is_one_line(file, tmp_path):
    write_tree(tmp_path, {"site/sitecustomize.py": "import sys; sys.modules['tokenizers'] = None"})
    with Daemon(PYTHONPATH=str(tmp_path / "site")) as daemon:
        rcd = daemon.start().client()
        assert counts(rcd, file) == {2}
        file.write_text(json.dumps(SHAPES["NFC"][0]))
        with pytest.raises(BadRequest, match=r"^.*pip install '.*\[tokenizers\]'`$"):
            rcd.count_tokens("ab", tokenizer=file)


def test_version_1_of_tokenizers_counts_the_same():
    text = texts.jumble(2000) + texts.prose(5000)
    with Daemon(PYTHONPATH=str(installed_apart("tokenizers==1.0.1"))) as daemon:
        rcd = daemon.start().client()
        for path in map(tokenizer_file, ("bert", "t5")):
            assert rcd.count_tokens(text, tokenizer=path) == file_oracle(path.read_text())(text)
