"""A model of how a synchronous job scales, when each worker keeps its number of samples."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

from bench.table import print_table

# As in ops/core/collectives.h and model/program.cc.
FAN_IN, BUCKETS = 8, 16


@dataclass(frozen=True)
class Costs:
    sample_seconds: float
    backward_share: float
    # The standard deviation of a step's time, as a share of it.
    spread: float
    gradient_bytes: int
    message_seconds: float
    bytes_per_second: float
    # For each node.
    coordinator_cores: float

    def step(self, workers: int, samples: int, overlapping: float, afterwards: float) -> float:
        """The slowest worker's computing, and what of the traffic that does not hide."""
        compute = samples * self.sample_seconds
        slowest = compute * (1 + self.spread * NormalDist().inv_cdf(workers / (workers + 1)))
        exposed = max(overlapping - compute * self.backward_share, overlapping / BUCKETS)
        return slowest + exposed + afterwards

    def allreduce_step(self, workers: int, samples: int) -> float:
        messages, left = 0, workers
        while left > 1:
            messages += 2 * BUCKETS * (min(left, FAN_IN) - 1)
            left = math.ceil(left / FAN_IN)
        moved = 2 * self.gradient_bytes * (workers - 1) / workers
        traffic = moved / self.bytes_per_second + messages * self.message_seconds
        return self.step(workers, samples, traffic, 0)

    def server_step(self, workers: int, servers: int, samples: int) -> float:
        """A server's link is the busiest. Weights come back only once all have pushed."""
        moved = self.gradient_bytes * max(1, workers / servers)
        each_way = moved / self.bytes_per_second + max(workers, servers) * self.message_seconds
        return self.step(workers, samples, each_way, each_way)


def print_model(costs: Costs, samples: int = 32) -> None:
    sizes = (2, 8, 64, 256, 1024)
    # The second is for a worker that is a large machine.
    faster = replace(
        costs,
        sample_seconds=costs.sample_seconds / 64,
        bytes_per_second=costs.bytes_per_second * 25,
    )
    rows = [["workers", *map(str, sizes)]]
    for title, case in (("as measured", costs), ("64x the cores, 25x the link", faster)):
        alone = samples * case.sample_seconds
        rows += [
            [
                f"allreduce, {title}",
                *(f"{alone / case.allreduce_step(n, samples):.0%}" for n in sizes),
            ],
            [
                f"a server to 2 workers, {title}",
                *(f"{alone / case.server_step(n, n // 2, samples):.0%}" for n in sizes),
            ],
        ]
    rows.append(["coordinator's cores", *(f"{n * costs.coordinator_cores:.2f}" for n in sizes)])
    print_table(f"A MODEL of efficiency at {samples} samples a worker, from {costs}", rows)
