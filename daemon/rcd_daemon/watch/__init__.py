"""What the kernel says about change: inotify, the mount table, and the shared page."""
