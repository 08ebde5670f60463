"""A class's name is enough to find it."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def shared_names(paths):
    """A leading underscore does not make a name another."""
    places = defaultdict(list)
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(f"{path}:{node.lineno}")
    return {name: found for name, found in places.items() if len(found) > 1}


def test_no_two_classes_share_a_name():
    paths = list(ROOT.glob("*/rcd_*/**/*.py"))
    packages = {path.relative_to(ROOT).parts[0] for path in paths}
    assert packages >= {"protocol", "client", "hosts", "daemon"}
    assert shared_names(path for path in paths if "node_modules" not in path.parts) == {}


def test_a_shared_name_is_found(tmp_path):
    (tmp_path / "a.py").write_text("class Plan: ...\nclass Other: ...")
    (tmp_path / "b.py").write_text("def make():\n    class _Plan: ...")
    assert list(shared_names(tmp_path.iterdir())) == ["Plan"]
