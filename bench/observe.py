"""Measures what metrics, tracking and tracing cost lenet_bn. Run it on an idle machine."""

import argparse
import contextlib
import json
import socket
import subprocess
import tempfile
import threading
import urllib.request
from statistics import median, quantiles

from bench.table import LOCKSTEP, print_table

# By what is measured: its settings, whether it is scraped, what it is compared with, and its limit.
SET_UPS = {
    "bare": (["log.track=false"], False, "", 0),
    "metrics and tracking": ([], True, "bare", 2),
    "tracing every step": (["profile=true"], True, "metrics and tracking", 5),
}


def scrape(address: str, done: threading.Event) -> None:
    """As Prometheus would, but every second."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not done.wait(1):
        # The cluster may not be up yet, or any more.
        with contextlib.suppress(OSError):
            for group in json.load(opener.open(f"http://{address}/discovery", timeout=10)):
                opener.open(f"http://{group['targets'][0]}/metrics", timeout=10).read()


def seconds_a_sample(settings: list[str], scraped: bool) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    done = threading.Event()
    if scraped:
        threading.Thread(target=scrape, args=(address, done), daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        command = [LOCKSTEP, "train", "examples/mnist_lenet_bn.yaml", "--json", f"--http={address}"]
        settings = [*settings, "device=cpu", "max_steps=700", "eval.max_batches=1"]
        command += [f"--out={scratch}/run", *(f"--set={setting}" for setting in settings)]
        summary = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=600)
    done.set()
    return 1 / float(json.loads(summary)["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench observe", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="turns that each set-up takes")
    rounds = max(2, parser.parse_args().rounds)
    subprocess.run([LOCKSTEP, "dataset", "mnist"], check=True, stdout=subprocess.DEVNULL)
    times: dict[str, list[float]] = {name: [] for name in SET_UPS}
    for turn in range(rounds):
        for name in reversed(SET_UPS) if turn % 2 else SET_UPS:
            times[name].append(seconds_a_sample(*SET_UPS[name][:2]))

    rows = [["", "samples/s", "cost", "quartiles", "target"]]
    for name, (_, _, base, limit) in SET_UPS.items():
        rows.append([name, f"{1 / median(times[name]):,.0f}", "-", "-", "-"])
        if base:
            costs = [100 * (a / b - 1) for a, b in zip(times[name], times[base], strict=True)]
            low, cost, high = quantiles(costs)
            verdict = f"under {limit}% {'met' if cost < limit else 'MISSED'}"
            rows[-1][2:] = [f"{cost:.1f}%", f"{low:.1f}% to {high:.1f}%", verdict]
    print_table(f"lenet_bn on one worker, each beside the row above in {rounds} turns", rows)


if __name__ == "__main__":
    main()
