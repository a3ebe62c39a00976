"""Alternates lockstep with a peer, and compares it with the peer's fastest variant."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from bench.peer_process import Peer
from bench.table import verdict


@dataclass(frozen=True)
class Race:
    """Rates by round: of one of lockstep's set-ups, and of the variant named `best`."""

    ours: list[float]
    theirs: list[float]
    best: str

    def cells(self, target: float | None, digits: int) -> list[str]:
        ratio = median(self.ours) / median(self.theirs)
        by_round = [a / b for a, b in zip(self.ours, self.theirs, strict=True)]
        return [
            f"{median(self.ours):,.{digits}f}",
            f"{median(self.theirs):,.{digits}f} ({self.best})",
            f"{ratio:.2f}x",
            f"{min(by_round):.2f} to {max(by_round):.2f}",
            verdict(f"{target}x", ratio >= target) if target else "-",
        ]


def race(
    set_ups: Sequence[Callable[[], float]], peer: Peer, rounds: int, seconds: float
) -> list[Race]:
    """Gives a result for each set-up, and closes the peer."""
    ours: list[list[float]] = [[] for _ in set_ups]
    theirs: dict[str, list[float]] = {variant: [] for variant in peer.variants}
    for _ in range(rounds):
        for measure, rates in zip(set_ups, ours, strict=True):
            rates.append(measure())
        for variant, rates in theirs.items():
            rates.append(peer.samples_per_second(variant, seconds))
    peer.close()
    print(*(f"{key} {median(rates):,.1f}/s " for key, rates in theirs.items()), file=sys.stderr)
    best = max(theirs, key=lambda variant: median(theirs[variant]))
    return [Race(rates, theirs[best], best) for rates in ours]
