"""The GPU bundle: its runner, its jobs, and all of it on the emulator."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import pytest

from bench.gpu import stages, tables, workloads
from bench.gpu.runner import Case, CaseError, Report, Runner, Stage
from tests.conftest import OUTSIDE
from tests.harness import ROOT, lacks, wait_until

EMULATOR = ROOT / "bazel-bin/ops/cuda/emulator/libemulator.so"


def shell(name, script, **options):
    return Case(name, [["sh", "-c", script]], **options)


def results_in(folder):
    lines = Path(folder, "results.jsonl").read_text().splitlines()
    return {f"{it['stage']}/{it['case']}": it for it in map(json.loads, lines)}


def run_stages(*them):
    passed = Runner(Report(Path("out"), Path("history"), {}), os.environ).run(them)
    return passed, {name: it["state"] for name, it in results_in("out").items()}


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_crash_and_a_hang_hide_no_other_case():
    cases = [
        shell("crashes", """echo '{"figure": 7}'; ulimit -c 0; kill -SEGV $$"""),
        shell("hangs", "sleep 60 & echo $! >child; wait"),
        shell("fails", "echo the cause; exit 3"),
        Case("is missing", [["./nothing"]]),
        # The results before it are on the disk already.
        shell("passes", "grep -q crashed out/results.jsonl"),
    ]
    start = time.monotonic()
    passed, states = run_stages(
        Stage("first", "", 4, lambda: cases),
        Stage("broken", "", 4, lambda: 1 / 0),
        Stage("empty", "", 4, list),
        Stage("last", "", 60, lambda: cases[-1:]),
    )
    assert not passed and time.monotonic() - start < 30
    assert states == {
        "first/crashes": "crashed",
        "first/hangs": "timed out",
        "first/fails": "failed",
        "first/is missing": "failed",
        "first/passes": "passed",
        "broken/preparation": "failed",
        "empty/preparation": "failed",
        "last/passes": "passed",
    }
    assert results_in("out")["first/crashes"]["records"] == [{"figure": 7}]
    assert "the cause" in Path("out/log.txt").read_text()
    assert "2 of 8 cases passed" in Path("out/summary.txt").read_text()
    wait_until(lambda: has_ended(Path("child").read_text().strip()))


def test_cases_run_at_once_and_a_signal_leaves_a_summary():
    meet = "touch {}; until [ -e {} ]; do sleep 0.05; done"
    pair = [shell("a", meet.format("a", "b")), shell("b", meet.format("b", "a"))]
    assert run_stages(Stage("pair", "", 60, lambda: pair, at_once=2))[0]
    stopper = [shell("stops", "kill $PPID; sleep 60"), *pair[:1]]
    passed, states = run_stages(Stage("cut", "", 60, lambda: stopper), Stage("next", "", 60, list))
    assert not passed
    assert [states[it] for it in ("cut/stops", "cut/a", "next/all")] == ["interrupted"] * 3


def test_a_signal_is_heeded_whichever_thread_receives_it():
    def signal_own_thread(*_):
        time.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        return ""

    cases = [shell("signals", "true", judge=signal_own_thread), shell("waits", "sleep 60")]
    _, states = run_stages(Stage("cut", "", 10, lambda: cases))
    assert states == {"cut/signals": "passed", "cut/waits": "interrupted"}


def test_runs_whose_hashes_differ_fail():
    runs = [{"branches": 8, "hashes": ["a", "b", "c"]}, {"branches": 1, "hashes": ["a", "x", "y"]}]
    with pytest.raises(CaseError, match="8 and 1 branches differ after 1 step"):
        stages.judge_hashes([{"shards": 4}, *runs], "")


def test_a_ratio_needs_this_builds_time_and_all_its_peers():
    def ours(case, seconds, build="new"):
        records = [{"step_seconds": seconds}]
        return {"stage": "timings", "case": case, "build": build, "records": records}

    def theirs(case, *seconds):
        times = zip(tables.MODES, seconds, strict=False)
        records = [{"mode": mode, "step_seconds": it} for mode, it in times]
        return {"stage": "peers-any", "case": case, "build": "old", "records": records}

    results = [ours("resnet50", 9), ours("resnet50", 1), theirs("resnet50", 3, 1.2, 2)]
    results += [ours("vit_b_16", 1, "old"), theirs("vit_b_16", 2, 2, 2)]
    results += [ours("gpt2", 1), theirs("gpt2", 2)]
    results += [ours("mnist_mlp", 1), theirs("mnist_mlp", 9, 9, 1.25)]
    rows = {it.split()[0]: " ".join(it.split()) for it in tables.ratios(results, "new").split("\n")}
    assert rows["resnet50"].endswith("1.20x 1.10x met")
    assert rows["vit_b_16"].endswith("not measured")
    assert rows["gpt2"].endswith("a peer is missing")
    assert rows["mnist_mlp"].endswith("1.25x 1.30x missed")


@pytest.mark.full
@pytest.mark.plain_build
def test_the_whole_bundle_passes_a_rehearsal_and_fails_without_a_gpu():
    if not EMULATOR.exists():
        lacks("the emulator, which is built with the CUDA toolkit", shutil.which("nvcc"))
    command = [ROOT / "dev", "gpu-bundle", Path("dist").absolute()]
    subprocess.run(command, check=True, env=OUTSIDE, timeout=3600)
    (archive,) = Path("dist").iterdir()
    with tarfile.open(archive) as contents:
        contents.extractall("some where", filter="data")
    home = Path("some where/gpu-bundle").absolute()
    variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": ""}
    variables |= {"CUDA_VISIBLE_DEVICES": ""}

    def run(*arguments, **more):
        command = [home / "run", *arguments]
        return subprocess.run(command, env=variables | more, timeout=3600).returncode

    assert run("machine/lockstep", "operators/*Fp32/Gpu", OUT="without") == 1
    assert [it["state"] for it in results_in("without").values()] == ["failed", "skipped"]

    emulator = {"LOCKSTEP_CUDA_LIBRARY": str(EMULATOR), "CUDA_VISIBLE_DEVICES": "0,1"}
    assert run("--rehearse", **emulator) == 0
    assert len(os.listdir("results")) == 3
    results = results_in("results")
    assert len({it["stage"] for it in results.values()}) == 11
    assert {"nccl/one-gpu", "nccl/two-gpus"} < results.keys()
    assert "conv2d" in results["timings/mnist_convnet"]["detail"]
    # The MNIST models' peer is a CUDA graph.
    assert results["ratios/table"]["detail"].count("not measured") == len(workloads.MNIST)

    # The jobs at their real sizes are at least accepted.
    for name in workloads.ALL:
        files = {workloads.job_file(name, home / "work", False): 2 if name == "gpt2" else 1}
        if name not in workloads.MNIST:
            files[workloads.job_file_of_four_shards(name, home / "work", False)] = 4
        for file, shards in files.items():
            command = [home / "run", "exec", home / "bin/driver", "check", file]
            said = subprocess.check_output(command, env=variables, timeout=300)
            assert json.loads(said)["shards"] == shards, file
