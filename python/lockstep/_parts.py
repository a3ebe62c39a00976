"""Joins a checkpoint that several workers have written, as `Checkpoint.parts` describes it."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import BinaryIO

from lockstep._api import Error

_RUN = struct.Struct("<qq")


def write_part(chunks: Iterable[bytes], checkpoint: str, target: BinaryIO) -> None:
    """Puts each of a part's runs in its place in the file."""
    preamble = f"lockstep part 1 {checkpoint}\n".encode()
    damaged = Error("DATA_LOSS", f"the parts of checkpoint {checkpoint} do not fit together")
    pending = bytearray()
    left = 0
    for chunk in chunks:
        pending += chunk
        if preamble and pending.startswith(preamble):
            del pending[: len(preamble)]
            preamble = b""
        while not preamble and len(pending) >= (1 if left else _RUN.size):
            if left:
                taken = target.write(pending[:left])
                left -= taken
            else:
                offset, left = _RUN.unpack_from(pending)
                if min(offset, left) < 0:
                    raise damaged
                target.seek(offset)
                taken = _RUN.size
            del pending[:taken]
    if preamble or pending or left:
        raise damaged
