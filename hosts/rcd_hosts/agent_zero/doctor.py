"""What `rcd doctor` checks of the plugin."""

from collections.abc import Iterator
from pathlib import Path
from shlex import quote

from rcd_hosts.agent_zero.digests import DIGESTS
from rcd_hosts.agent_zero.installer import PACKAGES, package_path, plugin_folder
from rcd_hosts.agent_zero.release import Release
from rcd_hosts.installing import FAULT, NOTE, OK, Finding, is_copy
from rcd_protocol import __version__


def check(root: Path) -> Iterator[Finding]:
    plugin = plugin_folder(root)
    install = f"run `rcd install agent-zero {quote(str(root))}`"
    if not plugin.exists():
        yield Finding(FAULT, f"the plugin is not installed in {root}", install)
        return
    if not all(is_copy(package_path(name), plugin / "lib" / name, "*.py") for name in PACKAGES):
        mend = f"{install}, then restart Agent Zero"
        yield Finding(NOTE, f"{plugin} is not a whole copy of this rcd ({__version__})", mend)
    else:
        yield Finding(OK, f"the plugin in {plugin} is current")
    if (plugin / ".toggle-0").exists():
        yield Finding(NOTE, "the plugin is switched off", "enable it in Agent Zero's settings")
    if (root / "agent.py").exists():  # outside its container, only usr/ is there
        release = Release(str(root), DIGESTS, lambda _: None)
        if changed := [source for source in DIGESTS if not release.knows(source)]:
            message = f"Agent Zero's code differs from what rcd knows, as in {changed[0]}"
            yield Finding(NOTE, f"{message}; such parts run uncached", "upgrade rcd")
