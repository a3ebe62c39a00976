"""`pretrained` without `arch`, on folders that timm and transformers save."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
import transformers
import yaml
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.arrays import assert_same_logits, our_logits
from tests.harness import refusal, run, run_json
from tests.images import SMALL_MODEL, image_job, write_classes
from tests.probe import run_probe
from tests.test_zoo import make_lively

full = pytest.mark.full


@pytest.fixture
def images():
    torch.manual_seed(0)
    return [Image.open(file) for file, _ in write_classes("data", 1, size=(50, 40))]


def hub_job(name="saved", **changes):
    settings = {"model": {"pretrained": name}, "batch_size": 3, "shard_size": 3, "epochs": 1}
    return image_job("data", {"holdout": 0}, **settings | changes)


def assert_is_the_peer(arch, logits_of, inputs, name="saved"):
    """The job that is recorded prepares the images as `inputs`, and has the peer's logits."""
    run("train", hub_job(name), "--dry-run", "--out=run")
    job = yaml.safe_load(Path("run/job.yaml").read_text())
    assert job["model"]["arch"] == arch
    data = job["data"] | {"train_transforms": job["data"]["eval_transforms"]}
    images = run_probe("load", job={"model": SMALL_MODEL, "data": data}, count=len(inputs))
    images = torch.stack(images).permute(0, 3, 1, 2)
    # The peers round and clip to bytes as they resize.
    assert images.shape == inputs.shape
    assert (images - inputs).abs().mean() < 0.008
    with torch.no_grad():
        assert_same_logits(our_logits("run/job.yaml"), logits_of(images), 5e-4)
    for large in ("saved", "cache"):
        shutil.rmtree(large, ignore_errors=True)


def save_timm(name, images, classes=3):
    """Returns the model, and the images as timm prepares them for it."""
    model = timm.create_model(name, num_classes=classes)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    inputs = torch.stack([prepare(it) for it in images])
    make_lively(model, inputs)
    Path("saved").mkdir()
    timm.models._hub.save_for_hf(model, "saved", safe_serialization=True)
    return model.eval(), inputs


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("efficientnet_b0", "efficientnet_b0"),
        pytest.param("mobilenetv2_100", "mobilenet_v2", marks=full),
        pytest.param("regnety_004", "regnet_y_400mf", marks=full),
        pytest.param("convnext_tiny.fb_in22k_ft_in1k_384", "convnext_tiny", marks=full),
        pytest.param("densenet121", "densenet121", marks=full),
        pytest.param("efficientnet_b2", "efficientnet_b2", marks=full),
        pytest.param("regnetx_004_tv", "regnet_x_400mf", marks=full),
        pytest.param("resnext50_32x4d", "resnext50_32x4d", marks=full),
        pytest.param("swin_tiny_patch4_window7_224", "swin_t", marks=full),
        pytest.param("vit_base_patch32_224", "vit_b_32", marks=full),
    ],
)
def test_a_model_of_timms(images, name, arch):
    assert_is_the_peer(arch, *save_timm(name, images))


RESNET18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
VIT_B_32 = {"patch_size": 32, "image_size": 64}


@pytest.mark.parametrize(
    ("family", "settings", "processor", "options", "arch"),
    [
        ("resnet", RESNET18, "ConvNext", {"size": {"shortest_edge": 56}}, "resnet18"),
        ("swin", {}, "ViT", {"resample": 3}, "swin_t"),
        # Epsilons so large that the logits show which norms have them.
        pytest.param(
            "convnext",
            {"layer_norm_eps": 0.1},
            "ConvNext",
            {"size": {"shortest_edge": 56}},
            "convnext_tiny",
            marks=full,
        ),
        pytest.param(
            "vit", VIT_B_32 | {"layer_norm_eps": 0.1}, "ViT", {"size": 64}, "vit_b_32", marks=full
        ),
    ],
    ids=["resnet", "swin", "convnext", "vit"],
)
def test_a_model_of_transformers(images, family, settings, processor, options, arch):
    config = transformers.AutoConfig.for_model(family, num_labels=3, **settings)
    model = transformers.AutoModelForImageClassification.from_config(config)
    processor = getattr(transformers, f"{processor}ImageProcessor")(**options)
    inputs = processor(images, return_tensors="pt").pixel_values
    make_lively(model, inputs)
    model.eval().save_pretrained("saved")
    processor.save_pretrained("saved")
    assert_is_the_peer(arch, lambda images: model(images).logits, inputs)
    recorded = yaml.safe_load(Path("run/job.yaml").read_text())["model"]
    assert recorded.get("drop_path_rate") == getattr(config, "drop_path_rate", None)


