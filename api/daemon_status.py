"""What a store's daemon is doing, as far as its heartbeat tells."""

import time

import msgspec

from ..report.status import HEARTBEAT_SECONDS, Status
from ..store.daemon_folder import DaemonFolder
from ..store.folder import Store

_MISSED_BEATS = 5


def daemon_status(store: Store) -> Status | None:
    """What the store's daemon last said. None if it never had one."""
    status = DaemonFolder(store.root).load("status", Status)
    if (
        status
        and status.state != "stopped"
        and (age := time.time() - status.heartbeat) > _MISSED_BEATS * HEARTBEAT_SECONDS
    ):
        why = f"no heartbeat for {age:,.0f} s: it was killed, it hangs, or its disk is full"
        return msgspec.structs.replace(status, state="silent", why=why)
    return status
