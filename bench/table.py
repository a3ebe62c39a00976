"""What the benchmarks have in common."""

LOCKSTEP = "bazel-bin/cli/lockstep"


def print_table(title: str, rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)
