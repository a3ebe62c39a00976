"""One coordinator under 1,000 simulated workers and 10,000 queued jobs, killed half way."""

import argparse
import asyncio
import functools
import json
import multiprocessing
import os
import random
import resource
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

import lockstep
from bench.processes import peak_bytes
from bench.table import LOCKSTEP
from lockstep._api import Connection, message, method

SLOTS_ON_A_MACHINE = 8
SUBMITTERS = 4
LONGEST_P99 = 0.1
MOST_BYTES = 1 << 30


class Worker:
    """Speaks as a real one does, on a connection of its own. A job takes it 20 to 60 seconds."""

    def __init__(self, address: str, number: int, version: str) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_reconnect_backoff_ms", 1000)]
        channel = grpc.aio.insecure_channel(address, [*options, ("grpc.enable_http_proxy", 0)])
        token = [("authorization", f"Bearer {os.environ['LOCKSTEP_TOKEN']}")]
        self.beat, self.attend, self.report = (
            functools.partial(method(channel, f"NodeService.{name}"), metadata=token)
            for name in ("Heartbeat", "Attend", "ReportTask")
        )
        machine = f"machine{number // SLOTS_ON_A_MACHINE}"
        self.node = message(
            "Node", id=str(number), role=1, name=f"{machine}/{number}", machine=machine,
            version=version, memory_bytes=16 << 30,
        )  # fmt: skip
        self.random = random.Random(number)
        self.ticket, self.steps, self.due = 0, 0, 0.0

    async def stay(self) -> None:
        while True:
            try:
                await self.attend(message("AttendRequest", node_id=self.node.id))
            except grpc.RpcError:
                await asyncio.sleep(1)

    async def work(self, task: Any) -> None:
        report = message(
            "TaskReport",
            job=task.job,
            ticket=task.ticket,
            generation=task.generation,
            rank=task.rank,
        )
        if task.ticket != self.ticket:
            report.traits["device"] = "simulated"
        elif task.generation == 0 or task.rank != 0:
            return
        elif task.only_save or time.monotonic() > self.due:
            report.outcome = "OUTCOME_SAVED" if task.only_save else "OUTCOME_SUCCEEDED"
        else:
            report.progress.steps = self.steps = self.steps + 1
        await self.report(message("ReportTaskRequest", report=report), timeout=5)
        if task.ticket != self.ticket:
            self.ticket, self.due = task.ticket, time.monotonic() + self.random.uniform(20, 60)

    async def run(self) -> None:
        await asyncio.sleep(self.random.uniform(0, 3))
        request = message("HeartbeatRequest", node=self.node)
        tasks = []
        attendance = asyncio.create_task(self.stay())
        while not attendance.done():
            try:
                response = await self.beat(request, timeout=5)
                if response.revision != request.revision:
                    request.revision, tasks = response.revision, response.tasks
                for task in tasks:
                    await self.work(task)
            except grpc.RpcError:
                await asyncio.sleep(0.5)


def simulate(address: str, count: int, version: str) -> None:
    async def run_all() -> None:
        await asyncio.gather(*(Worker(address, number, version).run() for number in range(count)))

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(run_all())


class Coordinator:
    def __init__(self, state: str) -> None:
        self.state, self.address, self.peak = state, "127.0.0.1:0", 0
        self.start()

    def start(self) -> None:
        flags = ["--listen", self.address, "--http", ":0", "--state", self.state]
        command = [LOCKSTEP, "coordinator", "--json", "--quiet", *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert self.process.stdout
        self.address = json.loads(self.process.stdout.readline())["address"]

    def kill(self) -> None:
        self.peak = max(self.peak, peak_bytes(self.process.pid))
        self.process.send_signal(signal.SIGKILL)
        self.process.communicate()


class Submitters:
    """Each sends its next job as soon as the last is acknowledged."""

    def __init__(self, link: Connection) -> None:
        self.link = link
        with open("examples/mnist_convnet.yaml", "rb") as file:
            self.spec = link.call("JobService.ReadJobFile", contents=file.read()).spec
        self.names: dict[str, str] = {}
        self.seconds: list[float] = []

    def submit(self, number: int) -> None:
        chance = random.Random(number)
        spec = message("JobSpec")
        spec.CopyFrom(self.spec)
        spec.name, spec.project = f"job{number}", f"project{chance.randrange(20)}"
        spec.priority, spec.batch_size = int(chance.random() < 0.01), 512
        spec.workers.min = chance.choice((1, 1, 2, 4, 8))
        spec.workers.max = spec.workers.min * chance.choice((1, 2))
        deadline = time.monotonic() + 60
        while True:
            start = time.perf_counter()
            try:
                job = self.link.call("JobService.SubmitJob", spec=spec, request_id=spec.name).job
                break
            except lockstep.Error as error:
                if error.code != "UNAVAILABLE" or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
        self.seconds.append(time.perf_counter() - start)
        self.names[job.id] = spec.name


def await_workers(link: Connection, count: int) -> list[Any]:
    deadline = time.monotonic() + 120
    while len(nodes := link.call("JobService.ListNodes").nodes) < count:
        if time.monotonic() > deadline:
            sys.exit(f"only {len(nodes)} workers joined")
        time.sleep(0.5)
    return list(nodes)


def measure(coordinator: Coordinator, workers: int, queued: int) -> bool:
    link = Connection(coordinator.address, None, None)
    await_workers(link, workers)
    submitters = Submitters(link)
    # Those that run, or end meanwhile, are not queued.
    total = queued + workers
    start = time.monotonic()
    with ThreadPoolExecutor(SUBMITTERS) as pool:
        done = pool.map(submitters.submit, range(total))
        for number, _ in enumerate(done):
            if number == total // 2:
                coordinator.kill()
                coordinator.start()
    elapsed = time.monotonic() - start
    time.sleep(5)
    busy = sum(bool(node.jobs) for node in await_workers(link, workers))
    with lockstep.Client(coordinator.address) as client:
        jobs = list(client.jobs())
    coordinator.peak = max(coordinator.peak, peak_bytes(coordinator.process.pid))

    stored = {job.id: job.name for job in jobs}
    lost = len(submitters.names.items() - stored.items())
    times = sorted(submitters.seconds)
    median, p99 = times[len(times) // 2], times[len(times) * 99 // 100]
    states = {
        state: sum(job.state == state for job in jobs)
        for state in ("QUEUED", "RUNNING", "SUCCEEDED")
    }
    print(
        f"{total:,} submissions in {elapsed:.0f} s; {busy:,} of {workers:,} workers busy; {states}"
    )
    print(f"answered in {median * 1e3:.1f} ms at the median, {p99 * 1e3:.1f} ms for 99% of them")
    print(f"peak memory {coordinator.peak >> 20} MiB; {lost} lost, {len(jobs) - total} doubled")
    return p99 <= LONGEST_P99 and coordinator.peak < MOST_BYTES and stored == submitters.names


def main() -> None:
    os.environ["LOCKSTEP_TOKEN"] = secrets.token_hex()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=10_000)
    arguments = parser.parse_args()
    version = subprocess.check_output([LOCKSTEP, "--version"], text=True).split()[1]
    with tempfile.TemporaryDirectory() as state:
        coordinator = Coordinator(state)
        crowd = multiprocessing.get_context("spawn").Process(
            target=simulate, args=(coordinator.address, arguments.workers, version)
        )
        crowd.start()
        try:
            met = measure(coordinator, arguments.workers, arguments.jobs)
        finally:
            crowd.kill()
            coordinator.kill()
    print("The targets are met." if met else "A target is MISSED.")


if __name__ == "__main__":
    main()
