"""Measures what workers, threads and the guarantee cost. Run it on an idle machine."""

import argparse
from dataclasses import dataclass
from statistics import median

from bench.machine_model import ShardCosts, print_model
from bench.race import Race
from bench.table import print_table
from bench.torch_model import build_model, input_shape, load_job
from bench.workload import Workload

TWO_WORKERS = ("--workers=2", "--threads=1")
LOOSE = "--set=reproducible=false"
LONE_SHARD = "--set=batch_size=32"


@dataclass(frozen=True)
class Contest:
    title: str
    first: tuple[str, ...]
    second: tuple[str, ...]
    target: float


CONTESTS = (
    Contest("2 workers of 1 thread, to 1 of 2", TWO_WORKERS, ("--threads=2",), 0.9),
    Contest("the guarantee, to none, on 2 workers", TWO_WORKERS, (*TWO_WORKERS, LOOSE), 0.95),
    Contest(
        "a lone shard on 2 threads, to 1",
        (LONE_SHARD, "--threads=2"),
        (LONE_SHARD, "--threads=1"),
        1.7,
    ),
)


def shard_costs(workload: Workload, samples_per_second: float) -> ShardCosts:
    job = load_job(workload.file)
    weights = sum(it.numel() for it in build_model(job, input_shape(job)).parameters())
    optimizer = job["optimizer"]
    moments = 2 if "adam" in optimizer.get("kind", "") else int(optimizer.get("momentum", 0) > 0)
    return ShardCosts(workload.name, 32 / samples_per_second, weights, moments)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench threads", description=__doc__)
    parser.add_argument("models", nargs="*", default=["convnet", "resnet18"])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    options = parser.parse_args()
    rows = [["model", "", "first", "second", "ratio", "by round", "target"]]
    costs = []
    for name in options.models:
        workload = Workload(name, batch_size=64)
        for contest in CONTESTS:
            first, second = workload.turn(2, *contest.first), workload.turn(2, *contest.second)
            rates = [(first(), second()) for _ in range(options.rounds)]
            result = Race([a for a, _ in rates], [b for _, b in rates])
            rows.append([name, contest.title, *result.cells(contest.target)])
        # The last contest's second side is one shard on one thread.
        costs.append(shard_costs(workload, median(result.theirs)))
    print_table(f"Samples a second, medians of {options.rounds} alternating turns.", rows)
    print_model(costs)


if __name__ == "__main__":
    main()
