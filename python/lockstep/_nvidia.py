"""Where NVIDIA's wheels for CUDA 13, which PyTorch also installs, keep their libraries."""

import os
from collections.abc import Mapping
from importlib import metadata

# By distribution, since those for CUDA 12 put cuDNN and NCCL in the same files.
_FOLDERS = {
    "nvidia-cublas": "nvidia/cu13/lib",
    "nvidia-cuda-nvrtc": "nvidia/cu13/lib",
    "nvidia-cudnn-cu13": "nvidia/cudnn/lib",
    "nvidia-nccl-cu13": "nvidia/nccl/lib",
}


def with_nvidia_wheels(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment for a program that is to find those libraries.

    They come first, since cuDNN and NVRTC open their other parts by name, and must not get those
    of another version.
    """
    folders = [
        os.path.abspath(str(wheel.locate_file(folder)))
        for name, folder in _FOLDERS.items()
        for wheel in list(metadata.distributions(name=name))[:1]
    ]
    if not folders:
        return dict(environment)
    # An empty entry would stand for the current folder.
    path = filter(None, [*dict.fromkeys(folders), environment.get("LD_LIBRARY_PATH")])
    return {**environment, "LD_LIBRARY_PATH": ":".join(path)}
