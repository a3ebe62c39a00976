"""Runs PyTorch's side of a benchmark in processes that sleep while lockstep has its turn."""

import os
import subprocess
import sys
import tempfile

# glibc otherwise hands large tensors back to the kernel, and PyTorch faults them in at every step.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 34), "MALLOC_MMAP_MAX_": "0"}
VARIANTS = ("eager", "eager+tuned", "compiled", "compiled+tuned")


class Peer:
    """`module` is a module that speaks as peer.py does, and its arguments."""

    def __init__(
        self, module: list[str], ranks: int = 1, variables: dict[str, str] = KEEP_FREED_MEMORY
    ) -> None:
        self.folder = tempfile.TemporaryDirectory()
        group = {
            "WORLD_SIZE": str(ranks),
            "RENDEZVOUS": f"file://{self.folder.name}/rendezvous",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        self.ranks = [
            subprocess.Popen(
                [sys.executable, "-m", *module],
                env=os.environ | variables | group | {"RANK": str(rank)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(ranks)
        ]
        self.variants = self._answer().split()

    def _answer(self) -> str:
        # Gloo greets on standard output.
        lines = [
            next((line for line in rank.stdout or () if not line.startswith("[Gloo]")), "")
            for rank in self.ranks
        ]
        return str(lines[0]) if all(lines) else sys.exit("the PyTorch peer failed")

    def samples_per_second(self, variant: str, seconds: float, *words: str) -> float:
        for rank in self.ranks:
            print(variant, seconds, *words, file=rank.stdin, flush=True)
        return float(self._answer())

    def close(self) -> None:
        for rank in self.ranks:
            rank.communicate(timeout=60)
        self.folder.cleanup()
