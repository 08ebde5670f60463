"""One version of a template and of all that it refers to, ready to render."""

import os
import stat
import traceback
from collections.abc import Callable, MutableMapping
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn, TypeVar

import jinja2
import minijinja
from jinja2.exceptions import SecurityError
from jinja2.sandbox import SandboxedEnvironment

from rcd_client.jinja import agreement
from rcd_client.jinja.options import Jinja
from rcd_protocol import errors, limits
from rcd_protocol.errors import BadFile, LimitExceeded, NotFound, RcdError, TemplateError
from rcd_protocol.plan import Variables, jinja_path

# A path and its text; or the error of reading it, in wire form; or None if there is no such file.
File = list[str] | dict[str, str] | None

T = TypeVar("T")

_KEPT_FILES = 4096
_ONLY_TEXT = agreement.Survey()


class Library:
    def __init__(
        self,
        wire: dict[str, Any],
        dirs: list[str],
        options: Jinja,
        strict: bool,
        on_unlisted: Callable[[str], None],
    ) -> None:
        """`on_unlisted` hears of each template that a render needed and `wire` did not have."""
        self.tools: dict[str, str] = wire.get("tools", {})  # the name of each one's template
        self.texts: dict[bytes, str] = {}  # earlier results, for the callers that keep them
        self._files: dict[str, File] = wire["files"]
        self._dirs, self._options, self._strict = dirs, options, strict
        self._on_unlisted = on_unlisted
        self._jinja2: jinja2.Environment | None = None
        surveys = {name: _survey(file, options) for name, file in self._files.items()}
        reads = {name for survey in surveys.values() for name in survey.reads}
        # An object is never simple, so a built-in name that no variable covers leads to Jinja2.
        self._reads = [(name, object if name in agreement.BUILT_IN_NAMES else "") for name in reads]
        agrees = agreement.all_agree(surveys) and not _replaces_a_filter(options)
        self.minijinja = self._new_minijinja() if agrees else None
        self.is_complete = all(
            each.includes | each.imports | each.parents <= surveys.keys()
            for each in surveys.values()
        )
        self.is_repeatable = self.is_complete and not (
            options.filters or any(each.is_random for each in surveys.values())
        )

    def render(self, name: str, variables: Variables) -> str:
        if self.minijinja:
            for read, if_undefined in self._reads:
                value = variables.get(read, if_undefined)
                if not ((type(value) is str and value.isascii()) or agreement.is_simple(value)):
                    break
            else:
                try:
                    return self.minijinja.render_template(name, **variables)
                except Exception:  # MiniJinja had no side effects, so Jinja2 can try
                    pass
        return self.render_with_jinja2(name, variables)

    def render_with_jinja2(self, name: str, variables: Variables) -> str:
        if self._files[name] is None:
            places = ", ".join(self._dirs) or "none were given"
            raise NotFound(f"{name}: not in any search directory ({places})")
        environment = self._jinja2
        if environment is None:
            environment = self._jinja2 = _Sandbox(self._options, self._strict, _Loader(self._load))
        try:
            return environment.get_template(name).render(variables)
        except RcdError:
            raise
        except Exception as error:
            raise TemplateError(self._explain(error, name)) from error

    def _new_minijinja(self) -> minijinja.Environment:
        files = self._files

        def load(name: str) -> str | None:
            file = _readable(files[name])
            return file[1] if file else None

        environment = minijinja.Environment(
            load,
            filters=agreement.PYTHON_FILTERS,
            debug=False,
            undefined_behavior="strict" if self._strict else "lenient",
            auto_escape_callback=lambda name: False,
            **self._options.whitespace,
        )
        for name in environment.globals.keys() - agreement.BUILT_IN_NAMES:  # such as `debug`
            environment.remove_global(name)
        return environment

    def _load(self, name: str) -> CodeType:
        if name in self._files:
            file = _readable(self._files[name])
        else:
            # A render cannot wait for the daemon, and to start it again would repeat its effects.
            self._jinja2 = None  # nobody watches this file yet, so no later call may find it cached
            self._on_unlisted(name)
            file = _read_here(name, self._dirs)
        if not file:
            raise jinja2.TemplateNotFound(name)
        return _compile(file[1], name, file[0], self._options, self._strict)

    def _explain(self, error: Exception, name: str) -> str:
        if isinstance(error, jinja2.TemplateSyntaxError):
            return f"{error.filename}, line {error.lineno}: {error.message}"
        # Jinja2 puts the templates' own lines into the traceback.
        places = [
            f"{frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if "__jinja_exception__" in frame.f_globals
        ]
        if isinstance(error, RecursionError):
            cause = "it is nested too deeply, or its includes or macros form a cycle"
        elif isinstance(error, jinja2.TemplateNotFound):
            cause = f"the template {error.name!r} is in no search directory"
        elif isinstance(error, jinja2.TemplateError):
            cause = str(error)
        else:
            cause = f"{type(error).__name__}: {error}"
        return f"{places[-1] if places else name}: {cause}"


