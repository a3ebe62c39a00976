"""Keeps a fed job's callbacks and its feeder from using the global random generators at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()


class _Thread(threading.local):
    holds_for_callback = False


_thread = _Thread()


@contextmanager
def held_for_drawing(timeout: float) -> Iterator[bool]:
    """Yields whether it got the lock in time."""
    is_held = _lock.acquire(timeout=timeout)
    try:
        yield is_held
    finally:
        if is_held:
            _lock.release()


def _hold(wanted: bool) -> None:
    if wanted and not _thread.holds_for_callback:
        _lock.acquire()
        _thread.holds_for_callback = True
    elif not wanted and _thread.holds_for_callback:
        _thread.holds_for_callback = False
        _lock.release()


@contextmanager
def held_for_callback(wanted: bool = True) -> Iterator[None]:
    before = _thread.holds_for_callback
    try:
        _hold(wanted)
        yield
    finally:
        _hold(before)


@contextmanager
def released() -> Iterator[None]:
    """For a wait on a job, which may need samples before it can end, pause or save."""
    with held_for_callback(False):
        yield
