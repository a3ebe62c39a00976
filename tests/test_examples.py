"""The examples, in full, on real MNIST."""

import pytest

from tests.harness import ROOT, run_json


@pytest.mark.plain_build
@pytest.mark.parametrize(
    ("name", "steps", "accuracy"),
    [
        ("mlp", 1876, 0.92),
        pytest.param("lenet_bn", 9380, 0.99, marks=pytest.mark.full),
        pytest.param("convnet", 3752, 0.986, marks=pytest.mark.full),
    ],
)
def test_an_example_reaches_its_accuracy(mnist, name, steps, accuracy):
    job = ROOT / f"examples/mnist_{name}.yaml"
    summary = run_json("train", job, "--set", "device=cpu", timeout=1200)
    assert summary["steps"] == steps
    assert summary["eval"]["samples"] == 10000
    assert summary["eval"]["top1"] >= accuracy
