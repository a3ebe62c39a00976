"""A model of one large machine, on which every core has a shard of each step."""

from dataclasses import dataclass

from bench.table import print_table

# Assumed, in bytes a second: what a core can stream, and what all together can.
CORE_BANDWIDTH, MACHINE_BANDWIDTH = 10e9, 400e9
CORES = (8, 32, 64, 192)
CORES_OF_A_WORKER = 8


@dataclass(frozen=True)
class ShardCosts:
    name: str
    # On one core.
    seconds: float
    weights: int
    moments: int

    def efficiency(self, cores: int, workers: int) -> float:
        """Each addition reads two sums and writes one. Every worker repeats the update."""
        additions = 3 * (cores - 1)
        updates = workers * (3 + 2 * self.moments)
        moved = 4 * self.weights * (additions + updates)
        return self.seconds / (
            self.seconds + moved / min(cores * CORE_BANDWIDTH, MACHINE_BANDWIDTH)
        )


def print_model(costs: list[ShardCosts]) -> None:
    rows = [["model", "ms a shard", "cores", *map(str, CORES)]]
    for it in costs:
        for title, each in (("one worker", None), ("a worker to 8 cores", CORES_OF_A_WORKER)):
            shares = (it.efficiency(cores, cores // (each or cores)) for cores in CORES)
            rows.append([it.name, f"{1000 * it.seconds:.1f}", title, *(f"{x:.0%}" for x in shares)])
    print_table(
        f"A MODEL of efficiency, with memory that gives {CORE_BANDWIDTH / 1e9:.0f} GB/s to a core"
        f" and {MACHINE_BANDWIDTH / 1e9:.0f} to all.",
        rows,
    )
