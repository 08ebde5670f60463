"""A real Agent Zero gives stock's prompts, whatever changes."""

import os
import random
import shutil
import subprocess
from functools import partial

import pytest

from tests.hosts.agent_zero.checkout import MISSING, Checkout, Pair
from tests.support.daemon import Daemon

pytestmark = [pytest.mark.skipif(bool(MISSING), reason=str(MISSING)), pytest.mark.timeout(600)]

PROJECT = "usr/projects/shop"
META = f"{PROJECT}/.a0proj"
HOOK = """from helpers.extension import Extension

class Hook(Extension):
    calls = 0

    def execute(self, data, **kwargs):
        Hook.calls += 1
        {}
"""


def skill(name, description="does things"):
    return f"---\nname: {name}\ndescription: {description}\n---\nThe body of {name}.\n"


def companion(expression):
    return (
        "from helpers.files import VariablesPlugin\nimport os\n"
        "class Own(VariablesPlugin):\n"
        f"    def get_variables(self, *args, **kwargs): return {{'own': {expression}}}\n"
    )


@pytest.fixture(scope="module", params=["inotify", "stat"])
def running(request, tmp_path_factory, private_home):
    checkout = Checkout(tmp_path_factory.mktemp("real") / "a0")
    with Daemon(RCD_INOTIFY=str(int(request.param == "inotify"))) as daemon:
        daemon.start().cli("install", "agent-zero", checkout.root, check=True)
        with checkout.start(daemon.env) as ours, checkout.start(daemon.env, "stock") as stock:
            pair = Pair(ours, stock)
            pair.ask("stop_clock(); environment = os.environ.copy()")
            pair.ours.run(
                "projects.create_project('shop', {'title': 'Shop', 'instructions': 'Sell'})"
            )
            shutil.copytree(checkout.root / "usr", checkout.root / "usr.clean")
            yield checkout, pair, request.param
            assert [line for line in ours.warnings() if "main.tips.py" not in line] == []


@pytest.fixture
def checkout(running):
    return running[0]


@pytest.fixture
def a0(running):
    checkout, pair, _ = running
    shutil.rmtree(checkout.root / "usr")
    shutil.copytree(checkout.root / "usr.clean", checkout.root / "usr")
    pair.ask(
        "os.environ.clear(); os.environ.update(environment)\n"
        "plugins.after_plugin_change(); settings.reload_settings()\n"
        "mcp_handler.MCPConfig.get_instance().servers = []\n"
        "agent = new_agent()"
    )
    return pair


def shows(a0, text, change):
    """After a change, the next prompt is stock's, and has this text in it for the first time."""
    assert text not in str(a0.same())
    a0.ask(change) if isinstance(change, str) else change()
    assert text in str(a0.same())


@pytest.mark.parametrize("project", [None, "shop"])
def test_profiles_and_projects(a0, checkout, project):
    checkout.write(f"{META}/agents/hacker/prompts/agent.system.main.role.md", "A shop's hacker")
    checkout.write(f"{META}/instructions/one.md", "Be polite")
    checkout.write(f"{META}/secrets.env", "SHOP_KEY=sesame-1234")
    checkout.write(f"{PROJECT}/AGENTS.md", "Wash your hands")
    seen = set()
    for profile in ("agent0", "developer", "hacker", "researcher", "default", "missing", ""):
        a0.ask(f"agent = new_agent({profile!r}, {project!r}, messages=4)")
        observed = a0.same()
        assert bool(observed["protocol"]) == bool(project)
        seen.add(observed["messages"][0])
    assert len(seen) >= 4


def test_a_warm_prompt_touches_no_file_and_an_edit_only_its_own(a0, checkout, running):
    if running[2] == "stat":
        pytest.skip("files that were just written are read again for two seconds")
    build = "files_touched(lambda: run(agent.prepare_prompt(agent.loop_data)))"
    checkout.write("usr/skills/one/SKILL.md", skill("one"))
    checkout.write("usr/workdir/notes.txt", "")
    a0.same()
    ours, stock = a0.ask(expression=build)
    assert ours == []
    assert len(stock) > 100
    checkout.write("usr/skills/one/SKILL.md", skill("one", "does other things"))
    read = [path for path in a0.ours.get(build) if path.endswith((".md", ".yaml", ".json", ".py"))]
    assert read == ["usr/skills/one/SKILL.md"]


