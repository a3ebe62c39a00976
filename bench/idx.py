"""IDX files as arrays."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_idx(folder: Path, pattern: str) -> NDArray[np.uint8]:
    data = min(folder.glob(pattern)).read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    rank = data[3]
    shape = np.frombuffer(data, ">u4", rank, 4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(shape).copy()


def idx_bytes(array: NDArray[np.uint8]) -> bytes:
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
