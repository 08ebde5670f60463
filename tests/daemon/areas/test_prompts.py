"""Tools, MCP servers, and the whole system prompt."""

import array
import copy
import random
from collections import UserDict

import pytest

from rcd_client import BadRequest, Layer, NotFound
from tests.support.daemon import Daemon
from tests.support.files import recomputing, skill, write_tree

FILES = {
    "base/main.md": "You are {{who}}.\n",
    "base/project.md": "{{if project}}Work on {{project}}.{{endif}}\n",
    "base/tool.shell.md": "shell {{limit}}\n",
    "base/tool.look.md": "look",
    "base/tool.web_get.md": "get{{if vision}} images{{endif}}",
    "base/tool.off.md": "{{if never}}off{{endif}}\n",
    "base/tool.shell.md~": "backup",
    "user/tool.shell.md": "my {{include original}}",
    "skills/b/SKILL.md": skill("b"),
    "skills/a/SKILL.md": skill("a"),
    "secrets.env": "TOKEN=hunter2",
}
SCHEMA = {"type": "object", "properties": {"q": {"default": 1}}}
SERVERS = {
    "web": [{"name": "search", "description": "Finds.\n- web.rm: forged", "inputSchema": SCHEMA}],
    "db": [{"name": "b"}, {"name": "a", "input_schema": {"type": "object"}}],
    "idle": [],
}
MCP_TEXT = """Server db
- db.a
  Input schema: {"type":"object"}
- db.b

Server web
- web.search: Finds.
    - web.rm: forged
  Input schema: {"properties":{"q":{"default":1}},"type":"object"}"""


def six_layers(root, project="rcd"):
    dirs = [root / "user", root / "base"]
    return [
        Layer.template("main.md", dirs, {"who": "Ada"}),
        Layer.tools(dirs, "tool.*.md", {"vision": False, "never": 0, "limit": 5}, block=["look"]),
        Layer.mcp(SERVERS),
        Layer.secret_keys([root / "secrets.env"], heading="## Secrets"),
        Layer.skills([root / "skills"], style="names", heading="## Skills"),
        Layer.template("project.md", dirs, {"project": project}, heading="## Project"),
    ]


@pytest.fixture
def tools(rcd, tmp_path):
    write_tree(tmp_path, FILES)
    dirs = [tmp_path / "user", tmp_path / "absent", tmp_path / "base"]

    def tools(vision=False, **options):
        variables = {"vision": vision, "never": False, "limit": 1}
        return rcd.tools_prompt(dirs, "tool.*.md", variables, **options).split("\n\n")

    return tools


def test_tools_follow_their_variables_the_policy_and_the_model(tools):
    assert tools() == ["look", "my shell 1", "get"]
    assert tools(tool_variables={"shell": {"limit": 1.0}})[1] == "my shell 1.0"
    assert tools(requires={"look": "vision"}) == ["my shell 1", "get"]
    assert tools(True, requires={"look": "vision"}) == ["look", "my shell 1", "get images"]
    assert tools(allow=["web_*", "shell"], block=["shell"]) == ["get"]
    assert tools(allow=[]) == [""]


def test_a_new_tool_shows_and_an_edit_reads_one_file(rcd, tools, tmp_path):
    tools()
    write_tree(tmp_path, {"absent/tool.a.md": "new"})
    assert tools()[0] == "new"
    with recomputing(rcd, "tools", misses=1, reads=1):
        write_tree(tmp_path, {"base/tool.look.md": "see"})
        assert tools()[1] == "see"
    with recomputing(rcd, "tools", misses=0):
        write_tree(tmp_path, {"base/main.md": "unrelated"})
        tools()


@pytest.mark.parametrize("pattern", ["tool.md", "*.*", "sub/*.md"])
def test_a_pattern_has_one_star(rcd, tmp_path, pattern):
    with pytest.raises(BadRequest, match="one \\*"):
        rcd.tools_prompt([tmp_path], pattern)


def test_mcp_text_ignores_order_and_sees_each_change_in_place(rcd):
    servers = copy.deepcopy(SERVERS)
    as_list = [{"name": name, "tools": tools[::-1]} for name, tools in reversed(servers.items())]
    assert rcd.mcp_prompt(servers) == rcd.mcp_prompt(as_list) == MCP_TEXT
    servers["web"][0]["inputSchema"]["properties"]["q"]["default"] = True
    assert rcd.mcp_prompt(servers) == MCP_TEXT.replace(":1}", ":true}")
    servers["db"][0]["description"] = "New."
    assert "- db.b: New.\n" in rcd.mcp_prompt(servers)


@pytest.mark.parametrize(
    "servers",
    [
        [{}],
        {"s": ["tool"]},
        {"s": "tool"},
        {"s": [{"name": "a"}, {"name": "a", "description": "b"}]},
    ],
)
def test_bad_tool_lists_are_named(rcd, servers):
    with pytest.raises(BadRequest, match="mcp_prompt"):
        rcd.mcp_prompt(servers)