def test_overrides_and_includes(a0, checkout):
    def write(name, text):
        return lambda: checkout.write(f"usr/prompts/{name}", text)

    role = "agent.system.main.role.md"
    shows(a0, "SOLVE", write("agent.system.main.solving.md", 'SOLVE {{include "one.md"}}'))
    shows(a0, "ONE", write("one.md", 'ONE {{include "two.md"}}'))
    shows(a0, "TWO", write("two.md", "TWO"))
    shows(a0, "DEEP", write("two.md", "DEEP"))
    shows(a0, "SKILLZ", write("agent.system.skills.md", "SKILLZ {{skills}}"))
    shows(a0, "ROLE", lambda: checkout.write(f"usr/agents/agent0/prompts/{role}", "ROLE"))
    top = "usr/agents/agent0/prompts/two.md"
    (checkout.root / "usr/prompts/two.md").unlink()
    shows(a0, "TOP<>", lambda: checkout.write(top, "TOP<{{include original}}>"))
    shows(a0, "TOP<LOW>", write("two.md", "LOW"))
    shows(a0, "newtool", write("agent.system.tool.new.md", "### newtool\nargs: `path`"))

    def same_size_and_time():
        path = checkout.root / "usr/prompts/two.md"
        before = path.stat()
        path.write_text("WOL")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    shows(a0, "TOP<WOL>", same_size_and_time)


def test_companions_and_profiles(a0, checkout, running):
    checkout.write("usr/prompts/agent.system.main.solving.md", "<{{own}}>")
    script = "usr/prompts/agent.system.main.solving.py"
    shows(a0, "<first>", lambda: checkout.write(script, companion("'first'")))
    shows(a0, "<None>", lambda: checkout.write(script, companion("os.environ.get('OWN')")))
    shows(a0, "<live>", "os.environ['OWN'] = 'live'")
    profile = "usr/agents/baker/agent.yaml"
    shows(a0, "Bakes bread", lambda: checkout.write(profile, "description: Bakes bread"))
    shows(a0, "Bakes cakes", lambda: checkout.write(profile, "description: Bakes cakes"))

    tips = checkout.root / "prompts/agent.system.main.tips.py"
    shipped = tips.read_text()
    shows(
        a0, "/edited", lambda: tips.write_text(shipped.replace('set["workdir_path"]', "'/edited'"))
    )
    if running[2] == "inotify":  # otherwise templates are Agent Zero's to render anyway
        assert "main.tips.py to Agent Zero: it changed" in a0.ours.warnings()[0]
    tips.write_text(shipped)
    assert "/edited" not in str(a0.same())


def test_models_and_presets(a0, checkout):
    assert "### vision_load" in a0.same()["messages"][0]
    shows(
        a0, "other/blind", "agent.context.set_data('chat_model_override', {'preset_name': 'Blind'})"
    )
    a0.ask("agent.context.set_data('chat_model_override', None)")
    shows(a0, "other/renamed", lambda: checkout.use_model(name="renamed", vision=False))
    assert "### vision_load" not in a0.same()["messages"][0]
    config = "usr/agents/agent0/plugins/_model_config/config.json"
    shows(a0, "other/blind", lambda: checkout.write(config, {"model_preset": "Blind"}))


def test_tools_and_their_arguments(a0, checkout):
    def mcp(description):
        tool = {"name": "find", "description": description, "input_schema": {"type": "object"}}
        return f"set_mcp_tools([{tool}])"

    shows(a0, "Finds cats", mcp("Finds cats"))
    shows(a0, "Finds dogs", mcp("Finds dogs"))
    a0.ask("mcp_handler.MCPConfig.get_instance().servers[0].disabled_tools.append('find')")
    assert "Finds dogs" not in str(a0.same())
    variable = "os.environ['A0_SET__text_editor__default_line_count']"
    shows(a0, "4321", f"{variable} = '4321'")
    a0.ask(f"del {variable}")
    config = "usr/plugins/_text_editor/config.json"
    shows(a0, "8765", lambda: checkout.write(config, {"default_line_count": 8765}))

    checkout.write("usr/prompts/agent.system.tool.own.md", "### own\n<{{options}}>")
    arguments = "agent.data['_tool_prompt_kwargs']['agent.system.tool.own.md']"
    shows(
        a0, "<{'a': 1, 'b': 2}>".replace("'", "\\'"), f"{arguments} = {{'options': dict(a=1, b=2)}}"
    )
    a0.ask(f"{arguments} = {{'options': dict(b=2, a=1)}}")
    assert "<{'b': 2, 'a': 1}>" in a0.same()["messages"][0]

    assert "text_editor" in str(a0.same()["native_tools"])
    a0.ask("plugins.toggle_plugin('_text_editor', False, agent_profile='agent0')")
    assert "text_editor" not in a0.same()["native_tools"][1]


