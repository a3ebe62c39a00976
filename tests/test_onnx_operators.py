"""Each ONNX operator alone: ONNX's own node tests, and gradients beside PyTorch's in float64."""

import io
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from torch.nn import functional as f

from tests.probe import probe_tensors, run_probe

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
# Forms of the supported operators that docs/models.md rules out.
UNSUPPORTED = re.compile(
    r"_3d|training|bernoulli|einsum_(?!batch_matmul)|empty|allowzero|zero_size|out_of_bounds|greater_than_end"
    r"|scatternd_(add|m)|gathernd.*batch_dim"
)
PLAIN_TYPES = {TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL}
# From this input on they must be constants.
SETTINGS = {"Pad": 1, "Dropout": 1, "Range": 0, "Mod": 0, "Floor": 0, "Ceil": 0, "Cast": 0}


def evaluate(model, backend, variables, dy=None):
    """Every input is an initializer. Those in `variables` are computed with, and not folded."""
    onnx.helper.set_model_props(model, {"lockstep.state": "\n".join(variables)})
    onnx.save(model, "model.onnx")
    tensors = {} if dy is None else {"0": dy.float().contiguous()}
    return run_probe("onnx", tensors, backend, file="model.onnx", gradients=list(variables))


def supported_operators():
    return set(probe_tensors("onnx_operators"))


def node_tests():
    supported = supported_operators()
    for folder in sorted(NODE_TESTS.iterdir()):
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        operators = {node.op_type for node in graph.node}
        if (
            operators <= supported
            and "_expanded" not in folder.name
            and TensorProto.FLOAT in types <= PLAIN_TYPES
            and model.opset_import[0].version >= 7
            and not UNSUPPORTED.search(folder.name)
        ):
            yield folder, model


@pytest.mark.full
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_onnxs_own_node_tests(backend):
    failures, count = [], 0
    for folder, model in node_tests():
        graph, data = model.graph, folder / "test_data_set_0"
        variables = []
        for i, value in enumerate(graph.input):
            tensor = onnx.load_tensor(data / f"input_{i}.pb")
            tensor.name = value.name
            graph.initializer.append(tensor)
            if tensor.data_type == TensorProto.FLOAT and i < SETTINGS.get(graph.node[0].op_type, 9):
                variables.append(value.name)
        outputs = list(graph.output)
        # The other operators' further outputs are side results.
        for i in range(len(outputs) if graph.node[0].op_type == "Split" else 1):
            del graph.output[:]
            graph.output.append(outputs[i])
            wanted = numpy_helper.to_array(onnx.load_tensor(data / f"output_{i}.pb"))
            try:
                (ours,) = evaluate(model, backend, variables)
                assert ours.shape == wanted.shape
                np.testing.assert_allclose(ours, wanted, rtol=1e-3, atol=2e-6)
            except AssertionError as error:
                failures.append(f"{folder.name}: {str(error)[-150:]}")
        count += 1
    print(count, "node tests")
    assert failures == []
    assert count >= 342


def attend(q, k, v):
    return f.scaled_dot_product_attention(q, k, v, is_causal=True)


