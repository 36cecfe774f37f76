"""PID 1 of a Docker sandbox. It runs the guest in a child, and ends the container when the child ends or
the host hangs up, so that a killed host leaves nothing running, however busy the guest is."""

import os
import select
import signal

from ..rubric import guest
from . import linux


def main() -> None:
    # Commands share our uid; this keeps them out of our memory and descriptors.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    inward, outward = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nothing, standard)
    os.environ["HOME"] = "/tmp"
    child_ended, child_alive = os.pipe()
    if os.fork() == 0:
        guest.serve(inward, outward)
        os._exit(0)
    os.close(child_alive)
    hang_ups = select.poll()
    hang_ups.register(inward, select.POLLHUP)
    hang_ups.register(child_ended, select.POLLHUP)
    hang_ups.poll()
    os._exit(0)
