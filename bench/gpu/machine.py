"""Says what PyTorch's side of the GPU bundle runs on."""

import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import torch


def main() -> None:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    print(f"{names[0] if names else platform.machine()}, {cores} cores, {platform.platform()}")
    wanted = r"torch|torchvision|triton|transformers|peft|tokenizers|nvidia.*(blas|dnn|nccl|rtc).*"
    found = {
        f"{it.name} {it.version}"
        for it in metadata.distributions()
        if re.fullmatch(wanted, it.name or "")
    }
    print(f"Python {platform.python_version()}", *sorted(found), sep=", ")
    if sys.argv[1] == "cuda":
        print(f"PyTorch sees {torch.cuda.get_device_name()}, with CUDA {torch.version.cuda}")


if __name__ == "__main__":
    main()