IMAGES = (2, 6, 9, 8)
CASES = {
    "dilated": (lambda x, w, b: f.conv2d(x, w, b, (1, 2), 2, (2, 3)), IMAGES, (4, 6, 3, 2), (4,)),
    "depthwise": (lambda x, w, b: f.conv2d(x, w, b, 2, 2, groups=6), IMAGES, (6, 1, 5, 5), (6,)),
    "multiplier": (lambda x, w, b: f.conv2d(x, w, b, groups=6), IMAGES, (12, 1, 3, 3), (12,)),
    "patches": (lambda x, w: f.conv2d(x, w, stride=(3, 4)), IMAGES, (5, 6, 3, 4)),
    "conv1d": (lambda x, w: f.conv1d(x, w, padding=1), (2, 3, 9), (4, 3, 3)),
    "max_pool_ceil": (lambda x: f.max_pool2d(x, 3, 2, ceil_mode=True), IMAGES),
    "max_pool_dilated": (lambda x: f.max_pool2d(x, 2, 1, 1, 2), IMAGES),
    "avg_pool": (lambda x: f.avg_pool2d(x, 3, 2, 1, True, False), IMAGES),
    "avg_pool_wide": (lambda x: f.avg_pool2d(x, 7, 1, 3), IMAGES),
    "concat": (lambda a, b: torch.cat([a, b, a] * 3, 1), IMAGES, (2, 1, 9, 8)),
    "split": (lambda x: torch.sub(*x.chunk(2, 1)), IMAGES),
    "slice": (lambda x: x[:, 1::2, :-2].flip(3), IMAGES),
    "pad": (lambda x: f.pad(x, (1, 2, -1, 3), value=2), IMAGES),
    "reflect": (lambda x: f.pad(x, (2, 1, 3, 0), "reflect"), IMAGES),
    "permute": (lambda x: x.permute(2, 0, 3, 1).reshape(4, -1).t().reshape(9, -1).t(), IMAGES),
    "gather": (lambda x: x[:, [4, 0, 4, 1]], IMAGES),
    "expand": (lambda x: x.expand(3, 4, 5) * 2, (4, 1)),
    "arithmetic": (lambda a, b, c: (a - b) * c / (b * b + 1) + a, IMAGES, (6, 1, 8), (9, 1)),
    "extremes": (lambda a, b: torch.maximum(a, b) * torch.minimum(a, b), IMAGES, (9, 1)),
    "power": (lambda a, b: (a.abs() + 0.5) ** b, IMAGES, (8,)),
    "where": (lambda a, b: torch.where(a > b, a * a, b), IMAGES, (8,)),
    "reductions": (lambda x: x.mean((0, 2), True) + x.sum(3, True) * x.amax(1, True), IMAGES),
    "matmul": (lambda a, b: a @ b, (2, 3, 5, 7), (3, 7, 4)),
    "matmul_transposed": (lambda a, b: a.transpose(1, 2) @ b.transpose(1, 2), (3, 7, 5), (3, 4, 7)),
    "einsum": (lambda a, b: torch.einsum("bihd,bjhd->bhij", a, b), (2, 5, 3, 4), (2, 6, 3, 4)),
    "linear": (f.linear, (3, 50, 7), (4, 7), (4,)),
    "softmax": (lambda x: x.softmax(1) + x.log_softmax(3), IMAGES),
    "attention": (attend, *[(2, 3, 5, 4)] * 3),
    "layer_norm": (lambda x, w, b: f.layer_norm(x, (9, 8), w, b), IMAGES, (9, 8), (9, 8)),
    "group_norm": (lambda x, w, b: f.group_norm(x, 2, w, b), IMAGES, (6,), (6,)),
    "prelu": (f.prelu, IMAGES, (6,)),
    "gelu_tanh": (lambda x: f.gelu(3 * x, approximate="tanh"), IMAGES),
    "roots": (lambda x: (x * x + 1).sqrt().log() + x.erf().exp(), IMAGES),
} | {
    name: (lambda x, name=name: getattr(f, name)(3 * x), IMAGES)
    for name in (
        "gelu",
        "silu",
        "sigmoid",
        "tanh",
        "relu6",
        "leaky_relu",
        "elu",
        "softplus",
        "hardswish",
        "hardsigmoid",
    )
}


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name):
    function, *shapes = CASES[name]
    torch.manual_seed(0)
    inputs = {f"input{i}": torch.randn(shape) for i, shape in enumerate(shapes)}
    file = io.BytesIO()
    module = Lambda(lambda *tensors: function(*tensors))
    torch.onnx.export(module, (*inputs.values(),), file, input_names=[*inputs], dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    model.graph.initializer.extend(numpy_helper.from_array(t.numpy(), n) for n, t in inputs.items())

    exact = [tensor.double().requires_grad_() for tensor in inputs.values()]
    y = function(*exact)
    dy = torch.randn(y.shape).double()
    wanted = [y.detach(), *torch.autograd.grad(y, exact, dy)]
    for backend in ("reference", "cpu"):
        for ours, theirs in zip(evaluate(model, backend, inputs, dy), wanted, strict=True):
            slack = 4e-6 * theirs.abs().max().item()
            torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=slack)
