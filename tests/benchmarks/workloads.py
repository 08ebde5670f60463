"""What an agent asks of each area, at any scale, and how it would get that without rcd."""

import copy
import glob
import itertools
import json
import os
import random
from collections.abc import Callable
from typing import NamedTuple

import dotenv
import jinja2
import toktok
import yaml

from rcd_client import Layer
from rcd_protocol import messages
from tests.support.files import skill, write_tree

WORDS = __doc__.split() + dir(os)


def prose(characters, seed):
    words = random.Random(seed).choices(WORDS, k=characters // 8)
    return " ".join(words).replace(",", "").replace(".", "")


class Workload(NamedTuple):
    what: str
    call: Callable  # takes a client
    wire: tuple[str, dict] | None
    cli: list | None
    edit: Callable | None  # changes one input, a little
    peer: str
    new_peer: Callable  # returns a cold peer, which is a function of no arguments


def editor(path):
    """Rewrites a file in place. Its size alternates, or a check by stat might miss the edit."""
    texts = itertools.cycle([path.read_text() + "\n", path.read_text()])
    return lambda: path.write_text(next(texts))


def stat_memo(compute, sources, mutable=False):
    """The usual in-process cache: stat all that the result came from, and compare."""

    def signature(paths):
        found = []
        for path in paths:
            try:
                result = os.stat(path)
                found.append((result.st_ino, result.st_size, result.st_mtime_ns))
            except FileNotFoundError:
                found.append(None)
        return found

    def new():
        paths, seen, value = [], None, None

        def get():
            nonlocal paths, seen, value
            if signature(paths) != seen:
                paths = list(map(str, sources()))
                seen, value = signature(paths), compute()
            return copy.deepcopy(value) if mutable else value

        return get

    return "memo checked by stat", new


def read(path):
    with open(path) as file:
        return file.read()


def search_path(root):
    dirs = [root / f"plugins/p{n}/prompts" for n in range(16)] + [root / "prompts"]
    for directory in dirs:
        directory.mkdir(parents=True, exist_ok=True)
    return list(map(str, dirs))


VARIABLES = {"name": "Ada", "project": "rcd"}


def render(root, scale, includes=None, characters=1200):
    """Seven includes, in the last of 17 search directories."""
    includes, dirs = includes or 7 * scale, search_path(root)
    files = {f"prompts/part{n}.md": prose(characters, n) + "\n" for n in range(includes)}
    opening = "You are {{name}}, working on {{project}}.\n"
    files["prompts/main.md"] = opening + "".join(
        f'{{{{include "part{n}.md"}}}}' for n in range(includes)
    )
    files["prompts/main.j2"] = opening + "".join(
        f'{{% include "part{n}.md" %}}' for n in range(includes)
    )
    write_tree(root, files)

    def new_jinja():
        loader = jinja2.FileSystemLoader(dirs)
        env = jinja2.Environment(loader=loader, keep_trailing_newline=True, cache_size=-1)
        return lambda variables=VARIABLES: env.get_template("main.j2").render(variables)

    return Workload(
        f"render, {includes:,} includes",
        lambda rcd, variables=VARIABLES: rcd.render("main.md", dirs, variables),
        ("render", {"name": "main.md", "dirs": dirs, "variables": VARIABLES}),
        ["render", "main.md", *(f"--dir={d}" for d in dirs), "-vname=Ada", "-vproject=rcd"],
        editor(root / "prompts/part3.md"),
        "Jinja2, auto_reload",
        new_jinja,
    )


def parse(root, scale):
    dirs, path = search_path(root), root / "prompts/reply.md"
    fields = "".join(f', "k{n}": "{prose(40, n)}"' for n in range(3 * scale))
    path.write_text('```json\n{"name": {{name}}' + fields + "}\n```\n")
    _, new_source = stat_memo(lambda: read(path), lambda: [f"{d}/reply.md" for d in dirs])

    def new():
        source = new_source()
        return lambda: json.loads(source().strip()[7:-3].replace("{{name}}", json.dumps("Ada")))

    return Workload(
        f"parse, {3 * scale + 1} fields",
        lambda rcd: rcd.parse("reply.md", dirs, VARIABLES),
        ("parse", {"name": "reply.md", "dirs": dirs, "variables": VARIABLES}),
        None,
        editor(path),
        "memo checked by stat",
        new,
    )


def get_settings(root, scale):
    kinds = itertools.cycle(["text", 1, True, 0.5, "more text", "", 7, False, "x", {"a": 1}])
    defaults = {f"setting_{n}": next(kinds) for n in range(40 * scale)}
    stored = dict(itertools.islice(defaults.items(), 1, None))
    files = {"settings.json": json.dumps(stored), ".env": "A_setting_0=env", "secrets.env": "K=v"}
    write_tree(root, files)
    directory = str(root)

    def compute():
        env = dotenv.dotenv_values(root / ".env")
        from_env = {key: env[f"A_{key}"] for key in defaults if f"A_{key}" in env}
        return defaults | from_env | json.loads(read(root / "settings.json"))

    return Workload(
        f"get_settings, {len(defaults):,} keys",
        lambda rcd: rcd.get_settings(directory, defaults, env_prefix="A_"),
        ("get_settings", {"directory": directory, "defaults": defaults, "env_prefix": "A_"}),
        ["settings", directory, "--json"],
        editor(root / "settings.json"),
        *stat_memo(compute, lambda: [root / name for name in files], mutable=True),
    )


def get_presets(root, scale):
    def model(n):
        return {"provider": "p", "name": f"model-{n}", "ctx": 128000, "kwargs": {"heat": 0.2}}

    presets = [{"name": f"P{n}", "chat": model(n), "utility": model(n)} for n in range(4 * scale)]
    write_tree(root, {"bundled.yaml": yaml.dump(presets)})
    files = [str(root / name) for name in ("project.yaml", "user.yaml", "bundled.yaml")]
    return Workload(
        f"get_presets, {len(presets)} presets",
        lambda rcd: rcd.get_presets(files),
        ("get_presets", {"files": files}),
        None,
        editor(root / "bundled.yaml"),
        *stat_memo(
            lambda: yaml.load(read(files[2]), yaml.CSafeLoader), lambda: files, mutable=True
        ),
    )


def secret_keys(root, scale):
    write_tree(root, {"secrets.env": "".join(f"KEY_{n}=value{n}\n" for n in range(10 * scale))})
    files = [str(root / "secrets.env"), str(root / "project/secrets.env")]
    return Workload(
        f"secret_keys, {10 * scale:,} keys",
        lambda rcd: rcd.secret_keys(files),
        ("secret_keys", {"files": files}),
        None,
        editor(root / "secrets.env"),
        *stat_memo(lambda: list(dotenv.dotenv_values(files[0], interpolate=False)), lambda: files),
    )


def _skills(root, scale):
    count, top = 10 * scale, root / "skills"
    write_tree(
        top,
        {f"s{n}/SKILL.md": skill(f"s{n}", prose(280, n), prose(4000, n)) for n in range(count)},
    )

    def load():
        paths = sorted(glob.glob(f"{top}/**/SKILL.md", recursive=True))
        return [yaml.load(read(path).split("---\n")[1], yaml.CSafeLoader) for path in paths]

    return count, [str(top)], editor(top / "s3/SKILL.md"), load, lambda: [top, *top.rglob("*")]


def list_skills(root, scale):
    count, roots, edit, load, sources = _skills(root, scale)
    return Workload(
        f"list_skills, {count:,} skills",
        lambda rcd: rcd.list_skills(roots),
        ("list_skills", {"roots": roots}),
        ["skills", *roots, "--json"],
        edit,
        *stat_memo(load, sources),
    )


def skills_prompt(root, scale):
    count, roots, edit, load, sources = _skills(root, scale)
    return Workload(
        f"skills_prompt, {count:,} skills",
        lambda rcd: rcd.skills_prompt(roots),
        ("skills_prompt", {"roots": roots}),
        None,
        edit,
        *stat_memo(
            lambda: "\n".join(f"- {s['name']}: {s['description']}" for s in load()), sources
        ),
    )


def tools_prompt(root, scale):
    count, dirs = 10 * scale, search_path(root)
    write_tree(root, {f"prompts/tool.t{n}.md": prose(900, n) + " {{name}}" for n in range(count)})

    def paths():
        found = {os.path.basename(p): p for d in dirs[::-1] for p in glob.glob(f"{d}/tool.*.md")}
        return [found[name] for name in sorted(found)]

    return Workload(
        f"tools_prompt, {count:,} tools",
        lambda rcd: rcd.tools_prompt(dirs, "tool.*.md", VARIABLES),
        ("tools_prompt", {"dirs": dirs, "pattern": "tool.*.md", "variables": VARIABLES}),
        None,
        editor(root / "prompts/tool.t3.md"),
        *stat_memo(
            lambda: "\n\n".join(read(path).replace("{{name}}", "Ada") for path in paths()),
            lambda: dirs + paths(),
        ),
    )


def _servers(count):
    def tool(n):
        properties = {f"p{k}": {"type": "string", "description": prose(60, k)} for k in range(3)}
        schema = {"type": "object", "properties": properties, "required": ["p0"]}
        return {"name": f"t{n}", "description": prose(200, n), "inputSchema": schema}

    return [{"name": "server", "tools": [tool(n) for n in range(count)]}]


def _mcp_text(servers):
    return "\n".join(
        f"- {server['name']}.{tool['name']}: {tool['description']}\n"
        + json.dumps(tool["inputSchema"])
        for server in servers
        for tool in server["tools"]
    )


def mcp_prompt(root, scale):
    servers, numbers = _servers(5 * scale), itertools.count()
    return Workload(
        f"mcp_prompt, {5 * scale} tools",
        lambda rcd: rcd.mcp_prompt(servers),
        ("mcp_prompt", {"servers": servers}),
        None,
        lambda: servers[0]["tools"][0].update(description=f"Version {next(numbers)}"),
        "building it anew",
        lambda: lambda: _mcp_text(servers),
    )


def six_layers(root, scale):
    dirs = [f"{root}/plugins/p{n}/prompts" for n in range(16)] + [f"{root}/prompts"]
    return [
        Layer.template("main.md", dirs, VARIABLES),
        Layer.tools(dirs, "tool.*.md", VARIABLES),
        Layer.mcp(_servers(5 * scale)),
        Layer.secret_keys([f"{root}/secrets.env"]),
        Layer.skills([f"{root}/skills"]),
        Layer.template("part0.md", dirs, name="project"),
    ]


def system_prompt(root, scale):
    parts = [
        make(root, scale) for make in (render, tools_prompt, mcp_prompt, secret_keys, skills_prompt)
    ]
    layers = six_layers(root, scale)

    def new():
        peers, counts = [part.new_peer() for part in parts], {}

        def get():
            sections = [str(peer()) for peer in peers]
            text = "\n\n".join(sections)
            if text not in counts:
                counts.clear()
                counts[text] = toktok.batch_count([*sections, text], threads=1)
            return text

        return get

    return Workload(
        f"system_prompt, six layers from {27 * scale + 2:,} files",
        lambda rcd: rcd.system_prompt(layers),
        ("system_prompt", {"layers": [messages.unpack(layer.packed) for layer in layers]}),
        None,
        parts[0].edit,
        "the peers above, toktok",
        new,
    )


def memo(root, scale):
    count, trees = 50 * scale, [str(root)]
    write_tree(root, {f"d{n // 25}/f{n}": "" for n in range(count)})

    def listing():
        return "\n".join(name for _, _, names in os.walk(root) for name in sorted(names))

    return Workload(
        f"memo, a tree of {count:,} files",
        lambda rcd: rcd.memo("listing", listing, trees=trees),
        None,
        None,
        editor(root / "d0/f3"),
        *stat_memo(listing, lambda: [root, *root.rglob("*")]),
    )


ALL = (
    *(render, parse, get_settings, get_presets, secret_keys, list_skills),
    *(skills_prompt, tools_prompt, mcp_prompt, system_prompt, memo),
)
