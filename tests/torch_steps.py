"""A step as lockstep defines it, in PyTorch, and how closely the two must agree."""

import copy

import torch
from torch.nn import functional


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
    loss = functional.cross_entropy(torch.cat(logits), labels, **loss_options)
    loss.backward()
    if clip_norm:
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm) > clip_norm
    optimizer.step()
    for name, buffer in model.named_buffers():
        buffer.copy_(after[name] if buffer.is_floating_point() else buffers[name])
    return loss.item()


def assert_same_update(start, ours, theirs, tolerance=8e-3):
    updates = {name: (theirs[name] - start[name]).double() for name in start}
    errors = {name: ours[name].double() - theirs[name] for name in start}
    # A bias before BatchNorm has no true gradient.
    names = [name for name in start if updates[name].norm() > 1e-12]
    for name in names:
        assert errors[name].norm() <= 3 * tolerance * updates[name].norm(), name
    weights = [name for name in names if name.endswith(("weight", "bias"))]
    error, update = (
        torch.cat([of[name].flatten() for name in weights]) for of in (errors, updates)
    )
    assert error.norm() <= tolerance * update.norm()
