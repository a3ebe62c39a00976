"""Every kind of layer, beside the same model in PyTorch."""

import copy
import functools
import operator

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional
from torchvision.ops import StochasticDepth

from tests.arrays import array_job, assert_same_logits, exported_output, our_logits
from tests.harness import refusal, result, run_json, write_job
from tests.torch_steps import assert_same_update, torch_step, use_our_dropout


class Do(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Residual(nn.Module):
    def __init__(self, layers, shortcut=()):
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), nn.Sequential(*shortcut)

    def forward(self, x):
        return self.layers(x) + self.shortcut(x)


class Parallel(nn.Module):
    def __init__(self, combine, *branches, split=None):
        super().__init__()
        self.combine, self.split = combine, split
        self.branches = nn.ModuleList(nn.Sequential(*branch) for branch in branches)

    def forward(self, x):
        parts = x.split(self.split, 1) if self.split else [x] * len(self.branches)
        results = [branch(part) for branch, part in zip(self.branches, parts, strict=True)]
        return functools.reduce(self.combine, results)


class Learned(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape))

    def forward(self, x):
        return self.weight.expand(len(x), *self.weight.shape)


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, need_weights=False)[0]


def cat(a, b):
    return torch.cat([a, b], 1)


CONVOLUTIONAL = """
- conv2d: {out_channels: 8, kernel_size: 3, padding: 2, dilation: 2}
- group_norm: 2
- leaky_relu: 0.2
- residual:
    - conv2d: {out_channels: 8, kernel_size: 5, padding: 2, groups: 8, bias: false}
    - batch_norm
    - hardswish
    - parallel:
        combine: mul
        branches:
          - []
          - [adaptive_avg_pool2d, conv2d: {out_channels: 8, kernel_size: 1}, hardsigmoid]
    - stochastic_depth: 0.3
- residual:
    layers: [conv2d: {out_channels: 6, kernel_size: 3, stride: 2, padding: 1, groups: 2}, relu6]
    shortcut: [avg_pool2d: {kernel_size: 2, ceil_mode: true}, narrow: {start: 1, length: 6}]
- parallel:
    split: [2, 4]
    branches:
      - [silu, max_pool2d: {kernel_size: 2, stride: 1}]
      - [narrow: {dim: 2, length: 5}, index_select: {dim: 3, index: [5, 0, 0, 2, 1]}]
- pad: [1, 0, 0, 2]
- max_pool2d: {kernel_size: 3, stride: 2, ceil_mode: true}
- adaptive_avg_pool2d: [2, 2]
- layer_norm: [6, 2, 2]
- flatten
- tanh
- linear: 5
"""

TRANSFORMER = """
- conv2d: {out_channels: 12, kernel_size: 4, stride: 4}
- flatten: 2
- permute: [0, 2, 1]
- parallel: [[parameter: [1, 12]], []]
- parallel: {combine: add, branches: [[], [parameter: [7, 12]]]}
- residual: [layer_norm, multihead_attention: 3]
- residual: [layer_norm, linear: 20, gelu, dropout: 0.2, linear: 12]
- parallel:
    combine: matmul
    branches: [[linear: 7, softmax], [sigmoid]]
- reshape: [7, 3, -1]
- parallel: [[mean: [1]], [amax: [1]], [sum: [1], gelu: tanh]]
- flatten
- linear: 5
"""


def convolutional():
    excite = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid()]
    body = [nn.Conv2d(8, 8, 5, 1, 2, groups=8, bias=False), nn.BatchNorm2d(8), nn.Hardswish()]
    shortcut = [nn.AvgPool2d(2, ceil_mode=True), Do(lambda x: x[:, 1:7])]
    picked = Do(lambda x: x[:, :, :5, [5, 0, 0, 2, 1]])
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 1, 2, 2),
        nn.GroupNorm(2, 8),
        nn.LeakyReLU(0.2),
        Residual([*body, Parallel(operator.mul, [], excite), StochasticDepth(0.3, "row")]),
        Residual([nn.Conv2d(8, 6, 3, 2, 1, groups=2), nn.ReLU6()], shortcut),
        Parallel(cat, [nn.SiLU(), nn.MaxPool2d(2, 1)], [picked], split=[2, 4]),
        Do(lambda x: functional.pad(x, [1, 0, 0, 2])),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.AdaptiveAvgPool2d(2),
        nn.LayerNorm([6, 2, 2]),
        nn.Flatten(),
        nn.Tanh(),
        nn.Linear(24, 5),
    )


