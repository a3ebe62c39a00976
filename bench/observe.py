"""Measures what metrics, tracking and tracing cost lenet_bn.

A machine's speed drifts by more than these costs. So two set-ups train at the same time on one
core, where the drift hits both alike, and the processor times of all their processes are compared.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench.table import LOCKSTEP, print_table, verdict

BARE, TRACKED, TRACED = "log.track=false", "log.track=true", "profile=true"
# What is measured, the settings without and with it, and its limit in per cent.
COSTS = [("metrics and tracking", BARE, TRACKED, 2), ("tracing every step", TRACKED, TRACED, 5)]


def scrape(address: str, done: threading.Event) -> None:
    """As Prometheus would, but every second."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not done.wait(1):
        # The cluster may not be up yet, or any more.
        with contextlib.suppress(OSError):
            for group in json.load(opener.open(f"http://{address}/discovery", timeout=10)):
                opener.open(f"http://{group['targets'][0]}/metrics", timeout=10).read()


def processor_seconds(setting: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    done = threading.Event()
    if setting != BARE:
        threading.Thread(target=scrape, args=(address, done), daemon=True).start()
    with tempfile.TemporaryDirectory() as out:
        command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), LOCKSTEP, "train"]
        command += ["examples/mnist_lenet_bn.yaml", f"--http={address}", f"--out={out}"]
        settings = (setting, "device=cpu", "max_steps=1500", "eval.max_batches=1")
        command += [f"--set={it}" for it in settings]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    done.set()
    return usage.ru_utime + usage.ru_stime if process.returncode == 0 else sys.exit("a run failed")


def per_cent_more(without: str, with_it: str) -> float:
    with ThreadPoolExecutor(2) as both:
        less, more = both.map(processor_seconds, (without, with_it))
    return 100 * (more / less - 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench observe", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs for each cost")
    rounds = parser.parse_args().rounds
    subprocess.run([LOCKSTEP, "dataset", "mnist"], check=True, stdout=subprocess.DEVNULL)
    rows = [["", "cost", "by round", "target"]]
    for name, without, with_it, limit in COSTS:
        costs = [per_cent_more(without, with_it) for _ in range(rounds)]
        outcome = verdict(f"under {limit}%", median(costs) < limit)
        spread = f"{min(costs):.1f}% to {max(costs):.1f}%"
        rows.append([name, f"{median(costs):.1f}%", spread, outcome])
    print_table(f"Processor time of 1,500 steps of lenet_bn, medians of {rounds} pairs", rows)


if __name__ == "__main__":
    main()
