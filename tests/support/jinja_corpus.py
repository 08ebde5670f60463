"""Real agents' Jinja templates, with variables made up from how each template uses them.

JINJA_CORPUS names a folder with a folder for each agent, which is its search directory.
"""

import os
import random
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import jinja2
from jinja2 import nodes

TEXTS = ["Ada", "", "  two\n\n lines \n", "<a href='x'>&\"</a>", "{{ no }} {% no %}", "é漢😀", "0"]
FILTERS = {"untrusted": lambda text, *_: f"<untrusted>{text}</untrusted>"}  # Skyvern's own
_STRING_METHODS = set(dir(str))


def plain_jinja2(dirs, strict=False, filters=FILTERS, **options):
    """The oracle: Jinja2 as an agent sets it up."""
    undefined = jinja2.StrictUndefined if strict else jinja2.Undefined
    loader = jinja2.FileSystemLoader(dirs)
    environment = jinja2.Environment(loader=loader, undefined=undefined, **options)
    environment.filters.update(filters)
    return environment


def templates():
    """Each file that has a Jinja tag, as its agent's folder, its name and its `Shape`."""
    for folder in sorted(Path(os.environ["JINJA_CORPUS"]).iterdir()):
        environment = plain_jinja2([folder])
        for name in environment.list_templates() if folder.is_dir() else ():
            text = (folder / name).read_text()
            if "{{" in text or "{%" in text:
                shape = Shape()
                try:
                    _learn(environment.parse(text), shape.fields, {}, environment)
                except jinja2.TemplateSyntaxError:  # prose with braces
                    continue
                yield str(folder), name, shape


class Shape:
    """What templates do with one value."""

    def __init__(self):
        self.fields = defaultdict(Shape)
        self.element = None
        self.is_mapping = self.is_called = False
        self.compared = []

    def variables(self, seed, objects=False, missing=0.0):
        chance = random.Random(seed)
        return self._fields(chance, objects, missing)

    def _fields(self, chance, objects, missing):
        return {
            name: shape._value(chance, objects, missing)
            for name, shape in self.fields.items()
            if chance.random() >= missing
        }

    def _value(self, chance, objects, missing):
        if self.is_called:
            text = chance.choice(TEXTS)
            return lambda *_, **__: text
        if self.element:
            count = chance.choice([0, 1, 3])
            items = [self.element._value(chance, objects, missing) for _ in range(count)]
            return {f"k{n}": item for n, item in enumerate(items)} if self.is_mapping else items
        if self.fields:
            fields = self._fields(chance, objects, missing)
            return SimpleNamespace(**fields) if objects and not self.is_mapping else fields
        return chance.choice(self.compared or TEXTS)


def _learn(node, variables, local, environment):
    """Returns the shape that an expression stands for."""

    def learn(child, local=local):
        return _learn(child, variables, local, environment)

    match node:
        case nodes.Name(name=name) if name not in environment.globals:
            return local.get(name) or variables[name]
        case nodes.Call(node=nodes.Getattr(attr=method, node=owner)):
            shape = learn(owner)
            for argument in node.args:
                learn(argument)
            if method in ("items", "values", "keys", "get"):
                shape.is_mapping = True
                if method != "get":
                    return shape
                return shape.fields[str(getattr(node.args[0], "value", "k0"))]
            if method not in _STRING_METHODS:
                shape.fields[method].is_called = True
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            return learn(node.node).fields[key]
        case nodes.Getitem(arg=nodes.Slice()) | nodes.Filter(name="list" | "selectattr"):
            return learn(node.node)
        case nodes.Getitem() | nodes.Filter(name="join" | "first"):
            return _element(learn(node.node))
        case nodes.For(target=target):
            element = _element(learn(node.iter))
            *keys, last = [name.name for name in target.find_all(nodes.Name)] or [target.name]
            inner = local | {key: Shape() for key in (*keys, "loop")} | {last: element}
            for child in (*node.body, *node.else_):
                learn(child, inner)
        case nodes.Compare(ops=[nodes.Operand(expr=nodes.Const(value=value))]):
            learn(node.expr).compared += [value, value * 2 if value else 3]
        case (
            nodes.Include(template=nodes.Const(value=name))
            | nodes.Extends(template=nodes.Const(value=name))
        ) if name in environment.list_templates():
            learn(environment.parse(environment.loader.get_source(environment, name)[0]))
        case _:
            for child in node.iter_child_nodes():
                learn(child)
    return Shape()


def _element(shape):
    shape.element = shape.element or Shape()
    return shape.element