def test_skills(a0, checkout):
    path = "usr/skills/deep/er/brew/SKILL.md"
    shows(a0, "- brew: makes tea", lambda: checkout.write(path, skill("brew", "makes tea")))
    shows(a0, "- brew: makes ale", lambda: checkout.write(path, skill("brew", "makes ale")))
    a0.ask("skills.list_skills(agent)[0].tags.append('spoilt')")
    a0.same("[skills.list_skills(agent), skills.list_skills(), skills.find_skill('brew', agent)]")
    a0.ask("skills.hide_chat_skill(agent, {'name': 'brew'})")
    assert "- brew" not in str(a0.same())
    shows(a0, "- brew", "skills.show_chat_skill(agent, {'name': 'brew'})")
    a0.ask("agent = new_agent()")
    checkout.write("usr/plugins/_skills/config.json", {"hidden_skills": [{"name": "brew"}]})
    assert "- brew" not in str(a0.same())


def test_settings_secrets_and_the_environment(a0, checkout):
    shows(a0, "secret(DOOR)", lambda: checkout.write("usr/secrets.env", "DOOR=sesame-1234"))
    elsewhere = checkout.write("usr/elsewhere/a.promptinclude.md", "Remember the milk").parent
    move = f"os.environ['A0_SET_workdir_path'] = {str(elsewhere)!r}; settings.reload_settings()"
    shows(a0, "the milk", move)
    a0.ask("del os.environ['A0_SET_workdir_path']; settings.reload_settings()")
    checkout.write("usr/settings.json", {"variables": "COLOUR=teal"})
    shows(a0, "COLOUR=teal", "settings.reload_settings()")
    shows(a0, "COLOUR=plum", "settings._settings['variables'] = 'COLOUR=plum'")
    git = ["git", "-C", checkout.root, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    if (checkout.root / ".git").is_dir():
        shows(a0, "v9.9", lambda: subprocess.run([*git, "tag", "-m", "new", "v9.9"], check=True))


def test_api_keys_rotate_as_in_stock(a0):
    a0.ask("os.environ['API_KEY_OPENAI'] = 'one,two,three,four,five,six,seven'")
    assert a0.agree("[observe(agent), models.api_keys_round_robin]")[1]["openai"] > 1


def test_switching_project_and_profile(a0, checkout):
    shows(a0, "Shop", "agent.context.set_data('project', 'shop')")
    shows(a0, "Stack shelves", lambda: checkout.write(f"{META}/instructions/a.md", "Stack shelves"))
    header = {"title": "Bazaar", "instructions": "Haggle"}
    shows(a0, "Haggle", lambda: checkout.write(f"{META}/project.json", header))
    for index, name in enumerate((f"{PROJECT}/AGENTS.md", "usr/AGENTS.md", "usr/AGENTS.md")):
        shows(a0, f"Rule no. {index}", partial(checkout.write, name, f"Rule no. {index}"))
    shows(a0, "till.txt", lambda: checkout.write(f"{PROJECT}/till.txt", ""))
    shows(a0, "- count", lambda: checkout.write(f"{META}/skills/count/SKILL.md", skill("count")))
    shows(a0, "Profile: hacker", "agent.config.profile = 'hacker'")
    checkout.write(f"{META}/agents.json", {"developer": {"enabled": False}})
    assert "'developer':" not in a0.same()["messages"][0]


def test_other_plugins_hooks_still_run(a0, checkout):
    hooks = {
        "agent/Agent/read_prompt/end": "data['result'] += f'<read {Hook.calls}>'",
        "helpers/plugins/get_plugin_config/end": (
            "if data['args'][0] == '_text_editor': "
            "data['result']['default_line_count'] = 70_000 + Hook.calls"
        ),
        "models/get_api_key/end": "data['result'] = f'key-{Hook.calls}'",
    }
    checkout.write("usr/plugins/other/plugin.yaml", "name: other")
    for point, body in hooks.items():
        checkout.write(
            f"usr/plugins/other/extensions/python/_functions/{point}/a.py", HOOK.format(body)
        )
        a0.ask("plugins.after_plugin_change()")
        observed = [a0.agree("observe(agent)") for _ in range(2)][1]
    assert "<read " in observed["messages"][0]
    assert observed["settings"]["api_keys"]["openai"].startswith("key-")

    checkout.write("usr/plugins/other/default_config.yaml", "n: 0")
    counting = "import itertools\nn = itertools.count()\ndef get_plugin_config(): return next(n)"
    checkout.write("usr/plugins/other/hooks.py", counting)
    assert a0.agree("[plugins.get_plugin_config('other') for _ in range(3)]") == [0, 1, 2]


@pytest.mark.parametrize(
    ("template", "variables"),
    [
        ("{{a}}", "a='{{include \"inner.md\"}}'"),
        ("{{a}} {{b}}", "a='{{b}}', b='later'"),
        ("{{a}} {{b}}", "b='earlier', a='{{b}}'"),
        ("{{{a}}}", "a='{b}', b='joined'"),
        ("{{ {{a}} }}", "a='include \"inner.md\"'"),
        ("\ufeffmarked {{include 'marked.md'}}", ""),
        ("{{include 'case.md'}}", ""),
        ("{{if _agent.number == 0}}first{{endif}}", ""),
        ("{{include '{{a}}.md'}}", "a='../usr/prompts/inner'"),
        ("{{a}}", "a=1, _content=2"),
        ('```json\n{"a": {{a}}}\n```', "a='{{b}}', b=1"),
        ('```json\n{"a": {{a}}}\n```', "a=object"),
        ("{{include 'absent.md'}} {{unknown}}", ""),
    ],
)
def test_where_the_languages_differ(a0, checkout, template, variables):
    checkout.write("usr/prompts/case.md", template)
    checkout.write("usr/prompts/inner.md", "inner")
    checkout.write("usr/prompts/marked.md", "\ufeffinner")
    for method in ("read_prompt", "parse_prompt"):
        a0.same(f"outcome(lambda: agent.{method}('case.md', {variables}))")
    assert a0.same("outcome(lambda: agent.read_prompt('absent.md'))") == "raised FileNotFoundError"


def test_token_counts(a0):
    a0.ask(
        "text = json.dumps([{'n': n, 'word': f'w{n * n}'} for n in range(9000)])\n"
        "every = ''.join(map(chr, range(0x20000)))"
    )
    texts = "(text, text[:-9] + 'x', text + '<|endoftext|>', every, every[::-1], '')"
    assert len(set(a0.same(f"[tokens.count_tokens(each) for each in {texts}]"))) >= 5


def test_random_changes_to_the_workdir(a0, checkout):
    chance, workdir = random.Random(5), checkout.root / "usr/workdir"
    limits = {"workdir_max_files": 2, "workdir_max_lines": 9, "workdir_max_depth": 3}
    checkout.write("usr/settings.json", limits)
    a0.ask("settings.reload_settings()")
    folders = ("", "a", "b", "a/c", "a/c/d", "b/node_modules/e", "venv")
    names = ("x.txt", "y.txt", "z.txt", "m.promptinclude.md", "n.promptinclude.md")
    seen = set()
    for step in range(80):
        folder = workdir / chance.choice(folders)
        path, other = (folder / name for name in chance.sample(names, 2))
        action = chance.choice(("write", "write", "write", "rename", "link", "touch", "remove"))
        if action == "write":
            checkout.write(path, f"step {step} " * chance.choice((1, 900)))
        elif action == "touch" and folder.exists():
            subprocess.run(["touch", "-cmd", f"@{step}", chance.choice((path, folder))], check=True)
        elif action == "remove" and folder != workdir:
            shutil.rmtree(folder, ignore_errors=True)
        elif action == "rename" and path.is_file():
            path.replace(other)
        elif action == "link" and path.is_file() and not path.is_symlink():
            other.unlink(missing_ok=True)
            other.symlink_to(path.name)
        ours, stock = a0.ask(expression="observe(agent)")
        assert ours == stock, (step, action, path)
        seen.add(str(stock["messages"]))
    assert len(seen) > 25
