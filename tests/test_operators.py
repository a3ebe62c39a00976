"""Each operator, optimizer and schedule alone, beside PyTorch's in float64."""

import pytest
import torch
from torch.nn import functional

from bench.torch_model import build_optimizer
from tests.harness import AWKWARD_JOB
from tests.probe import run_probe


@pytest.fixture(params=["reference", "cpu"])
def probe(request):
    """Runs an operator. Images go in and come out with PyTorch's channels-first axes."""
    torch.manual_seed(0)

    def stored(tensor):
        tensor = tensor.detach().to(torch.float32 if tensor.is_floating_point() else torch.int32)
        return (tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor).contiguous().clone()

    def run(op, *inputs, start=(), **attributes):
        tensors = {str(i): stored(tensor) for i, tensor in enumerate(inputs)}
        tensors |= {f"start{i}": stored(t) for i, t in enumerate(start)}
        outputs = run_probe(op, tensors, request.param, **attributes)
        return [t.permute(0, 3, 1, 2) if t.dim() == 4 else t for t in outputs]

    return run


def random(*shape):
    return torch.randn(shape).double().requires_grad_()


def shard_info(samples):
    return torch.tensor([1, 0, 0, 0, samples, samples])


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        tolerance = 3e-6 * theirs.abs().max().item()
        torch.testing.assert_close(ours.double(), theirs.detach(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "padding"),
    [
        ((1, 20), (5, 5), (1, 1), (0, 0)),
        ((32, 48), (3, 3), (1, 1), (1, 1)),
        ((5, 7), (2, 4), (3, 2), (1, 2)),
    ],
)
def test_conv2d(probe, channels, kernel, stride, padding, sparse):
    x, weight, bias = (
        random(3, channels[0], 11, 9),
        random(*channels[::-1], *kernel),
        random(channels[1]),
    )
    y = functional.conv2d(x, weight, bias, stride, padding)
    dy = random(*y.shape) * (torch.rand(y.shape) < (0.2 if sparse else 1))
    dx, *dparameters = torch.autograd.grad(y, (x, weight, bias), dy)
    window = {"kernel": kernel, "stride": stride, "padding": padding, "sparse": sparse}
    assert_close(probe("conv2d", x, weight, bias, **window), [y])
    assert_close(probe("conv2d_input_grad", dy, weight, input=(11, 9), **window), [dx])
    assert_close(probe("conv2d_weight_grad", dy, x, **window), dparameters)


@pytest.mark.parametrize(("channels", "groups", "stride"), [(64, 16, 1), (48, 2, 2), (6, 6, 1)])
def test_grouped_conv2d(probe, channels, groups, stride):
    x, weight = random(2, channels, 9, 8), random(channels, channels // groups, 3, 3)
    y = functional.conv2d(x, weight, None, stride, 1, groups=groups)
    dy = random(*y.shape)
    dx, dweight = torch.autograd.grad(y, (x, weight), dy)
    window = {"kernel": (3, 3), "stride": (stride, stride), "padding": (1, 1), "groups": groups}
    assert_close(probe("conv2d", x, weight, **window), [y])
    assert_close(probe("conv2d_input_grad", dy, weight, input=(9, 8), **window), [dx])
    assert_close(probe("conv2d_weight_grad", dy, x, **window), [dweight])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_attention(backend):
    qkv, bias, dy = random(4, 11, 3, 2, 6), random(2, 2, 11, 11), random(4, 11, 12)
    whole = bias.repeat(2, 1, 1, 1)
    y = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), whole, scale=0.3)
    y = y.transpose(1, 2).flatten(2)

    def probe(op, *inputs):
        tensors = {str(i): tensor.detach().float() for i, tensor in enumerate(inputs)}
        return run_probe(op, tensors, backend, scale=0.3)

    assert_close(probe("attention", qkv, bias), [y])
    assert_close(probe("attention_grad", dy, qkv, bias), torch.autograd.grad(y, (qkv, whole), dy))


def test_linear(probe):
    x, weight, bias, dy = random(13, 301), random(29, 301), random(29), random(13, 29)
    y = functional.linear(x, weight, bias)
    dx, *dparameters = torch.autograd.grad(y, (x, weight, bias), dy)
    assert_close(probe("linear", x, weight, bias), [y])
    assert_close(probe("linear_input_grad", dy, weight), [dx])
    assert_close(probe("linear_weight_grad", dy, x), dparameters)


