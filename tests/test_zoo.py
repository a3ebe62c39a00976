"""The named architectures, beside torchvision's."""

import copy
import os
import shutil

import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file

from tests.arrays import array_job, assert_same_logits, exported_output, our_logits
from tests.harness import refusal, run, run_json, write_job
from tests.images import as_batch, image_job, write_classes
from tests.torch_steps import assert_same_update, torch_step, use_our_dropout


def zoo_job(arch, changes=None, **model):
    data = {"shuffle": False, "holdout": 0}
    return image_job("images", data, model={"arch": arch, **model}, epochs=1, **changes or {})


def starting_model(arch, classes=3):
    torch.manual_seed(0)
    model = torchvision.models.get_model(arch, num_classes=classes)
    make_lively(model, torch.rand(4, 3, 48, 48))
    save_file(model.state_dict(), "start.safetensors")
    return model.double()


# The smallest of each family, and the side of its images here.
SMALLEST = {
    "alexnet": 96,
    "convnext_tiny": 64,
    "densenet121": 64,
    "efficientnet_b0": 64,
    "efficientnet_v2_s": 64,
    "googlenet": 80,
    "inception_v3": 299,
    "maxvit_t": 224,
    "mnasnet0_5": 64,
    "mobilenet_v2": 64,
    "mobilenet_v3_small": 64,
    "regnet_y_400mf": 64,
    "resnet18": 64,
    "resnext50_32x4d": 64,
    "shufflenet_v2_x0_5": 64,
    "squeezenet1_1": 64,
    "swin_t": 68,
    "swin_v2_t": 68,
    "vgg11_bn": 32,
    "vit_b_32": 64,
}


def torchvision_model(arch, side, classes):
    options = {"image_size": side} if arch.startswith("vit") else {}
    options |= {"init_weights": True} if arch in ("googlenet", "inception_v3") else {}
    return torchvision.models.get_model(arch, num_classes=classes, **options)


@pytest.mark.full
def test_every_name_has_torchvisions_tensors(monkeypatch):
    listed = {entry["name"]: entry for entry in run_json("models")}
    assert sorted(listed) == torchvision.models.list_models(torchvision.models)
    assert listed["resnet18"]["pretrained"].startswith("timm/resnet18")
    assert "resnext50_32x4d" in run("models").stdout
    # RegNet works its widths out with real tensors.
    widths = torchvision.models.regnet.BlockParams.from_init_params

    def on_the_cpu(**design):
        with torch.device("cpu"):
            return widths(**design)

    monkeypatch.setattr(torchvision.models.regnet.BlockParams, "from_init_params", on_the_cpu)
    for arch, entry in listed.items():
        with torch.device("meta"):
            model = torchvision_model(arch, entry["size"], 1000)
        assert entry["weights"] == sum(tensor.numel() for tensor in model.parameters()), arch
        data = {"synthetic": {"shape": [3, entry["size"], entry["size"]], "classes": 1000}}
        ours = run_json("inspect", write_job("job.yaml", model=arch, data=data, shard_size=2))
        state = model.state_dict().items()
        shapes = {name: list(it.shape) for name, it in state if "num_batches" not in name}
        assert {it["name"]: it["shape"] for it in ours["tensors"]} == shapes, arch


# Between them these have most kinds of layer.
QUICK = ("mobilenet_v3_small", "resnet18", "shufflenet_v2_x0_5", "squeezenet1_1")


@pytest.mark.parametrize(
    "arch", [it if it in QUICK else pytest.param(it, marks=pytest.mark.full) for it in SMALLEST]
)
def test_the_start_logits_a_step_and_the_export_are_torchvisions(arch):
    torch.manual_seed(0)
    side = SMALLEST[arch]
    samples = {"maxvit_t": 3, "inception_v3": 6}.get(arch, 9)
    images, labels = torch.rand(samples, 3, side, side), torch.arange(samples) * 7
    model = torchvision_model(arch, side, 60)
    job = array_job({"arch": arch, "classes": 60}, images, labels, optimizer={"lr": 0.01})
    assert_same_start(job, model)

    make_lively(model, torch.rand_like(images) * 1.2)
    save_file(model.state_dict(), "start.safetensors")
    start = copy.deepcopy(model.double().state_dict())
    summary = run_json("train", job, "--set", "model.weights=start.safetensors", "--out", "run")
    use_our_dropout(model, (256, 6, 6) if arch == "alexnet" else None)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loss = torch_step(model.train(), optimizer, images.double(), labels, samples // 3)
    assert summary["train_loss"] == pytest.approx(loss, rel=1e-3)
    ours = load_file("run/model.safetensors")
    assert_same_update(start, ours, model.state_dict(), 4e-2)

    # MNASNet wants to know the version of its weights.
    state = model.float().state_dict()
    assert state.keys() == ours.keys()
    for name in filter(lambda name: "relative_position_index" in name or "coords" in name, state):
        torch.testing.assert_close(ours[name], state[name])
    state.update(ours)
    model.load_state_dict(state)
    with torch.no_grad():
        logits = model.eval()(images)
    assert_same_logits(our_logits("run"), logits, 1e-3)
    assert_same_logits(exported_output("run", images), logits, 1e-3)
    for large in ("run", "start.safetensors", "last.onnx"):
        (shutil.rmtree if large == "run" else os.remove)(large)


def assert_same_start(job, model):
    run("train", job, "--set=optimizer.lr=0", "--out=unmoved")
    start = load_file("unmoved/model.safetensors")
    shutil.rmtree("unmoved")
    for name, theirs in model.named_parameters():
        ours, wanted = (it.detach().flatten()[:100_000].double() for it in (start[name], theirs))
        slack = 7 * wanted.square().mean().sqrt().item() / wanted.numel() ** 0.5
        slack = slack if wanted.std() > 0 else 1e-6 * wanted[0].abs().item()
        for figure in (torch.mean, torch.std, lambda it: it.abs().mean()):
            assert figure(ours).item() == pytest.approx(figure(wanted).item(), abs=slack), name


@torch.no_grad()
def make_lively(model, images):
    """Gives every tensor a part in the logits, and BatchNorm the statistics of a trained model."""
    for name, tensor in model.named_parameters():
        if tensor.std() < 1e-5:
            tensor += torch.randn_like(tensor) * (0.3 if "layer_scale" in name else 0.05)
    norms = {it: it.momentum for it in model.modules() if isinstance(it, torch.nn.BatchNorm2d)}
    for norm in norms:
        norm.momentum = 1
        norm.weight.uniform_(0.2, 0.6)
        norm.bias.normal_(0.2, 0.2)
    model(images)
    for norm, momentum in norms.items():
        norm.momentum = momentum


def test_frozen_layers_stay_and_groups_have_their_own_settings():
    images, labels = as_batch(write_classes("images", 4, size=(60, 64)))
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
    write_classes("images", 2, size=(32, 32))
    start = starting_model("resnet18", classes=1000).float().state_dict()
    job = zoo_job("resnet18", {"optimizer": {"lr": 0}}, weights="start.safetensors")
    assert "1,000" in run("train", job, "--out", "run").stderr
    ours = load_file("run/model.safetensors")
    assert ours["fc.weight"].shape == (3, 512)
    assert torch.equal(ours["layer4.1.conv2.weight"], start["layer4.1.conv2.weight"])
    assert "3 of the model's 1000 classes" in refusal("evaluate", job)

    start["stem.weight"] = start.pop("conv1.weight")
    save_file(start, "start.safetensors")
    line = refusal("train", job)
    assert "conv1.weight" in line
    assert "stem.weight" in line