def transformer():
    pools = [Do(lambda x: x.mean(1))], [Do(lambda x: x.amax(1))]
    return nn.Sequential(
        nn.Conv2d(3, 12, 4, 4),
        nn.Flatten(2),
        Do(lambda x: x.permute(0, 2, 1)),
        Parallel(cat, [Learned(1, 12)], []),
        Parallel(operator.add, [], [Learned(7, 12)]),
        Residual([nn.LayerNorm(12), SelfAttention(12, 3, batch_first=True)]),
        Residual(
            [nn.LayerNorm(12), nn.Linear(12, 20), nn.GELU(), nn.Dropout(0.2), nn.Linear(20, 12)]
        ),
        Parallel(operator.matmul, [nn.Linear(12, 7), nn.Softmax(-1)], [nn.Sigmoid()]),
        Do(lambda x: x.reshape(len(x), 7, 3, -1)),
        Parallel(cat, *pools, [Do(lambda x: x.sum(1)), nn.GELU("tanh")]),
        nn.Flatten(),
        nn.Linear(36, 5),
    )


MODELS = {
    "convolutional": (CONVOLUTIONAL, convolutional),
    "transformer": (TRANSFORMER, transformer),
}


def job_for(name, **changes):
    torch.manual_seed(0)
    images, labels = torch.randn(10, 3, 11, 12), torch.arange(10) % 5
    model = {"layers": yaml.safe_load(MODELS[name][0])} | changes.pop("model", {})
    return array_job(model, images, labels, **changes), images.double(), labels


@pytest.mark.parametrize("name", MODELS)
def test_logits_a_step_and_the_export_are_pytorchs(name):
    job, images, labels = job_for(name, model={"weights": "start.safetensors"})
    model = MODELS[name][1]()
    save_file(model.state_dict(), "start.safetensors")
    start = copy.deepcopy(model.double().state_dict())
    assert_same_logits(our_logits(job), model.eval()(images), 1e-5)

    run_json("train", job, "--out", "run")
    use_our_dropout(model)
    torch_step(model.train(), torch.optim.SGD(model.parameters(), 0.1), images, labels, 4)
    ours = load_file("run/model.safetensors")
    assert_same_update(start, ours, model.state_dict())
    model.load_state_dict(ours)
    assert_same_logits(exported_output("run", images), model.eval()(images))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp8_o2"])
@pytest.mark.parametrize("name", MODELS)
def test_the_guarantee_holds(name, precision):
    job, _, _ = job_for(
        name, epochs=12, precision=precision, optimizer={"kind": "adam", "lr": 0.02}
    )
    alone = run_json("train", job, "--threads", 1)
    assert alone["eval"]["loss"] < 1.3
    if precision != "fp8_o2":
        assert result(run_json("train", job, "--workers", 2, "--threads", 3)) == result(alone)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("[residual: [conv2d: {out_channels: 4, kernel_size: 1}]]", "0.residual: its layers give"),
        ("[residual: [relu, group_norm: 2]]", "0.residual.layers.1.group_norm: cannot cut"),
        ("[parallel: [[relu], [max_pool2d: 2]]]", "0.parallel: cannot join"),
        ("[parallel: [[], [reshape: [7]]]]", "branches.1.layers.0.reshape: cannot reshape"),
        ("[parallel: {split: [1, 1], branches: [[], []]}]", "the sum of split is 2"),
        ("[mean: [0]]", "axis 0, which counts the samples"),
        ("[permute: [1, 0, 2, 3]]", "must start with 0"),
        ("[permute: [0, 1, 1, 3]]", "is no order"),
        ("[index_select: [3]]", "takes element 3 of an axis of 3"),
        ("[narrow: {start: 2, length: 2}]", "cannot take 2"),
        ("[multihead_attention: 2]", "needs [samples, tokens, features]"),
        ("[conv2d: {out_channels: 4, kernel_size: 1, groups: 2}]", "groups must divide"),
        ("[flatten, linear: 10, softmax]", "the loss applies it"),
        ("&self [residual: *self]", "nested over 40 deep"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(layers, words):
    assert words in refusal("train", write_job("job.yaml"), "--set", f"model.layers={layers}")
