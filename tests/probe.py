"""Calls the program in probe.cc."""

import json
import subprocess

from safetensors.torch import load_file, save_file

from tests.harness import ROOT


def probe_tensors(op, tensors=None, backend="reference", **attributes):
    save_file(tensors or {}, "in")
    description = json.dumps({"op": op, **attributes})
    command = [ROOT / "bazel-bin/tests/probe", backend, description, "in", "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return load_file("out")


def run_probe(*arguments, **attributes):
    outputs = probe_tensors(*arguments, **attributes)
    return [outputs[str(i)].clone() for i in range(len(outputs))]
