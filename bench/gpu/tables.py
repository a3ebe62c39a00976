"""The GPU bundle's figures as text. Run on files of results, it prints the table of ratios."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench.gpu import workloads
from bench.gpu.runner import Records

MODES = ("eager", "compiled", "whole graph")
# How many times as fast as the best of those, or for the MNIST models as the last.
TARGETS = {"resnet50": 1.1, "vit_b_16": 1.0, "gpt2": 1.0, "llama_lora": 1.5}
TARGETS |= dict.fromkeys(workloads.MNIST, 1.3)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def merged(records: Records) -> dict[str, Any]:
    return {key: value for record in records for key, value in record.items()}


def describe_timing(records: Records, _output: str) -> str:
    """With the operators that take the most of the traced step."""
    it = merged(records)
    lines = [
        f"{duration(it['step_seconds'])} a step, with {duration(it['data_wait_seconds'])} of "
        f"waiting for data, in steps {it['first_step']} to {it['last_step']}; a batch of "
        f"{it['batch_size']} in {it['shards']} shard(s); {it['start_seconds']:.1f} s to start"
    ]
    by_name: dict[str, Records] = defaultdict(list)
    for launch in it["operators"]:
        by_name[launch["name"]].append(launch)
    totals = [
        (*(sum(one[key] for one in same) for key in ("seconds", "launches", "flops")), name)
        for name, same in by_name.items()
    ]
    whole = sum(total[0] for total in totals)
    lines.append(f"{duration(whole)} in the operators of a traced step:")
    for seconds, launches, flops, name in sorted(totals, reverse=True)[:10]:
        rate = f"{flops / seconds / 1e12:8.1f} TFLOP/s" if flops and seconds else ""
        lines.append(
            f"{seconds / whole:6.1%} {duration(seconds):>11} {launches:5.0f} x {name:<26}{rate}"
        )
    return "\n".join(line.rstrip() for line in lines)


def describe_peer(records: Records, _output: str) -> str:
    return ", ".join(f"{it['mode']} {duration(it['step_seconds'])}" for it in records)


def ratios(results: Iterable[dict[str, Any]], build: str) -> str:
    """The latest result of each case counts. Only this build's count for lockstep."""
    ours: dict[str, float | None] = {}
    theirs: dict[str, dict[str, float]] = {}
    for result in results:
        timed = [it for it in result["records"] if "step_seconds" in it]
        if result["stage"] == "timings" and result["build"] == build:
            ours[result["case"]] = merged(timed).get("step_seconds")
        elif result["stage"].startswith("peers-"):
            theirs[result["case"]] = {it["mode"]: it["step_seconds"] for it in timed}
    rows = [["", "lockstep", *MODES, "ratio", "target", ""]]
    for name in workloads.ALL:
        own, peers, target = ours.get(name), theirs.get(name, {}), TARGETS.get(name)
        best = peers.get(MODES[-1]) if name in workloads.MNIST else min(peers.values(), default=0)
        ratio = best / own if best and own else None
        if ratio is None:
            verdict = "not measured"
        elif target and ratio < target:
            verdict = "missed"
        elif name not in workloads.MNIST and len(peers) < len(MODES):
            verdict = "a peer is missing"
        else:
            verdict = "met" if target else ""
        times = [duration(it) if it else "-" for it in (own, *map(peers.get, MODES))]
        rows.append(
            [name, *times, *(f"{it:.2f}x" if it else "-" for it in (ratio, target)), verdict]
        )
    bf16, fp8 = map(ours.get, workloads.WIDE)
    if bf16 and fp8:
        cells = [duration(fp8), *["-"] * len(MODES), f"{bf16 / fp8:.2f}x", "1.00x"]
        rows.append(["fp8 over bf16", *cells, "met" if fp8 < bf16 else "missed"])
    return "\n".join(
        f"{name:<16}{''.join(f'{cell:>13}' for cell in cells)}  {verdict}".rstrip()
        for name, *cells, verdict in rows
    )


if __name__ == "__main__":
    files = [it for it in map(Path, sys.argv[2:]) if it.exists()]
    lines = [line for file in files for line in file.read_text().splitlines()]
    print(ratios(map(json.loads, lines), sys.argv[1]))
