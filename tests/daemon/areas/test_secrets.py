import base64
import os
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcd_client import BadFile, Layer
from tests.support.files import recomputing, write_tree

PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQ\nHUNTER=2\nabc=\n-----END PRIVATE KEY-----"


@pytest.mark.parametrize(
    "text",
    [
        "PW=abc#tail",
        "PW=abc # note=hunter2",
        "# OLD=hunter2\nPW=new",
        "export PW = 'x'\r\n",
        "PW=",
        "PW=1\nPW=2",
        f'PW="{PEM}"',
        f"PW={PEM}",
        "PW='one\nTWO=three\n'",
        "PW=aHVudGVy\naHVudGVyMg==",
        "PW=aHVudGVy\naHVudGVyMjI=",
        "PW=x\nhunter2",
        "PW=x\nthis is hunter2",
        "PW=x\nhttps://host/?token=hunter2",
        'PW={\n  "private": "hunter2=",\n}',
    ],
)
def test_only_the_name_comes_out(rcd, tmp_path, text):
    write_tree(tmp_path, {"s.env": f"FIRST=1\n{text}\nEMPTY=\nlast.key=1\n"})
    assert rcd.secret_keys([tmp_path / "s.env"]) == ["FIRST", "PW", "EMPTY", "last.key"]


@given(secret=st.binary(min_size=49, max_size=300), width=st.sampled_from([64, 76]))
def test_no_line_of_wrapped_base64_is_taken_for_a_name(shared_daemon, secret, width):
    path = shared_daemon.home / "wrapped.env"
    lines = textwrap.wrap(base64.b64encode(secret).decode(), width)
    path.write_text("KEY=" + "\n".join(lines) + "\nNEXT=1\n")
    with shared_daemon.client() as rcd:
        assert rcd.secret_keys([path]) == ["KEY", "NEXT"]


@pytest.mark.parametrize(
    "text",
    ['PW="one\nhunter2=x', 'PW="one\nhunter2=x\nB="two"', b"PW=hunter2\xff", "PW=" + PEM[:40]],
)
def test_a_file_in_which_names_cannot_be_told_from_values_is_refused(rcd, tmp_path, text):
    write_tree(tmp_path, {"s.env": text})
    with pytest.raises(BadFile, match=r"s\.env") as caught:
        rcd.secret_keys([tmp_path / "s.env"])
    assert "hunter2" not in str(caught.value).lower()


def test_a_fifo_is_refused_unopened(rcd, tmp_path):
    os.mkfifo(tmp_path / ".env")
    with pytest.raises(BadFile, match="FIFO"):
        rcd.secret_keys([tmp_path / ".env"])


def test_files_add_up_and_an_edit_reads_one(rcd, tmp_path):
    write_tree(tmp_path, {"a": "B=1\nA=1", "b": "A=2\nC=3"})
    files = [tmp_path / name for name in ("a", "absent", "b")]
    rcd.secret_keys(files).clear()
    assert rcd.secret_keys(files) == ["B", "A", "C"]
    with recomputing(rcd, "secrets", misses=1, reads=1):
        files[1].write_text("N=1")
        assert rcd.secret_keys(files) == ["B", "A", "N", "C"]
    layer = Layer.secret_keys(files[:1], line="§§secret({key})")
    assert rcd.system_prompt([layer]).text == "§§secret(B)\n§§secret(A)"