@full
def test_a_named_arch_follows_the_config_and_a_run_keeps_its_own(images):
    config = transformers.ConvNextConfig(num_labels=3, layer_norm_eps=0.1, image_size=32)
    transformers.ConvNextForImageClassification(config).save_pretrained("saved")
    job = hub_job(model={"arch": "convnext_tiny", "pretrained": "saved"}, epochs=2)
    followed = run_json("train", job, "--out=followed")["weights_sha256"]
    assert yaml.safe_load(Path("followed/job.yaml").read_text())["model"]["layer_norm_eps"] == 0.1
    own = "--set=model.layer_norm_eps=1e-6"
    run("train", job, own, "--set=max_steps=1", "--out=run")
    resumed = run_json("train", job, "--resume=run")["weights_sha256"]
    assert resumed == run_json("train", job, own)["weights_sha256"] != followed


@full
@pytest.mark.parametrize(
    ("name", "arch"),
    [("microsoft/resnet-50", "resnet50"), ("google/vit-base-patch16-224", "vit_b_16")],
)
def test_a_published_model(real_hub, name, arch):
    images = [Image.open(file) for file, _ in write_classes("data", 1, size=(50, 40))]
    for number, folder in enumerate(sorted(Path("data").iterdir())):
        folder.rename(f"data/{number}")
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")
    assert_is_the_peer(arch, lambda images: model(images).logits, inputs.pixel_values, name)


@full
def test_id2label_names_the_outputs_of_a_model_of_transformers(images):
    folders = sorted(Path("data").iterdir())
    names = [folder.name for folder in reversed(folders)]
    config = transformers.ResNetConfig(id2label=dict(enumerate(names)), **RESNET18)
    model = transformers.ResNetForImageClassification(config)
    model.classifier[1].bias.data[0] = 1e6
    model.save_pretrained("saved")
    job = hub_job()
    small = "--set=data.transforms=[resize: [32, 32]]"
    report = run_json("evaluate", job, small)
    assert [it["class"] for it in report["classes"] if it["accuracy"] == 1] == names[:1]
    shutil.move(folders[0], "data/unknown")
    assert '"unknown"' in run("evaluate", job, small, code=2).stderr
    assert names[0] in run("predict", job, small, next(folders[1].iterdir())).stdout.split()


def test_a_backbone_gets_a_head_and_its_run_can_be_repeated(images):
    model, _ = save_timm("mobilenetv2_100", images, classes=0)
    small = "--set=data.transforms=[resize: [32, 32]]"
    done = run("train", hub_job(optimizer={"lr": 0}), small, "--out=run", "--json")
    assert "classifier.1.weight" in done.stderr
    ours = load_file("run/model.safetensors")
    assert ours["classifier.1.weight"].shape == (3, 1280)
    assert torch.equal(ours["features.18.0.weight"], model.conv_head.weight)
    again = run_json("train", "run/job.yaml")
    assert again["weights_sha256"] == json.loads(done.stdout)["weights_sha256"]
    assert "holds a mobilenet_v2, but model.arch is resnet18" in refusal(
        "train", "job.yaml", "--set=model.arch=resnet18"
    )


VIT = {"model_type": "vit", "num_channels": 3}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnet50d"}, 'nothing that computes timm\'s "resnet50d"'),
        ({"architecture": "resnet18", "global_pool": "max"}, 'global_pool: "max" is not'),
        ({"architecture": "resnet18", "model_args": {"act_layer": "gelu"}}, "model_args.act_layer"),
        ({"architecture": 18}, "architecture: has the wrong type"),
        (VIT | {"model_type": "dinov2"}, 'model_type: "dinov2" is not supported'),
        (VIT | {"num_hidden_layers": 11}, "num_hidden_layers: is 11, not 12 as in vit_b_16"),
        (VIT | {"hidden_act": "relu"}, 'hidden_act: "relu" is not'),
        (VIT | {"layer_norm_eps": 0}, "layer_norm_eps: must be above 0"),
        (VIT | {"use_rope": True}, "use_rope: is not supported"),
        (VIT | {"model_type": "resnet", "downsample_in_bottleneck": True}, "downsample_in_bottle"),
        (VIT | {"model_type": "swin", "window_size": 12}, "window_size: 12 is not"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_what_the_zoo_does_not_compute_is_refused_by_name(images, config, message):
    Path("saved").mkdir()
    Path("saved/config.json").write_text(json.dumps(config))
    line = refusal("train", hub_job())
    assert "model.pretrained" in line
    assert message in line


def test_projections_that_cannot_be_joined_are_refused(images):
    Path("saved").mkdir()
    Path("saved/config.json").write_text(json.dumps(VIT))
    tensors = {"blocks.0.attn.query.bias": torch.ones(2), "blocks.0.attn.key.bias": torch.ones(3)}
    save_file(tensors, "saved/model.safetensors")
    assert 'lacks a "blocks.0.attn.key.bias"' in run("train", hub_job(), code=2).stderr
