"""Draws the benchmark's ratios."""

import itertools
import math
from html import escape

from bench.race import Race

LEFT, WIDTH, ROW = 150, 480, 20


def draw_ratios(results: list[tuple[str, str, Race]]) -> str:
    """An SVG with a bar for each (group, name, race), and a whisker over its rounds."""
    most = math.ceil(max(max(race.by_round) for *_, race in results))
    parts = []

    def x(ratio: float) -> int:
        return LEFT + round(ratio / most * WIDTH)

    def text(left: int, top: int, words: str, style: str = "") -> None:
        parts.append(f'<text x="{left}" y="{top}"{style}>{escape(words)}</text>')

    y = 0
    in_order = sorted(results, key=lambda it: [group for group, *_ in results].index(it[0]))
    for group, members in itertools.groupby(in_order, key=lambda it: it[0]):
        y += ROW + 8
        text(8, y, group.capitalize(), ' font-weight="bold"')
        for _, name, race in members:
            y += ROW
            text(LEFT - 8, y, name, ' text-anchor="end"')
            low, high = x(min(race.by_round)), x(max(race.by_round))
            parts.append(f'<path d="M{LEFT} {y - 4}H{x(race.ratio)}" class="bar"/>')
            parts.append(f'<path d="M{low} {y - 4}H{high}" stroke="#222"/>')
            text(max(high, x(race.ratio)) + 6, y, f"{race.ratio:.1f}x")
    parts.append(f'<path d="M{x(1)} 34V{y + 10}" stroke="#b33" stroke-dasharray="4 3"/>')
    text(x(1), y + 24, "PyTorch", ' text-anchor="middle" fill="#b33"')
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 50}" height="{y + 34}" '
        'font-family="sans-serif" font-size="13">',
        "<style>.bar { stroke: #7fb2e0; stroke-width: 14 }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        *parts,
        "</svg>\n",
    ])  # fmt: skip
