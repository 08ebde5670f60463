"""Print a checkout's digests: `python -m tests.hosts.agent_zero.sources ROOT`.

It takes a Python as new as Agent Zero's. Put a digest into `digests.py` only after reading the
source against the part that relies on it.
"""

import json
import sys

from rcd_hosts.agent_zero.parts import PARTS, configs, settings, texts
from rcd_hosts.agent_zero.release import Release

FILES = (
    *configs.KNOWN_HOOKS,
    *settings.KNOWN_KEY_HOOKS,
    *settings.KNOWN_READERS,
    *texts.KNOWN_COMPANIONS,
)
SOURCES = sorted({*FILES, *(source for part in PARTS for source in part.relies_on)})


def digests(root):
    return {source: Release(root, {}, print).digest(source) for source in SOURCES}


if __name__ == "__main__":
    print(json.dumps(digests(sys.argv[1]), indent=4))
