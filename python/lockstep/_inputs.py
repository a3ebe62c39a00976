"""Keeps the files that `fit` makes for a job in its run's folder."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        digest.update(f"{path.stat().st_size} {path.relative_to(folder)}\0".encode())
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()[:16]


@contextmanager
def kept_in_run(draft: Path, run: Path) -> Iterator[Path]:
    """Moves a folder into the run's, and yields its new place. It stays if the run's job names it.

    The place follows from the contents. So the same call is the same job, and can resume from its
    checkpoints, while another call cannot replace what an earlier one was trained on.
    """
    kept = run / "fit-inputs" / _digest(draft)
    is_new = not kept.exists()
    if is_new:
        kept.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(kept)
    try:
        yield kept
    finally:
        job = run / "job.yaml"
        if is_new and not (job.exists() and kept.name.encode() in job.read_bytes()):
            shutil.rmtree(kept)