@pytest.mark.parametrize("shape", [(6, 20, 7, 5), (9, 11)])
def test_batch_norm(probe, shape):
    x, dy, scale, shift = random(*shape), random(*shape), random(shape[1]), random(shape[1])
    before = [torch.randn(shape[1]).double(), torch.rand(shape[1]).double() + 0.5]
    after = [tensor.clone() for tensor in before]
    y = functional.batch_norm(x, *after, scale, shift, training=True, momentum=0.3, eps=1e-3)
    ours, saved, *changes = probe(
        "batch_norm", x, scale, shift, *before, shard_info(shape[0]), momentum=0.3, eps=1e-3
    )
    assert_close([ours, *map(torch.add, before, changes)], [y, *after])
    assert_close(
        probe("batch_norm_grad", dy, x, scale, saved, shift),
        torch.autograd.grad(y, (x, scale, shift), dy),
    )
    assert_close(
        probe("batch_norm_eval", x, scale, shift, *before, eps=1e-3),
        [functional.batch_norm(x, *before, scale, shift, eps=1e-3)],
    )


def test_relu(probe):
    x, dy = random(5, 37).round(), random(5, 37)
    y = functional.relu(x)
    assert_close(probe("relu", x), [y])
    assert_close(probe("relu_grad", dy, y), torch.autograd.grad(y, x, dy))


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 0)])
def test_max_pool2d_with_ties(probe, kernel, stride, padding):
    x = random(2, 13, 9, 8).round()
    y = functional.max_pool2d(x, kernel, stride, padding)
    dy = random(*y.shape)
    window = {"kernel": [kernel] * 2, "stride": [stride] * 2, "padding": [padding] * 2}
    ours, argmax = probe("max_pool2d", x, **window)
    assert_close([ours], [y])
    assert_close(
        probe("max_pool2d_grad", dy, argmax, input=(9, 8), **window), torch.autograd.grad(y, x, dy)
    )


def test_dropout_keeps_and_scales_as_pytorch_does(probe):
    x = torch.ones(50, 2000)
    (ours,) = probe("dropout", x, shard_info(50), p=0.3)
    torch.testing.assert_close(ours.unique(), functional.dropout(x, 0.3).unique())
    kept = (ours != 0).double()
    # Each bound is about five standard deviations.
    assert kept.mean() == pytest.approx(0.7, abs=0.0075)
    assert (kept[1:] * kept[:-1]).mean() == pytest.approx(0.49, abs=0.011)
    assert (kept[:, 1:] * kept[:, :-1]).mean() == pytest.approx(0.49, abs=0.011)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy(probe, smoothing):
    logits, labels = random(17, 21) * 4, torch.randint(21, (17,))
    losses = functional.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
    loss = losses.mean()
    hits = (logits.topk(5).indices == labels[:, None]).double()
    figures = torch.stack([loss, hits[:, 0].mean(), hits.sum(1).mean()])
    assert_close(
        probe("cross_entropy", logits, labels, shard_info(17), label_smoothing=smoothing),
        [figures, *torch.autograd.grad(loss, logits)],
    )
    (scores,) = probe("score", logits, labels, label_smoothing=smoothing)
    assert_close([scores[:, 0]], [losses])
    assert torch.equal(scores[:, 1] < 5, (logits.topk(5).indices == labels[:, None]).any(1))


@pytest.mark.parametrize(
    "optimizer",
    [
        {"kind": "sgd", "lr": 0.1},
        {"kind": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.05},
        {"kind": "sgd", "lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.05},
        {"kind": "adam"},
        {"kind": "adam", "lr": 0.1, "weight_decay": 0.05, "betas": [0.8, 0.9], "eps": 0.01},
        {"kind": "adamw", "lr": 0.1},
        {"kind": "adamw", "lr": 0.1, "weight_decay": 0.3},
    ],
    ids=str,
)
def test_optimizer_under_a_step_schedule(probe, optimizer):
    job = AWKWARD_JOB | {
        "optimizer": optimizer,
        "schedule": {"kind": "step", "every_epochs": 2, "gamma": 0.7},
    }
    # Small weights, so that their rounding does not hide an error in the update.
    weight = torch.nn.Parameter(torch.randn(77).double() / 64)
    theirs = build_optimizer(job, [weight])
    schedule = torch.optim.lr_scheduler.StepLR(theirs, step_size=2, gamma=0.7)
    state = [weight.detach().clone()]
    for step in range(5):
        weight.grad = torch.randn(77).double()
        state = probe("update", torch.zeros(8), weight.grad, start=state, job=job, step=step)
        theirs.step()
        schedule.step()
        assert_close(state[:1], [weight])
