"""Gives a cluster the job of a call of `fit`, or finds the one that the same call left there."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from lockstep._api import Connection, Error
from lockstep._command import run
from lockstep._job import job_from
from lockstep._train import fetch_as_it_stands


def _saved_steps(out: Path) -> int:
    """Of the folder's newest checkpoint, or -1."""
    steps = (it.stem.removeprefix("step-") for it in out.glob("checkpoints/step-*.safetensors"))
    return max((int(it) for it in steps if it.isdecimal()), default=-1)


def _earlier_job(link: Connection, job_id: str, program: Path) -> Any:
    """None if it has been deleted, or if a new coordinator has given its number to another."""
    try:
        job = link.call("JobService.GetJob", id=job_id).job if job_id.isdigit() else None
    except Error as error:
        if error.code != "NOT_FOUND":
            raise
        return None
    same = job is not None and Path(job.spec.model.program).resolve() == program.resolve()
    return job if same else None


def _submit_new(link: Connection, file: Path, program: Path, out: Path, uploads: bool) -> str:
    resumes, recorded = _saved_steps(out) >= 0, out / "job.yaml"
    # The program's folder is named after its contents.
    if resumes and not (recorded.exists() and program.parent.name in recorded.read_text("utf-8")):
        raise Error("ALREADY_EXISTS", f"{out} holds the checkpoints of another program")
    flags = ["--upload-data"] * uploads + [f"--resume={out}"] * resumes
    try:
        return str(run("submit", file, *flags, variables=link.variables())["job"])
    except Error as error:
        # Each difference that rules out a resume is reported as one from the checkpoint.
        if resumes and error.code == "INVALID_ARGUMENT" and "the checkpoint" in str(error):
            raise Error("ALREADY_EXISTS", str(error)) from None
        raise


def submit(link: Connection, file: Path, program: Path, out: Path, uploads: bool) -> dict[str, Any]:
    """Returns the job's summary so far. Fetching that is what refuses another job's folder."""
    receipt = out / "fit-inputs" / "job"
    key = f"{link.address} {hashlib.sha256(file.read_bytes()).hexdigest()} "
    job_id = receipt.read_text("utf-8").removeprefix(key) if receipt.exists() else ""
    if (earlier := _earlier_job(link, job_id, program)) is not None:
        if not (found := job_from(earlier)).ended:
            summary = fetch_as_it_stands(link, job_id, out)
            if found.state == "PAUSED":
                run("resume", job_id, variables=link.variables())
            return summary
        # A process that was killed has not fetched them.
        if any(it.steps > _saved_steps(out) for it in earlier.checkpoints):
            fetch_as_it_stands(link, job_id, out)
    job_id = _submit_new(link, file, program, out, uploads)
    try:
        summary = fetch_as_it_stands(link, job_id, out)
        receipt.write_text(key + job_id, "utf-8")
    except BaseException:
        # Nobody has the job's number.
        with suppress(Error):
            link.call("JobService.CancelJob", id=job_id, now=True)
        raise
    return summary
