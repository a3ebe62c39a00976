"""Measures two workers over a slow link, and from that models many. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

from bench.machines import HUB_ADDRESS, Network
from bench.processes import processor_seconds
from bench.scaling_model import Costs, print_model
from bench.table import LOCKSTEP, print_table
from bench.workload import Workload

SYNCS = {
    "allreduce": "sync=allreduce",
    "parameter server": "sync=parameter_server",
    "server, bf16": "sync.compression=bf16",
    "server, top_k": "sync.compression=top_k",
}
SHARD, STEPS = 8, 6


class Cluster:
    """A coordinator at the switch, and two workers and a server on a machine each."""

    def __init__(self, stack: ExitStack, megabits: int | None, overlap: bool, tls: bool) -> None:
        self.stack = stack
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())
        network = Network()
        stack.callback(network.close)
        self.hub = network.hub
        self.variables = os.environ | {"LOCKSTEP_OVERLAP": str(int(overlap)), "LOCKSTEP_TOKEN": "b"}
        if tls:
            command = [LOCKSTEP, "credentials", f"{self.folder}/secrets"]
            subprocess.run(command, check=True, capture_output=True, timeout=60)
            self.variables["LOCKSTEP_CREDENTIALS"] = f"{self.folder}/secrets/admin.json"
        self.access = f"--credentials={self.folder}/secrets/cluster.json" if tls else "--insecure"
        state = f"--state={self.folder}/state"
        self.coordinator, self.variables["LOCKSTEP_COORDINATOR"] = self.start(
            self.hub, "coordinator", f"--listen={HUB_ADDRESS}:0", "--http=:0", state
        )
        for role in ("worker", "worker", "server"):
            number, via = network.add_machine(shares_files=True)
            if megabits:
                network.limit(number, via, megabits)
            self.start(via, role, "--listen=0.0.0.0:0", "--threads=1")
        deadline = time.monotonic() + 60
        while len(self.ask("workers")) < 3:
            if time.monotonic() > deadline:
                sys.exit("the nodes did not join")

    def start(self, via: list[str], *arguments: str) -> tuple[int, str]:
        command = [*via, LOCKSTEP, *arguments, self.access, "--json"]
        process = subprocess.Popen(
            command, env=self.variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.stack.callback(process.communicate, timeout=60)
        self.stack.callback(process.terminate)
        assert process.stdout
        return process.pid, json.loads(process.stdout.readline())["address"]

    def ask(self, *arguments: str) -> Any:
        command = [*self.hub, LOCKSTEP, *arguments, "--json"]
        done = subprocess.run(command, env=self.variables, capture_output=True, timeout=600)
        return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr.decode())

    def submit(self, workload: Workload, *settings: str) -> str:
        flags = [f"--set={it}" for it in ("workers={min: 2, max: 2}", *settings)]
        return str(self.ask("submit", str(workload.file), *flags)["job"])

    def step_seconds(self, workload: Workload, setting: str) -> float:
        summary = self.ask("watch", self.submit(workload, setting, f"max_steps={STEPS}"))
        return workload.batch_size / float(summary["samples_per_second"])

    def coordinator_cores(self, workload: Workload) -> float:
        """While a job runs."""
        job = self.submit(workload, "max_steps=1000")
        time.sleep(10)
        before = processor_seconds(self.coordinator)
        time.sleep(10)
        cores = (processor_seconds(self.coordinator) - before) / 10
        self.ask("cancel", job, "--now")
        return cores


@contextmanager
def cluster(megabits: int | None, overlap: bool = True, tls: bool = False) -> Iterator[Cluster]:
    with ExitStack() as stack:
        yield Cluster(stack, megabits, overlap, tls)


def measure_costs(workload: Workload, megabits: int) -> Costs:
    with cluster(megabits) as nodes:
        (link,) = nodes.ask("doctor", "--cluster")["pairs"]
        coordinator_cores = nodes.coordinator_cores(workload) / 3
    trace = f"--set=profile={{start_step: 2, steps: {2 * STEPS}}}"
    command = workload.command(2 * STEPS + 1, "--workers=2", "--threads=1", trace)
    subprocess.run(command, capture_output=True, check=True, timeout=600)
    (folder,) = (Path(it.removeprefix("--out=")) for it in command if it.startswith("--out="))
    profile = json.loads((folder / "profile.json").read_text())
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    steps = [event["dur"] for event in events if event["name"] == "step" and "dur" in event]
    compute = mean(worker["compute"] for worker in profile["workers"])
    return Costs(
        sample_seconds=compute / SHARD,
        backward_share=mean(worker["backward"] for worker in profile["workers"]) / compute,
        spread=stdev(steps) / mean(steps),
        gradient_bytes=next(
            int(it["bytes"]) for it in profile["memory"] if "weights" in it["name"]
        ),
        message_seconds=link["latency_seconds"],
        bytes_per_second=link["bytes_per_second"],
        coordinator_cores=coordinator_cores,
    )


def measure_encryption(workload: Workload, megabits: int, rounds: int) -> None:
    rows = [["link", "", "MB/s each way", "microseconds a message", "seconds a step"]]
    for limit in (None, megabits):
        with cluster(limit) as plain, cluster(limit, tls=True) as encrypted:
            turns: dict[Cluster, list[tuple[float, ...]]] = {plain: [], encrypted: []}
            for nodes in [plain, encrypted] * rounds:
                (link,) = nodes.ask("doctor", "--cluster")["pairs"]
                step = nodes.step_seconds(workload, SYNCS["allreduce"])
                turns[nodes].append(
                    (link["bytes_per_second"] / 1e6, link["latency_seconds"] * 1e6, step)
                )
        for name, figures in zip(("UCC", "TLS"), turns.values(), strict=True):
            rate, latency, step = map(median, zip(*figures, strict=True))
            link_name = f"{limit} Mbit/s" if limit else "unlimited"
            rows.append([link_name, name, f"{rate:,.0f}", f"{latency:.0f}", f"{step:.3f}"])
    print_table(f"What encryption costs those workers. Medians of {rounds} turns.", rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench network", description=__doc__)
    parser.add_argument("--megabits", type=int, default=1000, help="of each link, each way")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only-encryption", action="store_true")
    options = parser.parse_args()
    workload = Workload("resnet18", batch_size=2 * SHARD, shard_size=SHARD, eval={"batch_size": 1})
    measure_encryption(workload, options.megabits, options.rounds)
    if options.only_encryption:
        return

    links = [(None, True), (options.megabits, True), (options.megabits, False)]
    times: dict[str, list[list[float]]] = {name: [[] for _ in links] for name in SYNCS}
    with ExitStack() as stack:
        clusters = [stack.enter_context(cluster(*link)) for link in links]
        for _ in range(options.rounds):
            for name, setting in SYNCS.items():
                for nodes, seconds in zip(clusters, times[name], strict=True):
                    seconds.append(nodes.step_seconds(workload, setting))
    costs = measure_costs(workload, options.megabits)
    modelled = {
        "allreduce": f"{costs.allreduce_step(2, SHARD):.2f}",
        "parameter server": f"{costs.server_step(2, 1, SHARD):.2f}",
    }
    rows = [["", "unlimited", f"{options.megabits} Mbit/s", "without overlap", "by the model"]]
    for name, columns in times.items():
        cells = [f"{median(it):.2f} ({min(it):.2f} to {max(it):.2f})" for it in columns]
        rows.append([name, *cells, modelled.get(name, "-")])
    print_table(
        f"Seconds a step of resnet18 on 2 workers of 1 thread and {SHARD} samples, each in a "
        f"network namespace. Medians of {options.rounds} turns.",
        rows,
    )
    print_model(costs)


if __name__ == "__main__":
    main()
