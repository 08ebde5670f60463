"""JSON."""

import json
import re
from typing import Any

from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def load_json(text: str, path: str) -> Any:
    # Checked first, since parsing holds the GIL. Strings are blanked only if the rough count fails.
    if _items(text) > limits.DATA_ITEMS and _items(_STRING.sub("", text)) > limits.DATA_ITEMS:
        raise LimitExceeded(f"{path}: more than {limits.DATA_ITEMS:,} items")
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise not_valid(path, error) from None
    except ValueError:
        raise BadFile(f"{path}: a number has too many digits") from None
    except RecursionError:
        raise too_deep(path) from None
    return within_nesting(data, path)


def within_nesting(data: Any, path: str) -> Any:
    level = [data]
    for _ in range(limits.NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return data
        level = [v for item in containers for v in (item.values() if type(item) is dict else item)]
    raise too_deep(path)


def not_valid(path: str, error: json.JSONDecodeError) -> BadFile:
    return BadFile(
        f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
    )


def too_deep(path: str) -> LimitExceeded:
    return LimitExceeded(f"{path}: nested more than {limits.NESTING} deep")


def _items(text: str) -> int:
    """Each item follows a comma or an opening bracket."""
    return sum(map(text.count, ",[{"))
