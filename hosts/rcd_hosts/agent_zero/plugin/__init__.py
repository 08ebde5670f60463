"""The files that the installer lays out as `usr/plugins/rcd/`."""
