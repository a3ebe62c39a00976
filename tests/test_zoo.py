"""The named architectures, beside torchvision's."""

import copy

import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file

from tests.harness import refusal, run, run_json
from tests.pictures import as_batch, picture_job, write_classes
from tests.torch_steps import assert_same_update, torch_step


def zoo_job(arch, changes=None, **model):
    data = {"shuffle": False, "holdout": 0}
    return picture_job("pictures", data, model={"arch": arch, **model}, epochs=1, **changes or {})


def starting_model(arch, classes=3):
    """Its statistics are those of a trained model, so that evaluation stays in range."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(arch, num_classes=classes)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.weight.data.uniform_(0.2, 0.6)
            module.bias.data.normal_(0.2, 0.2)
    model(torch.rand(4, 3, 48, 48))
    model.apply(lambda module: setattr(module, "momentum", 0.1))
    save_file(model.state_dict(), "start.safetensors")
    return model.double()


def test_the_zoo_has_torchvisions_models():
    listed = run_json("models")
    assert len(listed) == 10
    for entry in listed:
        with torch.device("meta"):
            model = torchvision.models.get_model(entry["name"])
        assert entry["weights"] == sum(tensor.numel() for tensor in model.parameters())
        assert entry["pretrained"].startswith("timm/" + entry["name"])
    assert "resnext50_32x4d" in run("models").stdout


@pytest.mark.parametrize("arch", ["resnet18", "resnet50", "resnext50_32x4d"])
def test_logits_and_a_step_are_torchvisions(arch):
    images, labels = as_batch(write_classes("pictures", 4, size=(60, 64)))
    model = starting_model(arch)
    start = copy.deepcopy(model.state_dict())
    sgd = {"lr": 0.1, "momentum": 0.9, "weight_decay": 1e-4}
    job = zoo_job(arch, {"optimizer": sgd}, weights="start.safetensors")

    logits = model.eval()(images)
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert run_json("evaluate", job)["eval"]["loss"] == pytest.approx(loss, rel=1e-4)
    guesses = [guess["probability"] for guess in run_json("predict", job, "pictures")]
    assert guesses == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=1e-4)

    summary = run_json("train", job, "--out", "run")
    optimizer = torch.optim.SGD(model.parameters(), **sgd)
    loss = torch_step(model.train(), optimizer, images, labels, 4)
    assert summary["train_loss"] == pytest.approx(loss, rel=1e-3)
    ours = load_file("run/model.safetensors")
    assert_same_update(start, ours, model.state_dict(), 4e-2)
    model.load_state_dict(ours, strict=True)


def test_initialisation_has_torchvisions_distributions():
    write_classes("pictures", 1, size=(32, 32))
    run("train", zoo_job("resnet18", {"optimizer": {"lr": 0}}, classes=100), "--out", "run")
    ours = load_file("run/model.safetensors")
    for name, theirs in torchvision.models.resnet18(num_classes=100).named_parameters():
        slack = 6 * theirs.std().item() / theirs.numel() ** 0.5
        for figure in (torch.mean, torch.std, lambda tensor: tensor.abs().mean()):
            assert figure(ours[name]).item() == pytest.approx(figure(theirs).item(), abs=slack), (
                name
            )


def test_frozen_layers_stay_and_groups_have_their_own_settings():
    images, labels = as_batch(write_classes("pictures", 4, size=(60, 64)))
    model = starting_model("resnet18")
    start = copy.deepcopy(model.state_dict())
    groups = [{"match": "fc", "lr": 0.3}]
    sgd = {"lr": 0.01, "weight_decay": 2, "no_decay": "1d", "groups": groups}
    frozen = ("conv1", "bn1", "layer1", "layer3.0.bn2", "layer4.1.conv1")
    job = zoo_job("resnet18", {"optimizer": sgd}, weights="start.safetensors", freeze=list(frozen))
    run("train", job, "--out", "run")

    for name in frozen:
        model.get_submodule(name).eval().requires_grad_(False)
    settings = [
        {
            "params": tensor,
            "lr": 0.3 if "fc" in name else 0.01,
            "weight_decay": 2 * (tensor.dim() > 1),
        }
        for name, tensor in model.named_parameters()
    ]
    torch_step(model, torch.optim.SGD(settings), images, labels, 4)
    ours = load_file("run/model.safetensors")
    assert_same_update(start, ours, model.state_dict(), 4e-2)
    for name in filter(lambda name: name.startswith(frozen), start):
        assert torch.equal(ours[name].double(), start[name].double()), name

    assert "layer2" in refusal("train", job, "--set", "model.freeze=layr2")


def test_another_head_is_replaced_and_other_mismatches_are_listed():
    write_classes("pictures", 2, size=(32, 32))
    start = starting_model("resnet18", classes=1000).float().state_dict()
    job = zoo_job("resnet18", {"optimizer": {"lr": 0}}, weights="start.safetensors")
    assert "1,000" in run("train", job, "--out", "run").stderr
    ours = load_file("run/model.safetensors")
    assert ours["fc.weight"].shape == (3, 512)
    assert torch.equal(ours["layer4.1.conv2.weight"], start["layer4.1.conv2.weight"])
    assert len(run_json("evaluate", job)["classes"]) == 1000

    start["stem.weight"] = start.pop("conv1.weight")
    save_file(start, "start.safetensors")
    line = refusal("train", job)
    assert "conv1.weight" in line
    assert "stem.weight" in line