class _Sandbox(SandboxedEnvironment):
    def __init__(self, options: Jinja, strict: bool, loader: "_Loader | None" = None) -> None:
        super().__init__(
            loader=loader,
            undefined=jinja2.StrictUndefined if strict else jinja2.Undefined,
            extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"],
            auto_reload=False,
            cache_size=-1,
            **options.whitespace,
        )
        self.filters.update(options.filters)
        self._safe: set[tuple[type, str]] = set()

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The sandbox's checks are slow, and depend only on the type and the name."""
        if (type(obj), attribute) in self._safe:
            return jinja2.Environment.getattr(self, obj, attribute)
        # A string's `format` has to be wrapped each time.
        if not isinstance(obj, str) and self.is_safe_attribute(obj, attribute, None):
            self._safe.add((type(obj), attribute))
        return super().getattr(obj, attribute)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """The sandbox itself would print nothing."""
        raise SecurityError(f"a template may not use {type(obj).__name__}.{attribute}")


class _Loader(jinja2.BaseLoader):
    def __init__(self, code_of: Callable[[str], CodeType]) -> None:
        self._code_of = code_of

    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        if type(name) is not str:  # such as an enum's member, or an undefined name
            name = str.__str__(name) if isinstance(name, str) else str(name)
        return environment.template_class.from_code(environment, self._code_of(name), globals or {})


_sandbox = lru_cache(16)(_Sandbox)


@lru_cache(_KEPT_FILES)
def _last_version(*what: object) -> dict[str, Any]:
    """What was made from a file's last text, so that an edit to another does not redo it."""
    return {}


def _once(source: str, make: Callable[[str], T], *what: object) -> T:
    version = _last_version(*what)
    if (made := version.get(source)) is None:
        version.clear()
        made = version[source] = make(source)
    return made


def _survey(file: File, options: Jinja) -> agreement.Survey:
    if not isinstance(file, list) or "{" not in file[1]:
        return _ONLY_TEXT
    path, source = file
    return _once(source, partial(agreement.survey, _sandbox(options, False)), path, options)


def _compile(source: str, name: str, path: str, options: Jinja, strict: bool) -> CodeType:
    make = partial(_sandbox(options, strict).compile, name=name, filename=path)
    return _once(source, make, name, path, options, strict)


def _replaces_a_filter(options: Jinja) -> bool:
    return bool(options.filters.keys() & jinja2.filters.FILTERS.keys())


def _readable(file: File) -> list[str] | None:
    if isinstance(file, dict):
        raise errors.from_wire(file)
    return file


def _read_here(name: str, dirs: list[str]) -> list[str] | None:
    relative = jinja_path(name)
    for path in (os.path.join(folder, relative) for folder in dirs if relative):
        try:
            found = os.stat(path)
            if not stat.S_ISREG(found.st_mode):
                raise BadFile(f"{path} is not a regular file")
            if found.st_size > (most := limits.FILE_BYTES):
                raise LimitExceeded(f"{path}: a file may have {most >> 20} MiB at most")
            return [path, Path(path).read_text("utf-8-sig")]
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise BadFile(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise BadFile(f"{path}: not valid UTF-8; save it as UTF-8") from None
    return None
