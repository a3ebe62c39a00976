"""Adds what is built: the API's description, and the program if `./dev package` brings one."""

import os
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        api = Path(self._scratch.name, "api.binpb")
        folders = (Path(self.root).parent / "proto", resources.files("grpc_tools") / "_proto")
        flags = [*(f"-I{folder}" for folder in folders), "--include_imports", f"-o{api}"]
        if protoc.main(["protoc", *flags, "lockstep/v1/coordinator.proto"]) != 0:
            raise RuntimeError("cannot compile ../proto; build from a whole checkout")
        build_data["force_include"][str(api)] = "lockstep/api.binpb"
        if program := os.environ.get("LOCKSTEP_WHEEL_PROGRAM"):
            for part in ("bin", "lib", "licenses"):
                build_data["force_include"][f"{program}/{part}"] = f"lockstep/_program/{part}"
            # The program tokenises text with these. tokenizers 1 has another interface.
            build_data["dependencies"] += ["jinja2>=3.1", "pyarrow>=14", "tokenizers>=0.21,<1"]
            platform = os.environ["LOCKSTEP_WHEEL_PLATFORM"]
            build_data.update(tag=f"py3-none-{platform}", pure_python=False)
