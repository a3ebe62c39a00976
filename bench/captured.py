"""Measures modules that lockstep.fit has captured, beside the zoo and beside PyTorch."""

import argparse
import io
import os
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
import torchvision
import yaml

import lockstep
from bench.modules import CASES, smollm
from bench.peer_process import Peer
from bench.race import Race, race
from bench.table import LOCKSTEP, print_table, verdict
from bench.workload import Workload

_ZOO = ("resnet18", "vit_b_32")
_ADAMW: dict[str, Any] = {"optimizer": {"kind": "adamw", "lr": 1e-5}, "log": {"every_steps": 1}}


def _fit(folder: str, module: torch.nn.Module, data: Any, **job: Any) -> Workload:
    """The job that fit made, to be run without Python."""
    job["max_steps"] = 1
    fitted = lockstep.fit(module, data, out=folder, progress=False, **job)
    return Workload.of_file(fitted.out / "job.yaml")


def against_the_zoo(name: str, folder: str, options: argparse.Namespace) -> Race:
    zoo = Workload(name)
    job = yaml.safe_load(zoo.file.read_text())
    classes = job["data"]["synthetic"]["classes"]
    del job["model"]
    captured = _fit(folder, torchvision.models.get_model(name, num_classes=classes), **job)
    turns = [it.turn(0, f"--threads={options.threads}") for it in (captured, zoo)]
    ours, theirs = zip(*([turn() for turn in turns] for _ in range(options.rounds)), strict=True)
    return Race(list(ours), list(theirs), "the zoo")


def against_pytorch(name: str, folder: str, options: argparse.Namespace) -> Race:
    case = CASES[name]()
    size = len(next(iter(case.batch.values())))
    data = {key: torch.cat([it] * 4) for key, it in case.batch.items()}
    held = {key: it[:2] for key, it in data.items()}
    captured = _fit(folder, case.module, data, eval_data=held, batch_size=size, **_ADAMW)
    peer = Peer(["bench.captured_peer", name, str(options.threads)])
    (result,) = race([captured.turn(0, f"--threads={options.threads}")], peer, options.rounds, 2)
    peer.close()
    return result


class _FirstStep(io.StringIO):
    at = 0.0

    def write(self, text: str) -> int:
        self.at = self.at or time.monotonic() * ("step 1/" in text)
        return len(text)


def seconds_to_first_step(folder: str) -> float:
    case, start = smollm(), time.monotonic()
    with redirect_stderr(_FirstStep()) as output:
        lockstep.fit(
            case.module, case.batch, case.batch, out=folder, batch_size=4, epochs=2, **_ADAMW
        )
    return output.at - start


def main() -> None:
    names = [*_ZOO, *CASES, "first-step"]
    parser = argparse.ArgumentParser(prog="./dev bench captured", description=__doc__)
    parser.add_argument("models", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=3, help="turns of each side")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(LOCKSTEP).absolute().parent}{os.pathsep}{os.environ['PATH']}"
    rows = [["model", "captured", "beside", "ratio", "by round", "target"]]
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            if name in _ZOO:
                rows.append([name, *against_the_zoo(name, folder, options).cells(0.9)])
            elif name in CASES:
                rows.append([name, *against_pytorch(name, folder, options).cells(1.1)])
            else:
                seconds = seconds_to_first_step(folder)
                rows.append(
                    [
                        "first step of 135M",
                        f"{seconds:.0f} s",
                        "-",
                        "-",
                        "-",
                        verdict("45 s", 0 < seconds <= 45),
                    ]
                )
    print_table(
        f"Samples a second in fp32 with {options.threads} threads, medians of alternating turns.",
        rows,
    )


if __name__ == "__main__":
    main()
