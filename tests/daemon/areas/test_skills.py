import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.files import recomputing, save_by_rename, skill, write_tree


def names(listing):
    return [each.name for each in listing.skills]


def reasons(listing, root):
    return {os.path.relpath(problem.path, root): problem.reason for problem in listing.problems}


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("\ufeff" + skill("pdf"), "Does things."),
        (skill("pdf").replace("\n", "\r\n"), "Does things."),
        ("\n\n" + skill("pdf").replace("\n", "  \n"), "Does things."),
        ("<!-- Made by a script. -->\n" + skill("pdf"), "Does things."),
        ("\ufeff<!--\r\n---\r\nname: x\r\n---\r\n--> <!---->\n\n" + skill("pdf"), "Does things."),
        ("# Copyright\n#\n[//]: # (Do not edit)\n" + skill("pdf"), "Does things."),
        ("---\ndescription: No name.\n---", "No name."),
        ("---\n  name: pdf\n  description: Indented.\n---\n", "Indented."),
        ("---\nskill: pdf\nwhen_to_use: Aliases.\n---\n", "Aliases."),
        (skill("pdf", "Use when: a PDF"), "Use when: a PDF"),
        (skill("pdf", "Use when: a\n  PDF: any"), "Use when: a PDF: any"),
        (skill("'pdf'", "Use when: a PDF  # note"), "Use when: a PDF"),
        (skill("pdf", ">\n  Folded\n  text."), "Folded text."),
        (skill("pdf", "|\n  Two #1\n  lines.\nhint: [a] [b]"), "Two #1\nlines."),
        (skill("pdf", '"Quoted: #1 --- \\"x\\""'), 'Quoted: #1 --- "x"'),
        (skill("pdf", "2025-01-01\ncreated: 2025-01-01"), "2025-01-01"),
        (skill("pdf", "no"), "no"),
        (skill("pdf", "1.10"), "1.10"),
        (skill("pdf", "[file]"), "[file]"),
        (skill("pdf", "`pdf` tools"), "`pdf` tools"),
        (skill("pdf", "Fixes issue #12 too"), "Fixes issue #12 too"),
        (skill("pdf", "Outer\nmetadata:\n  description: inner\n  name: x"), "Outer"),
    ],
)
def test_a_skill_as_people_save_it(rcd, tmp_path, text, description):
    write_tree(tmp_path, {"pdf/SKILL.md": text})
    listing = rcd.list_skills([tmp_path])
    assert listing == ([("pdf", description, str(tmp_path / "pdf/SKILL.md"), False)], [])


def test_each_skipped_skill_is_reported_with_its_reason(rcd, tmp_path):
    files = {
        "high/z/SKILL.md": skill("same"),
        "low/a/SKILL.md": skill("same"),
        "low/b/deep/skill.md": skill("nested"),
        "low/.old/SKILL.md": skill("old"),
        "low/bare/SKILL.md": "# Title",
        "low/open/SKILL.md": "---\nname: x\n",
        "low/mute/SKILL.md": "---\nname: x\n---\n",
        "low/yaml/SKILL.md": skill("x", '"never closed'),
        "low/bytes/SKILL.md": b"---\n\xff",
        "file": "",
    }
    write_tree(tmp_path, files)
    (tmp_path / "low/fifo").mkdir()
    os.mkfifo(tmp_path / "low/fifo/SKILL.md")
    listing = rcd.list_skills([tmp_path / root for root in ("high", "absent", "low", "file")])
    assert names(listing) == ["same", "nested"]
    assert reasons(listing, tmp_path) == {
        "low/a/SKILL.md": f"shadowed: {tmp_path}/high/z/SKILL.md is also named same",
        "low/.old/SKILL.md": "it is in a hidden folder",
        "low/bare/SKILL.md": "the front matter is missing",
        "low/open/SKILL.md": "the front matter is not closed by a --- line",
        "low/mute/SKILL.md": "the front matter has no description",
        "low/yaml/SKILL.md": "line 4: not valid YAML: found unexpected end of stream",
        "low/bytes/SKILL.md": "line 2: not valid UTF-8; save it as UTF-8",
        "low/fifo/SKILL.md": "is a FIFO, not a regular file",
        "file": "not a directory",
    }


