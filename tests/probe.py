"""Calls the program in probe.cc."""

import json
import subprocess

from safetensors.torch import load_file, save_file

from tests.harness import ROOT


def run_probe(op, tensors=None, backend="reference", **attributes):
    save_file(tensors or {}, "in")
    description = json.dumps({"op": op, **attributes})
    command = [ROOT / "bazel-bin/tests/probe", backend, description, "in", "out"]
    subprocess.run(command, check=True, timeout=60)
    outputs = load_file("out")
    return [outputs[str(i)].clone() for i in range(len(outputs))]
