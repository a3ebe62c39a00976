"""Jobs on arrays, and the logits that lockstep and ONNX Runtime give for them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file

from tests.harness import run, write_job


def array_job(model, images, labels, **changes):
    """One step of plain SGD over three shards, and then an evaluation of the same samples."""
    Path("arrays").mkdir(exist_ok=True)
    np.save("arrays/x_train.npy", np.asarray(images, np.float32))
    np.save("arrays/y_train.npy", np.asarray(labels))
    settings = {
        "model": model,
        "data": {"path": "arrays", "shuffle": False, "holdout": 0},
        "optimizer": {"kind": "sgd", "lr": 0.1},
        "batch_size": len(labels),
        "shard_size": -(-len(labels) // 3),
        "epochs": 1,
        "seed": 0,
    }
    return write_job("job.yaml", **settings | changes)


def our_logits(target, *flags):
    Path("logits").unlink(missing_ok=True)
    run("evaluate", target, "--logits", "logits", *flags)
    return load_file("logits")["logits"].clone()


def runtime_output(file, images, batch_size=None):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(str(file), options)
    batches = torch.as_tensor(images).float().split(batch_size or len(images))
    name = session.get_inputs()[0].name
    return torch.cat([torch.from_numpy(session.run(None, {name: x.numpy()})[0]) for x in batches])


def exported_output(target, images):
    """It must be valid, and the same at any batch size."""
    run("export", target, "--onnx", "exported.onnx")
    onnx.checker.check_model("exported.onnx", full_check=True)
    output = runtime_output("exported.onnx", images, len(images) - 1)
    Path("exported.onnx").rename("last.onnx")
    return output


def assert_same_logits(ours, theirs, tolerance=1e-4):
    slack = tolerance * theirs.abs().max().item()
    assert slack > 0
    torch.testing.assert_close(ours.double(), theirs.detach().double(), rtol=0, atol=slack)
