"""Whole ONNX models, in and out, beside ONNX Runtime and PyTorch."""

import copy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import load_file
from torch import nn

import lockstep
from bench.idx import read_idx
from tests.arrays import array_job, assert_same_logits, exported_output, our_logits, runtime_output
from tests.harness import AWKWARD_JOB, refusal, result, run, run_json
from tests.torch_steps import assert_same_update, torch_step, use_our_dropout

pytestmark = pytest.mark.filterwarnings("ignore")
ONNX = {"onnx": "model.onnx"}


def roles(job):
    return {tensor["name"]: tensor["role"] for tensor in run_json("inspect", job)["tensors"]}


@pytest.mark.parametrize("name", ["mnist-8", "pytorch-lenet", "pytorch2-mnist-cnn"])
def test_other_peoples_models_give_their_outputs_and_train_further(name, real_data, mnist):
    file = real_data("formats/onnx") / f"{name}.onnx"
    images = torch.from_numpy(read_idx(mnist, "t10k-images*")[:600, None]) / 255
    labels = read_idx(mnist, "t10k-labels*")[:600]
    changes = {"batch_size": 50, "epochs": 2, "optimizer": {"kind": "adam", "lr": 2e-3}}
    job = array_job({"onnx": str(file)}, images, labels, **changes)
    finish = (lambda logits: logits.softmax(1)) if "lenet" in name else (lambda logits: logits)
    assert_same_logits(finish(our_logits(job)), runtime_output(file, images, 1), 1e-5)

    before = run_json("evaluate", job)["eval"]
    trained = run("train", job, "--out", "run")
    assert "exported for inference" in trained.stderr
    assert run_json("evaluate", "run")["eval"]["loss"] < 0.9 * before["loss"]
    weights = [it.name for it in onnx.load(file).graph.initializer if it.data_type == 1]
    assert sorted(load_file("run/model.safetensors")) == sorted(weights)
    assert_same_logits(exported_output("run", images), finish(our_logits("run")))


