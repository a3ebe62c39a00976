"""The token of the user's own coordinator on this machine, as rpc/local_token.h keeps it."""

import os
import socket
import sys
from pathlib import Path


def find_local_token(address: str) -> str:
    """Empty unless that user is serving there now, since whoever else is would learn it."""
    if sys.platform != "linux":
        return ""
    import fcntl

    host, _, port = address.rpartition(":")
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    try:
        # Only an address of this machine can be bound.
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", 0, type=socket.SOCK_DGRAM)
        family, kind, _, _, place = min(found, key=lambda it: it[0])
        with socket.socket(family, kind) as probe:
            probe.bind(place)
        with Path(state, f"lockstep/tokens/{socket.gethostname()}-{int(port)}").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                return file.read().strip()
    except (OSError, ValueError):
        pass
    return ""
