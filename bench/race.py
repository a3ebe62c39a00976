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
    best: str = ""

    @property
    def rate(self) -> float:
        return median(self.ours)

    @property
    def ratio(self) -> float:
        return self.rate / median(self.theirs)

    @property
    def by_round(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)]

    def cells(self, target: float | None) -> list[str]:
        digits = 0 if self.rate >= 200 else 1 if self.rate >= 10 else 2
        return [
            f"{self.rate:,.{digits}f}",
            f"{median(self.theirs):,.{digits}f}" + (self.best and f" ({self.best})"),
            f"{self.ratio:.2f}x",
            f"{min(self.by_round):.2f} to {max(self.by_round):.2f}",
            verdict(f"{target}x", self.ratio >= target) if target else "-",
        ]


def race(
    set_ups: Sequence[Callable[[], float]], peer: Peer, rounds: int, seconds: float, *words: str
) -> list[Race]:
    """Gives a result for each set-up. The words go to the peer."""
    ours: list[list[float]] = [[] for _ in set_ups]
    theirs: dict[str, list[float]] = {variant: [] for variant in peer.variants}
    for _ in range(rounds):
        for measure, rates in zip(set_ups, ours, strict=True):
            rates.append(measure())
        for variant, rates in theirs.items():
            rates.append(peer.samples_per_second(variant, seconds, *words))
    print(*(f"{key} {median(rates):,.1f}/s " for key, rates in theirs.items()), file=sys.stderr)
    best = max(theirs, key=lambda variant: median(theirs[variant]))
    return [Race(rates, theirs[best], best) for rates in ours]