def test_symlinks_are_followed_and_loops_are_not(rcd, tmp_path):
    write_tree(tmp_path, {"store/a/SKILL.md": skill("a"), "store/b.md": skill("b"), "root/b/x": ""})
    links = {
        "root/a": "../store/a",
        "root/b/SKILL.md": "../../store/b.md",
        "root/up": "..",
        "root/all": "/",
        "root/self": "self",
        "root/gone": "../store/c",
        "store/a/back": "../../root",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    listing = rcd.list_skills([tmp_path / "root"])
    assert names(listing) == ["a", "b"]
    assert set(reasons(listing, tmp_path / "root")) == {"up", "all", "self", "gone", "a/back"}
    write_tree(tmp_path, {"store/c/SKILL.md": skill("c"), "store/b.md": skill("bb")})
    assert names(rcd.list_skills([tmp_path / "root"])) == ["a", "bb", "c"]


def test_a_change_reads_only_what_it_touched(rcd, tmp_path):
    write_tree(tmp_path, {f"s{n}/SKILL.md": skill(f"s{n}") for n in range(5)} | {"s0/notes": ""})
    rcd.list_skills([tmp_path]).skills.clear()
    assert len(rcd.list_skills([tmp_path]).skills) == 5
    with recomputing(rcd, "skills", misses=0):
        (tmp_path / "s0/notes").write_text("unrelated")
        rcd.list_skills([tmp_path])
    with recomputing(rcd, "skills", reads=1):
        (tmp_path / "s1/SKILL.md").write_text(skill("edited"))
        assert names(rcd.list_skills([tmp_path]))[1] == "edited"
    with recomputing(rcd, "skills", reads=2):  # the file, and its folder's names
        save_by_rename(tmp_path / "s2/SKILL.md", skill("saved"))
        assert names(rcd.list_skills([tmp_path]))[2] == "saved"
    with recomputing(rcd, "skills", reads=1):
        shutil.rmtree(tmp_path / "s3")
        assert names(rcd.list_skills([tmp_path])) == ["s0", "edited", "saved", "s4"]


def test_the_catalog_in_each_style(rcd, tmp_path):
    files = {
        "a/SKILL.md": skill("a", "|\n  One </description>\n  - b: forged & more"),
        "b/SKILL.md": skill("b"),
        "c/SKILL.md": skill("c", "Manual.\ndisable-model-invocation: true"),
        "d/SKILL.md": skill("d"),
    }
    write_tree(tmp_path, files)
    description = "One </description> - b: forged & more"

    def prompt(**options):
        return rcd.skills_prompt([tmp_path], **{"hidden": ["b"]} | options)

    assert prompt() == f"- a: {description}\n- d: Does things."
    assert prompt(locations=True).endswith(f"- d: Does things. ({tmp_path}/d/SKILL.md)")
    assert prompt(style="names") == "a, d"
    parsed = ElementTree.fromstring(prompt(style="xml"))
    assert [field.text for field in parsed[0]] == ["a", description, f"{tmp_path}/a/SKILL.md"]
    assert prompt(style="xml", hidden={"a", "b", "d"}) == ""


@pytest.mark.skipif("SKILLS_CORPUS" not in os.environ, reason="SKILLS_CORPUS is not set")
def test_public_skills_load_as_yaml_reads_them_or_are_reported(rcd):
    """Point SKILLS_CORPUS at a folder of checked-out skill collections."""
    root = Path(os.environ["SKILLS_CORPUS"])
    files = {str(path) for path in root.rglob("SKILL.md")}
    listing = rcd.list_skills([root])
    assert len(listing.skills) >= 1000
    assert files <= {each.path for each in (*listing.skills, *listing.problems)}
    for each in listing.skills:
        block = Path(each.path).read_text().split("\n---")[0]
        expected = yaml.load(block + "\n", yaml.CBaseLoader)["description"].strip()
        assert each.description == expected or each.description.startswith(expected + " #")
