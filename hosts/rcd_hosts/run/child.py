"""Runs the command as if nothing stood between it and its caller."""

import ctypes
import os
import resource
import signal
import subprocess
from collections.abc import Mapping, Sequence
from signal import Signals

_FROM_THE_KEYBOARD = {Signals.SIGINT, Signals.SIGQUIT, Signals.SIGTSTP, Signals.SIGWINCH}
_RELAYED = _FROM_THE_KEYBOARD | {Signals.SIGHUP, Signals.SIGTERM, Signals.SIGUSR1, Signals.SIGUSR2}
_SI_KERNEL = 0x80
_PR_SET_PDEATHSIG = 1


def run_child(command: Sequence[str], env: Mapping[str, str]) -> int:
    """The exit status, or minus the signal that ended it. Needs a process with one thread."""
    awaited = _RELAYED | {Signals.SIGCHLD}
    signal.signal(Signals.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the status is thrown away
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def in_child() -> None:
        # SIGKILL cannot be relayed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(Signals.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(command, env=env, close_fds=False, preexec_fn=in_child)
        while child.returncode is None:
            sent = signal.sigwaitinfo(awaited)
            if sent.si_signo == Signals.SIGCHLD:
                _follow(child)
            elif not (sent.si_signo in _FROM_THE_KEYBOARD and sent.si_code == _SI_KERNEL):
                os.kill(
                    child.pid, sent.si_signo
                )  # the terminal's own reach the child by themselves
        return child.returncode
    finally:
        while signal.sigtimedwait(awaited, 0):  # they were meant for the child
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _follow(child: "subprocess.Popen[bytes]") -> None:
    pid, status = os.waitpid(child.pid, os.WNOHANG | os.WUNTRACED)
    if pid and not os.WIFSTOPPED(status):
        child.returncode = os.waitstatus_to_exitcode(status)
    elif pid and (os.WSTOPSIG(status) != Signals.SIGSTOP or os.isatty(0)):
        # A shell takes the terminal back only when its own child stops.
        signal.raise_signal(Signals.SIGSTOP)
        os.kill(child.pid, Signals.SIGCONT)


def end_like(status: int) -> int:
    """Dies of the signal that the child died of, since a shell tells that from any exit status."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if -status != Signals.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status  # a container's first process is deaf to its own signals
