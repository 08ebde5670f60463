"""TOML."""

import datetime
import re
import tomllib
from typing import Any

from rcd_daemon.formats.json_file import too_deep, within_nesting
from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded

_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#.*"
)
# The parser takes quadratic time and memory over the parts of one dotted key.
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]*+){{{limits.NESTING}}}")


def load_toml(text: str, path: str) -> Any:
    if len(text) > limits.TOML_CHARACTERS:
        raise LimitExceeded(f"{path}: a TOML file may have {limits.TOML_CHARACTERS:,} characters")
    if _LONG_KEY.search(_STRING_OR_COMMENT.sub("", text)):
        raise too_deep(path)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadFile(f"{path}: not valid TOML: {error}") from None
    except ValueError:
        raise BadFile(f"{path}: a number has too many digits") from None
    except RecursionError:
        raise too_deep(path) from None
    return _with_dates_as_text(within_nesting(data, path))


def _with_dates_as_text(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _with_dates_as_text(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_with_dates_as_text, data))
    return data.isoformat() if isinstance(data, datetime.date | datetime.time) else data
