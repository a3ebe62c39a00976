"""What this machine's processor has, as far as it changes what is measured."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Processor:
    name: str
    has_bf16: bool
    has_amx: bool

    @classmethod
    def here(cls) -> "Processor":
        info = Path("/proc/cpuinfo").read_text()
        found = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", info, re.MULTILINE))
        limit = os.environ.get("LOCKSTEP_CPU", "").lower()
        return cls(
            f"{found.get('model name', 'Arm')} ({found.get('cpu family')}/{found.get('model')})",
            "avx512_bf16" in info.split() and limit in ("", "avx512_bf16"),
            "amx_bf16" in info.split() and not limit,
        )

    @property
    def precisions(self) -> list[str]:
        return ["bf16", "fp32"] if self.has_bf16 else ["fp32"]

    def engine_for(self, precision: str) -> str:
        """As bench/peak.cc names it."""
        return "amx" if precision == "bf16" and self.has_amx else precision

    def device_for(self, precision: str) -> str:
        return "cpu:amx" if self.engine_for(precision) == "amx" else "cpu"

    def describe(self) -> str:
        if self.has_amx:
            return f"The processor is {self.name}. lockstep's bf16 is with `device: cpu:amx`."
        lacking = "" if self.has_bf16 else " It has no bf16 instructions, which those targets need."
        return f"The processor is {self.name}.{lacking}"
