"""Adds what is built: the API's description, and on Linux the program."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

CHECKOUT = Path(__file__).resolve().parent.parent
WITH_PROGRAM = sys.platform == "linux" and os.environ.get("LOCKSTEP_CLIENT_ONLY", "") in ("", "0")
BUILD_TIMEOUT = 3 * 3600


def build_program(folder: Path) -> None:
    # pip's isolation of this build would hide their own packages from the toolchain's Pythons.
    variables = {name: it for name, it in os.environ.items() if not name.startswith("PYTHON")}
    was_built = (CHECKOUT / "bazel-out").exists()

    def dev(*arguments: str | Path) -> int:
        return subprocess.call([CHECKOUT / "dev", *arguments], env=variables, timeout=BUILD_TIMEOUT)

    try:
        if dev("install", folder) != 0:
            raise RuntimeError(
                "cannot build the program lockstep, for the reason above; "
                "set LOCKSTEP_CLIENT_ONLY=1 to install the client alone"
            )
    finally:
        # pip deletes its clone, which would leave Bazel's server and gigabytes of outputs behind.
        if not was_built and (CHECKOUT / "bazel-out").exists():
            dev("bazel", "clean", "--expunge")


def platform_of(program: Path) -> str:
    """Such as manylinux_2_28_x86_64, by the newest C library that any of its files needs."""
    files = [it for part in ("bin", "lib") for it in (program / part).rglob("*") if it.is_file()]
    needs = [minor for it in files for minor in re.findall(rb"GLIBC_2\.(\d+)", it.read_bytes())]
    return f"manylinux_2_{max(map(int, needs))}_{platform.machine()}"


class Dependencies(MetadataHookInterface):  # type: ignore[misc]
    def update(self, metadata: dict[str, Any]) -> None:
        lists = self.config["client"], self.config["program"] if WITH_PROGRAM else []
        metadata["dependencies"] = [it for each in lists for it in each]


class Files(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        api = Path(self._scratch.name, "api.binpb")
        folders = (CHECKOUT / "proto", resources.files("grpc_tools") / "_proto")
        flags = [*(f"-I{folder}" for folder in folders), "--include_imports", f"-o{api}"]
        files = sorted(map(str, CHECKOUT.glob("proto/lockstep/v1/*.proto")))
        if protoc.main(["protoc", *flags, *files]) != 0:
            raise RuntimeError("cannot compile ../proto; build from a whole checkout")
        build_data["force_include"][str(api)] = "lockstep/api.binpb"
        # An editable package is imported from its folder, and finds the program on PATH.
        if not WITH_PROGRAM or version == "editable":
            return
        program = Path(os.environ.get("LOCKSTEP_WHEEL_PROGRAM", api.with_name("program")))
        if not program.exists():
            build_program(program)
        for part in ("bin", "lib", "licenses"):
            build_data["force_include"][str(program / part)] = f"lockstep/_program/{part}"
        build_data.update(tag=f"py3-none-{platform_of(program)}", pure_python=False)
