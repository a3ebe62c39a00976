"""The stages of the GPU bundle, the most informative first."""

import functools
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.gpu import tables, workloads
from bench.gpu.runner import Case, CaseError, Command, Records, Stage, records_in

# The cases for a GPU that would take the emulator minutes.
_TOO_SLOW_TO_REHEARSE = (
    "*GpuLibraries*:*Conformance.*32*:*Conformance.*16*:*Large*:*GivesTheSameBits*:*TrainsAResNet*"
)


@dataclass(frozen=True)
class Bundle:
    programs: Path
    # For jobs, data and caches, which later runs use again.
    work: Path
    build: str
    # With tiny jobs, on the emulator and PyTorch's CPU.
    rehearsal: bool
    environment: Mapping[str, str]
    # Files of results for the table of ratios, the oldest first.
    results: Sequence[Path]
    at_once: int

    @property
    def driver(self) -> Path:
        return self.programs / "driver"

    @property
    def peer_device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    def job(self, name: str) -> Path:
        return workloads.job_file(name, self.work, self.rehearsal)

    def ask(self, *command: str | Path) -> str:
        ended = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=30
        )
        if ended.returncode != 0:
            raise CaseError(f"{Path(command[0]).name} failed: {ended.stderr.strip()}")
        return ended.stdout


def _module(name: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", f"bench.gpu.{name}", *arguments]


def _as_printed(_records: Records, output: str) -> str:
    return output.rstrip()


def _machine(bundle: Bundle) -> list[Case]:
    cases = [
        Case("lockstep", [[bundle.driver, "gpus"]], _as_printed),
        Case("pytorch", [_module("machine", bundle.peer_device)], _as_printed),
    ]
    fields = "name,driver_version,memory.used,memory.total,clocks.max.sm,power.limit"
    driver = Case("driver", [["nvidia-smi", f"--query-gpu={fields}", "--format=csv"]], _as_printed)
    return cases if bundle.rehearsal else [*cases, driver]


def _judge_test(_records: Records, output: str) -> str:
    if skipped := re.search(r": Skipped\n(.*)", output):
        raise CaseError(skipped[1], "skipped")
    if "[  PASSED  ] 1 test." not in output:
        raise CaseError("it did not run", "skipped")
    return ""


def _tests(bundle: Bundle, name: str) -> list[Case]:
    program = bundle.programs / name
    left_out = "*Emulator*:*DISABLED_*" + f":{_TOO_SLOW_TO_REHEARSE}" * bundle.rehearsal
    listing = bundle.ask(program, "--gtest_list_tests", f"--gtest_filter=-{left_out}")
    suite, names = "", []
    for line in filter(str.strip, listing.splitlines()):
        if line.startswith("  "):
            names.append(suite + line.split()[0])
        else:
            suite = line.split()[0]
    return [Case(it, [[program, f"--gtest_filter={it}"]], _judge_test) for it in names]


def _operators(bundle: Bundle) -> list[Case]:
    programs = ("backend_test", "attention_test", "fuse_kernels_test")
    return [case for it in programs for case in _tests(bundle, it)]


def judge_hashes(records: Records, _output: str) -> str:
    first, *others = [it for it in records if "hashes" in it]
    shards = tables.merged(records)["shards"]
    if shards < 2:
        raise CaseError("its batch has one shard, so the branches are not tested")
    for other in others:
        for step, (one, another) in enumerate(zip(first["hashes"], other["hashes"], strict=True)):
            if one != another:
                raise CaseError(
                    f"runs with {first['branches']} and {other['branches']} branches differ "
                    f"after {step} step(s)"
                )
    return f"{1 + len(others)} runs with {shards} shards end at {first['hashes'][-1][:16]}"


def _bits(bundle: Bundle) -> list[Case]:
    cases = []
    for name in workloads.LARGE:
        job = workloads.job_file_of_four_shards(name, bundle.work, bundle.rehearsal)
        runs: list[Command] = [[bundle.driver, "hash", it, job] for it in ("8", "8", "1")]
        cases.append(Case(name, runs, judge_hashes))
    return cases


def _nccl(bundle: Bundle) -> list[Case]:
    def judge(records: Records, _output: str) -> str:
        return ", ".join(f"a peer that {it['peer']}: {it['seconds']:.1f} s" for it in records)

    # The emulator's NCCL knows no hosts, and always refuses a GPU that is shared.
    shared = "1" if bundle.rehearsal else "0"
    variables = {"NCCL_NET": "Socket", "NCCL_DEBUG": "INFO"}
    cases = [Case("one-gpu", [[bundle.driver, "nccl", shared, "two-hosts"]], judge, variables)]
    if records_in(bundle.ask(bundle.driver, "gpus"))[0]["gpus"] > 1:
        cases.append(Case("two-gpus", [[bundle.driver, "nccl", "1", "one-host"]], judge))
    return cases


def _timings(bundle: Bundle) -> list[Case]:
    cases = []
    for name in (*workloads.ALL, *workloads.WIDE):
        seconds = 0 if bundle.rehearsal else 10 if name in workloads.LARGE else 2
        command: Command = [bundle.driver, "time", str(seconds), bundle.job(name)]
        cases.append(Case(name, [command], tables.describe_timing))
    return cases


def _compile(bundle: Bundle) -> list[Case]:
    threads = {"TORCHINDUCTOR_COMPILE_THREADS": str(max(1, len(os.sched_getaffinity(0)) // 4))}
    flags = ("--only-compile", f"--device={bundle.peer_device}")
    return [
        Case(it, [_module("peers", bundle.job(it), *flags)], variables=threads)
        for it in workloads.ALL
    ]


def _peers(bundle: Bundle, names: Sequence[str]) -> list[Case]:
    flags = [f"--device={bundle.peer_device}", *["--seconds=0"] * bundle.rehearsal]
    return [
        Case(it, [_module("peers", bundle.job(it), *flags)], tables.describe_peer) for it in names
    ]


def _ratios(bundle: Bundle) -> list[Case]:
    return [Case("table", [_module("tables", bundle.build, *bundle.results)], _as_printed)]


def stages_of(bundle: Bundle) -> list[Stage]:
    def on(cases: Callable[..., list[Case]], *arguments: object) -> Callable[[], list[Case]]:
        return functools.partial(cases, bundle, *arguments)

    many = bundle.at_once
    return [
        Stage("machine", "the GPUs, the driver and the libraries", 90, on(_machine), 3),
        Stage("operators", "every operator in every type", 280, on(_operators), many),
        Stage("models", "small models beside the reference", 280, on(_tests, "cuda_test"), many),
        Stage("bits", "the same bits at real sizes in bf16", 280, on(_bits)),
        Stage("nccl", "two processes, aborts and fresh communicators", 240, on(_nccl)),
        Stage("timings", "lockstep's steps, and where their time goes", 280, on(_timings)),
        Stage("compile", "fills the cache of torch.compile", 280, on(_compile), many),
        Stage("peers-images", "PyTorch's steps", 280, on(_peers, workloads.IMAGES)),
        Stage("peers-text", "transformers' and PEFT's steps", 280, on(_peers, workloads.TEXT)),
        Stage("peers-mnist", "PyTorch's steps", 280, on(_peers, workloads.MNIST)),
        Stage("ratios", "the ratios beside their targets", 30, on(_ratios)),
    ]
