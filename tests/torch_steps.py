"""A step as lockstep defines it, in PyTorch, and how closely the two must agree."""

import copy
import functools
import inspect
import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import StochasticDepth

import lockstep

# Inception's and GoogLeNet's, by their number of heads.
_AUXILIARY_WEIGHTS = {2: 0.4, 3: 0.3}


def random_bits(stream, position, count):
    """Those of base/random.h, for the first step of a job with seed 0."""
    words = [np.arange(-(-count // 4), dtype=np.uint64), position, 0, stream]
    a, b, c, d = np.broadcast_arrays(*map(np.uint64, words))
    for turn in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        low, high = (turn * key % 2**32 for key in (0x9E3779B9, 0xBB67AE85))
        a, b, c, d = second >> 32 ^ b ^ low, second % 2**32, first >> 32 ^ d ^ high, first % 2**32
    return np.stack([a, b, c, d], 1).ravel()[:count].astype(np.int64)


def use_our_dropout(model, flattened=None):
    """Makes its first step drop what ours does. `flattened` is an image that it drops from."""
    state = {"position": 0, "stream": 0}

    def drop(layer, x):
        if not layer.training or layer.p == 0:
            return x
        count = 1 if isinstance(layer, StochasticDepth) else x[0].numel()
        stream, state["stream"] = 2 << 24 | state["stream"], state["stream"] + 1
        bits = [random_bits(stream, state["position"] + i, count) for i in range(len(x))]
        kept = torch.from_numpy(np.stack(bits) >= int(layer.p * 2**32))
        if count == 1:
            return x * kept.view(-1, *[1] * (x.dim() - 1)) / (1 - layer.p)
        image = flattened if flattened and count == np.prod(flattened) else x.shape[1:]
        if len(image) == 3:
            kept = kept.view(len(x), *image[1:], image[0]).permute(0, 3, 1, 2)
        return x * kept.reshape(x.shape) / (1 - layer.p)

    def end_shard(model, inputs, output):
        state.update(position=state["position"] + len(inputs[0]), stream=0)

    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout | StochasticDepth):
            layer.forward = functools.partial(drop, layer)
    model.register_forward_hook(end_shard)


def torch_step(model, optimizer, images, labels, shard_size, clip_norm=None, **loss_options):
    """Gradients and running statistics are the sample-weighted means over the shards."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    after = {name: 0 for name in before}
    logits = []
    for x in images.split(shard_size):
        buffers = copy.deepcopy(before)
        logits.append(torch.func.functional_call(model, buffers, x))
        after = {name: after[name] + len(x) / len(images) * buffers[name] for name in after}
    optimizer.zero_grad()
    heads = zip(*logits, strict=True) if isinstance(logits[0], tuple) else [logits]
    loss, *others = (
        functional.cross_entropy(torch.cat(it), labels, **loss_options) for it in heads
    )
    (loss + _AUXILIARY_WEIGHTS.get(1 + len(others), 0) * sum(others)).backward()
    if clip_norm:
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm) > clip_norm
    optimizer.step()
    for name, buffer in model.named_buffers():
        buffer.copy_(after[name] if buffer.is_floating_point() else buffers[name])
    return loss.item()


def assert_same_update(start, ours, theirs, tolerance=8e-3):
    def distance(name, state):
        return torch.dist(theirs[name].double(), state[name].double()).item()

    updates = {name: distance(name, start) for name in start}
    # A bias before BatchNorm has no true gradient.
    least = 1e-12 + 1e-7 * math.hypot(*updates.values())
    errors = {name: distance(name, ours) for name in start if updates[name] > least}
    for name, error in errors.items():
        # Where one BatchNorm fixes the mean that the next sees, that moves by rounding alone.
        rounding = (1e-6 if name.endswith("running_mean") else 6e-8) * start[name].double().norm()
        assert error <= 3 * tolerance * updates[name] + rounding, name
    weights = [name for name in errors if not name.endswith(("_mean", "_var", "_tracked"))]
    error, update = (math.hypot(*(of[name] for name in weights)) for of in (errors, updates))
    assert update > 0
    assert error <= tolerance * update


def padded(samples):
    """A batch as the manual defines it: labels are padded with -100, and all else with 0."""
    columns = {name: [torch.as_tensor(it[name]) for it in samples] for name in samples[0]}
    return {
        name: pad_sequence(own, True, -100 * (name == "labels"))
        if own[0].dim()
        else torch.stack(own)
        for name, own in columns.items()
    }


def whole_batch_loss(module, batch, loss):
    """In the module's own type."""
    dtype = next(module.parameters()).dtype
    batch = {name: it.to(dtype) if it.is_floating_point() else it for name, it in batch.items()}
    known = inspect.signature(module.forward).parameters
    output = module(
        **{name: it for name, it in batch.items() if name in known or "kwargs" in known}
    )
    return loss(output, batch) if loss else getattr(output, "loss", output)


def assert_fit_takes_pytorchs_step(module, samples, loss=None, tolerance=1e-3, **job):
    """One step on all the samples, in shards of 4, against float64 on the whole batch."""
    theirs = copy.deepcopy(module).double()
    start = copy.deepcopy(theirs.state_dict())
    wanted = whole_batch_loss(theirs, padded(samples), loss)
    wanted.backward()
    size = math.hypot(*(it.grad.norm() for it in theirs.parameters() if it.grad is not None))
    # A smaller update would be lost in the rounding of the weights.
    optimizer = {"kind": "sgd", "lr": 1 / size}
    torch.optim.SGD(theirs.parameters(), optimizer["lr"]).step()
    job = {"epochs": 1, "batch_size": len(samples), "shard_size": 4, "progress": False} | job
    fitted = lockstep.fit(module, samples, samples, loss, optimizer=optimizer, **job)
    assert fitted.summary["train_loss"] == pytest.approx(wanted.item(), rel=1e-4, abs=1e-6)
    assert_same_update(start, module.state_dict(), theirs.state_dict(), tolerance)
    with torch.no_grad():
        after = whole_batch_loss(module.eval(), padded(samples), loss).item()
    assert fitted.eval.loss == pytest.approx(after, rel=1e-3, abs=1e-6)
    return fitted