class Network(nn.Module):
    """It normalises its own input, and its attention has a mask."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1))
        self.register_buffer("mask", torch.full((9, 9), -torch.inf).triu(1))
        self.conv, self.norm = nn.Conv2d(3, 8, 3, 2, bias=False), nn.BatchNorm2d(8, momentum=0.3)
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)
        self.again = nn.BatchNorm2d(8)
        self.position = nn.Parameter(torch.randn(1, 9, 8))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.dropout, self.head = nn.Dropout(0.3), nn.Linear(72, 4)

    def forward(self, x):
        x = nn.functional.silu(self.norm(self.conv(x - self.mean)))
        x = self.again(self.depthwise(x)).relu().flatten(2).transpose(1, 2) + self.position
        x = x + self.attention(x, x, x, attn_mask=self.mask, need_weights=False)[0]
        return self.head(self.dropout(x.reshape(x.size(0), -1))).log_softmax(1)


LEGACY = {
    "dynamo": False,
    "do_constant_folding": False,
    "training": torch.onnx.TrainingMode.TRAINING,
}
EXPORTS = {
    "legacy, one sample": (1, LEGACY | {"opset_version": 14}),
    "legacy, five samples": (5, LEGACY | {"opset_version": 17}),
    "legacy, any": (2, LEGACY | {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}),
    "dynamo, five samples": (5, {"dynamo": True, "optimize": False}),
    "dynamo, any": (2, {"dynamo": True, "optimize": False, "dynamic_shapes": [{0: "batch"}]}),
}


@pytest.mark.parametrize("way", EXPORTS)
def test_pytorchs_exports_train_as_the_module_does(way):
    torch.manual_seed(0)
    samples, options = EXPORTS[way]
    model, images, labels = Network(), torch.rand(12, 3, 7, 8), torch.arange(12) % 4
    traced = copy.deepcopy(model)
    if options["dynamo"]:
        # It cannot export a BatchNorm that trains.
        traced.eval().dropout.train()
    torch.onnx.export(traced, (images[:samples],), "model.onnx", **options)
    # Tracing moves the statistics.
    saved = {it.name: numpy_helper.to_array(it) for it in onnx.load("model.onnx").graph.initializer}
    model.load_state_dict({name: torch.tensor(it) for name, it in saved.items()}, strict=False)
    job = array_job(ONNX, images, labels)
    assert_same_logits(our_logits(job).log_softmax(1), model.eval()(images), 1e-5)

    assert "warning" not in run("train", job, "--out", "run").stderr
    start = copy.deepcopy(model.double().state_dict())
    use_our_dropout(model)
    torch_step(model.train(), torch.optim.SGD(model.parameters(), 0.1), images.double(), labels, 4)
    del start["mean"], start["mask"]
    ours = load_file("run/model.safetensors")
    assert ours.keys() == start.keys()
    assert_same_update(start, ours, model.state_dict())
    assert_same_logits(exported_output("run", images), model.eval()(images.double()))


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_default_export_runs_but_trains_only_if_the_job_says_so(dynamo):
    model, images = Network().eval(), torch.rand(6, 3, 7, 8)
    torch.onnx.export(model, (images[:1],), "model.onnx", dynamo=dynamo)
    job = array_job(ONNX, images, [0, 1, 2, 3, 0, 1])
    assert_same_logits(our_logits(job).log_softmax(1), model(images), 1e-5)
    assert "BatchNorm folded into its convolutions" in refusal("train", job)
    run("train", job, "--set=model.allow_folded_batch_norm=true")


def test_nodes_may_be_in_any_order():
    model, images = Network().eval(), torch.rand(6, 3, 7, 8)
    torch.onnx.export(model, (images[:1],), "model.onnx", dynamo=False)
    shuffled = onnx.load("model.onnx")
    shuffled.graph.node.reverse()
    onnx.save(shuffled, "model.onnx")
    logits = our_logits(array_job(ONNX, images, [0, 1, 2, 3, 0, 1]))
    assert_same_logits(logits.log_softmax(1), runtime_output("model.onnx", images, 1), 1e-5)


def write_model(nodes, weights, shape, opset=13, **options):
    tensors = [numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items()]
    ends = (("x", shape), (nodes[-1].output[0], None))
    given, made = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in ends)
    graph = helper.make_graph(nodes, "test", given, made, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(model, "model.onnx", **options)


def chain(*steps):
    """Each is an operator, its further inputs, and perhaps its attributes."""
    names = ["x", *(f"value{i}" for i in range(len(steps)))]
    return [
        helper.make_node(op, [names[i], *more], [names[i + 1]], **dict(*attributes))
        for i, (op, more, *attributes) in enumerate(steps)
    ]


def write_keras_like():
    """As tf2onnx writes a Keras model, but with its weights in a second file."""
    random = np.random.default_rng(0)
    shapes = {"conv/kernel:0": (6, 3, 3, 3), "dense/kernel:0": (54, 4), "dense/bias:0": (4,)}
    weights = {name: random.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    norm = [f"norm/{part}:0" for part in ("gamma", "beta", "moving_mean", "moving_variance")]
    weights |= {name: random.uniform(0.5, 1, 6).astype("f") for name in norm}
    weights |= {"rescale": np.float32([2, 3, 4]), "flat": np.int64([-1, 54])}
    nodes = chain(
        ("Mul", ["rescale"]),
        ("Transpose", [], {"perm": [0, 3, 1, 2]}),
        ("Conv", ["conv/kernel:0"], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("BatchNormalization", norm, {"epsilon": 1e-3, "momentum": 0.99}),
        ("Relu", []),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ("Reshape", ["flat"]),
        ("MatMul", ["dense/kernel:0"]),
        ("Add", ["dense/bias:0"]),
        ("Softmax", []),
    )
    apart = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 64}
    write_model(nodes, weights, ["unk__1", 10, 10, 3], **apart)
    images = random.random((12, 10, 10, 3), "f")
    return array_job(ONNX, images, np.arange(12) % 4, epochs=20), images


def test_a_channels_last_model_with_external_data():
    job, images = write_keras_like()
    assert_same_logits(our_logits(job).softmax(1), runtime_output("model.onnx", images), 1e-5)
    found = roles(job)
    assert (len(found), found["norm/moving_mean:0"]) == (7, "statistic")
    summary = run_json("train", job, "--out", "run")
    assert summary["train_loss"] < 0.5
    assert_same_logits(exported_output("run", images), our_logits("run").softmax(1))
    # What was exported can come in again.
    again = ("--set", "model.onnx=last.onnx")
    assert_same_logits(our_logits(job, *again), our_logits("run"), 1e-5)

    Path("weights.bin").write_bytes(b"short")
    assert "too short" in refusal("train", job)
    Path("weights.bin").unlink()
    assert "weights.bin" in refusal("train", job)


def test_a_layer_norm_written_as_a_batch_norm_of_rows():
    random = np.random.default_rng(0)
    weights = {"w": random.normal(0, 1, (4, 4)).astype("f"), "rows": np.int64([1, -1, 4, 1])}
    weights |= {"one": np.float32(1), "zero": np.float32(0), "flat": np.int64([-1, 12])}
    node, over_rows = helper.make_node, {"axes": [0, 2, 3], "keepdims": 0}
    nodes = [
        *chain(("MatMul", ["w"]), ("Reshape", ["rows"]), ("ReduceMean", [], over_rows)),
        node("Mul", ["value1", "value1"], ["squares"]),
        node("ReduceMean", ["squares"], ["variance"], **over_rows),
        node("Shape", ["variance"], ["count"]),
        node("Expand", ["one", "count"], ["ones"]),
        node("Expand", ["zero", "count"], ["zeros"]),
        node("BatchNormalization", ["value1", "ones", "zeros", "value2", "variance"], ["normal"]),
        node("Reshape", ["normal", "flat"], ["y"]),
    ]
    write_model(nodes, weights, ["n", 3, 4])
    images = random.random((6, 3, 4), "f")
    job = array_job(ONNX, images, np.arange(6))
    assert_same_logits(our_logits(job), runtime_output("model.onnx", images), 1e-5)
    assert roles(job) == {"w": "trained"}


def test_a_run_needs_no_other_file_and_keeps_the_guarantee():
    job, _ = write_keras_like()
    whole = run_json("train", job, "--workers", 2, "--servers", 1)
    run("train", job, "--set", "max_steps=7", "--out", "run")
    assert run_json("replay", "run", "--step", 2)["exact"]
    Path("model.onnx").unlink()
    resumed = run_json("train", job, "--resume", "run", "--out", "more", "--workers", 3)
    assert result(resumed) == result(whole)
    assert run_json("evaluate", "more")["eval"] == whole["eval"]
    run("export", "more", "--best", "--onnx", "best.onnx")
    line = refusal("train", job, "--set", "model.onnx=best.onnx", "--resume", "run")
    assert "is not the checkpoint's model" in line


def test_a_cluster_takes_the_file_as_it_is(cluster):
    cluster.add("worker")
    weights = {"w": np.random.default_rng(0).normal(0, 0.1, (300, 10)).astype("f")}
    write_model(chain(("Flatten", []), ("MatMul", ["w"])), weights, [1, 3, 10, 10], opset=7)
    job = AWKWARD_JOB | {"model": ONNX, "epochs": 20, "optimizer": {"kind": "adam", "lr": 0.03}}
    with lockstep.Client() as client:
        done = client.wait(client.submit(job).id, timeout=60)
        client.fetch(done.id, "run")
        assert run_json("evaluate", "run")["eval"]["top1"] == done.eval.top1 > 0.5
        write_model(chain(("Sin", []), ("Cos", [])), {}, [1, 10])
        with pytest.raises(lockstep.Error, match="does not have: Cos, Sin"):
            client.submit(job)


WEIGHT = {"w": np.eye(12, 4, dtype="f")}
PRODUCT = ("Flatten", []), ("MatMul", ["w"])


@pytest.mark.parametrize(
    ("nodes", "shape", "opset", "words"),
    [
        (chain(("Sin", []), *PRODUCT, ("Round", [])), [1, 12], 13, "does not have: Round, Sin"),
        (chain(*PRODUCT), [1, 12], 6, "has operator set 6"),
        (chain(*PRODUCT), [1, 3, 4, 4], 13, "takes samples of [3, 4, 4], but"),
        (chain(*PRODUCT, ("Softmax", [], {"axis": 0})), ["n", 12], 13, "across the samples"),
        (chain(("Flatten", []), ("MatMul", ["v"])), [1, 12], 13, 'MatMul "value1": needs "v"'),
        (chain(("Flatten", []), ("MatMul", [])), [1, 12], 13, "input size 1"),
        (chain(("Relu", [])), [1, 3, 2, 2], 13, "one score for each class"),
    ],
)
def test_an_unsupported_model_is_refused(nodes, shape, opset, words):
    write_model(nodes, WEIGHT, shape, opset)
    job = array_job(ONNX, np.ones((3, 3, 2, 2)), [0, 1, 2])
    line = run("train", job, code=2).stderr.splitlines()[-1]
    assert "job.yaml:2: model.onnx: " in line
    assert words in line


def test_a_final_sigmoid_is_merged_into_a_multi_label_loss_and_exported_again():
    write_model(chain(("Flatten", []), ("MatMul", ["w"]), ("Sigmoid", [])), WEIGHT, ["n", 3, 2, 2])
    images, targets = torch.randn(3, 3, 2, 2), torch.eye(3, 4)
    job = array_job(ONNX, images, targets, task="multi_label")
    due = nn.functional.binary_cross_entropy(runtime_output("model.onnx", images), targets)
    assert run_json("train", job, "--out=run")["train_loss"] == pytest.approx(due.item(), 1e-5)
    logits = images.flatten(1) @ load_file("run/model.safetensors")["w"]
    assert_same_logits(exported_output("run", images), logits.sigmoid(), 1e-5)


def test_functions_that_expand_to_very_many_entries_are_refused():
    calls = [helper.make_node("Wide", ["x"], [f"y{i}"], domain="own") for i in range(1001)]
    write_model(calls, {}, ["n", 3, 2, 2])
    model = onnx.load("model.onnx")
    body = [helper.make_node("Sum", ["a"] * 1000, ["b"])]
    model.functions.append(helper.make_function("own", "Wide", ["a"], ["b"], body, []))
    onnx.save(model, "model.onnx")
    job = array_job(ONNX, np.ones((3, 3, 2, 2)), [0, 1, 2])
    assert "functions that expand to over 1,000,000" in refusal("train", job)


def test_a_damaged_file_is_refused_or_is_another_model():
    job, _ = write_keras_like()
    whole = Path("model.onnx").read_bytes()
    shutil.copy(job, "model.onnx")
    assert "is not an ONNX file" in refusal("train", job)
    random = np.random.default_rng(1)
    refused = 0
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] ^= 1 << random.integers(8)
        Path("model.onnx").write_bytes(damaged)
        refused += run("inspect", job, code=(0, 2)).returncode == 2
    assert refused > 20


def test_external_data_must_lie_beside_the_model():
    job, _ = write_keras_like()
    model = onnx.load("model.onnx", load_external_data=False)
    for location in ("../weights.bin", str(Path("weights.bin").absolute())):
        model.graph.initializer[0].external_data[0].value = location
        Path("model.onnx").write_bytes(model.SerializeToString())
        assert "outside the model's folder" in refusal("train", job)