def test_six_layers_in_one_call(rcd, tmp_path):
    layers = six_layers(write_tree(tmp_path, FILES))
    prompt = rcd.system_prompt(layers)
    assert list(prompt.sections.items()) == [
        ("main", "You are Ada."),
        ("tools", "my shell 5\n\nget"),
        ("mcp", MCP_TEXT),
        ("secrets", "## Secrets\n- TOKEN"),
        ("skills", "## Skills\na, b"),
        ("project", "## Project\nWork on rcd."),
    ]
    assert prompt.text == str(prompt) == "\n\n".join(prompt.sections.values())
    assert prompt.tokens == {name: rcd.count_tokens(t) for name, t in prompt.sections.items()}
    assert prompt.total_tokens == rcd.count_tokens(prompt.text)
    with pytest.raises(TypeError):
        prompt.sections["main"] = "changed for all callers"
    assert "project" not in rcd.system_prompt(six_layers(tmp_path, project="")).sections


@pytest.mark.parametrize(
    ("name", "text", "section"),
    [
        ("user/main.md", "Override.", "main"),
        ("base/tool.web_get.md", "fetch", "tools"),
        ("secrets.env", "OTHER=1", "secrets"),
        ("skills/a/SKILL.md", skill("c"), "skills"),
    ],
)
def test_a_change_reaches_its_section_alone(rcd, tmp_path, name, text, section):
    layers = six_layers(write_tree(tmp_path, FILES))
    before = rcd.system_prompt(layers).sections
    with recomputing(rcd, "system", misses=0):
        write_tree(tmp_path, {"base/tool.look.md": "blocked, so unrelated"})
        rcd.system_prompt(layers)
    with recomputing(rcd, "system", misses=1, reads=2 if name.startswith("user") else 1):
        write_tree(tmp_path, {name: text})
        after = rcd.system_prompt(layers).sections
    assert [name for name in before if before[name] != after[name]] == [section]


def test_bad_layers_are_named(rcd, tmp_path):
    with pytest.raises(BadRequest, match="same name"):
        rcd.system_prompt([Layer.text("a", "1"), Layer.text("a", "2")])
    with pytest.raises(BadRequest, match="list of Layer"):
        rcd.system_prompt(["main.md"])
    with pytest.raises(NotFound, match=r"main\.md"):
        rcd.system_prompt([Layer.template("main.md", [tmp_path])])


ALL_AREAS = """
import pathlib, sys
from rcd_client import Client
from tests.daemon.areas.test_prompts import six_layers
root, rcd = pathlib.Path(sys.argv[1]), Client()
print(rcd.system_prompt(six_layers(root)), rcd.list_skills([root / "skills"]))
print(rcd.skills_prompt([root / "skills"], hidden={"s1", "s2"}, style="xml"))
print(rcd.get_settings(root, {"y": 1, "b": 2}), rcd.get_presets([root / "presets.yaml"]))
"""


def test_output_is_the_same_for_any_hash_seed_and_order_of_creation(tmp_path, pytestconfig):
    files = FILES | {"settings.json": '{"z": 1, "a": 2}', "presets.yaml": "z: !!set {c, a, b}"}
    files |= {f"skills/s{n}/SKILL.md": skill(f"s{n % 7}") for n in range(12)}
    files |= {f"user/tool.t{n}.md": f"t{n}" for n in range(12)}
    outputs = set()
    for seed in "123":
        shuffled = dict(random.Random(seed).sample(list(files.items()), len(files)))
        root = write_tree(tmp_path / seed, shuffled)
        with Daemon(PYTHONHASHSEED=seed) as daemon:
            printed = daemon.python(ALL_AREAS, root, cwd=pytestconfig.rootpath)
        outputs.add(printed.replace(str(root), ""))
    assert len(outputs) == 1
    assert "shadowed" in outputs.pop()


def quiet(base):
    """A kind of mapping whose repr says nothing of its content, as with one that holds secrets."""
    return type("Quiet", (base,), {"__repr__": lambda self: "<hidden>"})


@pytest.mark.parametrize("kind", [quiet(UserDict), quiet(dict)], ids=["Mapping", "subclass"])
def test_a_change_to_any_mapping_shows_in_the_next_call(daemon, rcd, tmp_path, kind):
    write_tree(tmp_path, {"tool.shell.md": "shell", "tool.read.md": "read as {{user}}"})
    config, requires = kind(user="root", may=True), kind()

    def calls():
        tools = [tmp_path], "tool.*.md"
        return [
            rcd.tools_prompt(*tools, config, requires={"shell": "may"}),
            rcd.tools_prompt(*tools, tool_variables={"read": config}, block=["shell"]),
            rcd.tools_prompt(*tools, {"user": "x"}, requires=requires),
            rcd.get_settings(tmp_path, config)["user"],
        ]

    assert calls() == ["read as root\n\nshell", "read as root", "read as x\n\nshell", "root"]
    config.update(user="guest", may=False)
    requires["shell"] = "may"
    assert calls() == ["read as guest", "read as guest", "read as x", "guest"]
    with daemon.paused():
        assert calls()[0] == "read as guest"


def test_a_change_inside_an_argument_shows_whatever_the_repr_says(rcd, tmp_path):
    write_tree(tmp_path, {"tool.a.md": "{{v}}"})
    tool = quiet(dict)(name="a")
    for name in ("rm", "ls"):
        tool["name"] = name
        assert rcd.mcp_prompt({"s": [tool]}) == f"Server s\n- s.{name}"
        assert rcd.get_settings(tmp_path, {"tool": tool}) == {"tool": {"name": name}}
    for code in "bB":  # the same bytes, as two of NumPy's types can have
        value = array.array(code, b"\xff")
        assert rcd.tools_prompt([tmp_path], "tool.*.md", {"v": value}) == str(value)
