"""JSON."""

import json
from typing import Any

from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded


def load_json(text: str, path: str) -> Any:
    too_deep = LimitExceeded(f"{path}: nested more than {limits.NESTING} deep")
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise BadFile(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
        ) from None
    except ValueError:
        raise BadFile(f"{path}: a number has too many digits") from None
    except RecursionError:
        raise too_deep from None
    level, items = [data], 0
    for _ in range(limits.NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return data
        if (items := items + sum(map(len, containers))) > limits.DATA_ITEMS:
            raise LimitExceeded(f"{path}: more than {limits.DATA_ITEMS:,} items")
        level = [v for item in containers for v in (item.values() if type(item) is dict else item)]
    raise too_deep
