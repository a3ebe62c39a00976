"""Tests and times lockstep on this machine's GPU. `run exec COMMAND...` runs another command."""

import argparse
import fnmatch
import os
import sys
from dataclasses import replace
from pathlib import Path

from bench.gpu.runner import Report, Runner, Stage
from bench.gpu.stages import Bundle, stages_of
from lockstep._nvidia import with_nvidia_wheels

ROOT = Path(__file__).parents[2]


def environment_for(work: Path) -> dict[str, str]:
    return with_nvidia_wheels(os.environ) | {
        "LOCKSTEP_PYTHON": sys.executable,
        "LOCKSTEP_CACHE_DIR": str(work / "lockstep"),
        "TORCHINDUCTOR_CACHE_DIR": str(work / "inductor"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONUNBUFFERED": "1",
        # Nothing leaves loopback.
        "NCCL_SOCKET_IFNAME": "=lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_RAS_ENABLE": "0",
        "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
    }


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE[/CASE]", help="all by default; * matches any text")
    add("--list", action="store_true", help="list the stages, and run none")
    add("--out", type=Path, default=os.environ.get("OUT") or "results", help="$OUT by default")
    add("--earlier", type=Path, action="append", default=[], help="a results.jsonl, for the ratios")
    cores = len(os.sched_getaffinity(0))
    add("--jobs", type=int, default=min(8, cores), help="tests or compilations at once")
    add("--rehearse", action="store_true", help="tiny jobs, on $LOCKSTEP_CUDA_LIBRARY and the CPU")
    return parser


def chosen(stage: Stage, patterns: list[str]) -> Stage | None:
    parts = [it.partition("/") for it in patterns or ["*"]]
    wanted = [case or "*" for name, _, case in parts if fnmatch.fnmatch(stage.name, name)]
    if not wanted:
        return None
    return replace(
        stage,
        cases=lambda: [
            case for case in stage.cases() if any(fnmatch.fnmatch(case.name, it) for it in wanted)
        ],
    )


def main() -> None:
    if sys.argv[1:2] == ["exec"] and sys.argv[2:]:
        os.execvpe(sys.argv[2], sys.argv[2:], environment_for(ROOT / "work"))
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    if arguments.rehearse != bool(os.environ.get("LOCKSTEP_CUDA_LIBRARY")):
        parser.error("--rehearse goes with the emulator in LOCKSTEP_CUDA_LIBRARY, and only with it")
    if arguments.jobs < 1:
        parser.error("--jobs: must be at least 1")
    for file in arguments.earlier:
        if not file.is_file():
            parser.error(f"--earlier: {file} is not a file")

    work = ROOT / ("rehearsal" if arguments.rehearse else "work")
    history = work / "results.jsonl"
    bundle = Bundle(
        programs=ROOT / "bin",
        work=work,
        build=(ROOT / "BUILD_ID").read_text().strip(),
        rehearsal=arguments.rehearse,
        environment=environment_for(work),
        results=[*arguments.earlier, history],
        at_once=arguments.jobs,
    )
    stages = stages_of(bundle)
    for pattern in arguments.stages:
        if not any(chosen(it, [pattern]) for it in stages):
            parser.error(f"no stage matches {pattern}; --list shows them")
    stages = [stage for it in stages if (stage := chosen(it, arguments.stages))]
    if arguments.list:
        for stage in stages:
            print(f"{stage.name:<16}{stage.seconds:4} s  {stage.purpose}")
        return

    work.mkdir(exist_ok=True)
    report = Report(arguments.out, history, {"build": bundle.build})
    report.say(f"lockstep's GPU bundle {bundle.build}\n")
    if arguments.rehearse:
        report.say("This is a rehearsal on the emulator, whose times mean nothing.\n")
    sys.exit(not Runner(report, bundle.environment).run(stages))


if __name__ == "__main__":
    main()
