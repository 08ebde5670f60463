"""Makes one report for the daemon: its arguments come on standard input, and its reply goes out."""

import gc
import os
import sys

from rcd_daemon import config
from rcd_daemon.sessions.service import Sessions
from rcd_protocol import errors, location
from rcd_protocol.messages import pack, unpack

_NICENESS = 3  # requests come first, but a busy machine must still finish a report in time

os.nice(_NICENESS)
gc.disable()  # it would walk the table of prices again and again, in a process that soon ends
try:
    sessions = Sessions(location.state_directory(), config.load())
    reply = [None, sessions.report(**unpack(sys.stdin.buffer.read()))]
except errors.RcdError as error:
    reply = [errors.to_wire(error), None]
sys.stdout.buffer.write(pack(reply))
