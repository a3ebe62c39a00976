"""Segmentation's data, loss, metrics and predictions, with a model of two convolutions."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn import metrics
from torch.nn import functional

from tests.arrays import assert_same_logits, exported_output
from tests.harness import refusal, result, run, run_json
from tests.masks import IMAGES, INPUTS, MASKS, PALETTE, mask_job, twin, write_pairs
from tests.torch_steps import assert_same_update


def cross_entropy_and_dice(logits, dice=1, class_weights=None, label_smoothing=0.0):
    masks = torch.from_numpy(MASKS).long()
    weight = torch.tensor(class_weights).double() if class_weights else None
    options = {"ignore_index": 255, "label_smoothing": label_smoothing}
    truths = functional.one_hot(masks, 256)[..., :3].permute(0, 3, 1, 2)
    shares = logits.softmax(1) * (masks != 255)[:, None]
    overlaps = (2 * (shares * truths).sum((2, 3)) + 1) / ((shares + truths).sum((2, 3)) + 1)
    return functional.cross_entropy(logits, masks, weight, **options) + dice * (1 - overlaps.mean())


@pytest.mark.parametrize(
    "loss", [{}, {"dice": 0}, {"dice": 2, "class_weights": [1, 3, 0.5], "label_smoothing": 0.1}]
)
def test_the_loss_is_that_of_the_whole_batch(loss):
    module = twin()
    start = {name: it.clone() for name, it in module.state_dict().items()}
    summary = run_json("train", mask_job(write_pairs(), loss=loss), "--out=run")
    theirs = cross_entropy_and_dice(module(INPUTS), **loss)
    theirs.backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    assert summary["train_loss"] == pytest.approx(theirs.item(), rel=1e-5)
    assert_same_update(start, load_file("run/model.safetensors"), module.state_dict(), 1e-3)


def test_it_learns_from_crops_and_is_scored_and_used_on_whole_images():
    crops = {"train_transforms": [{"random_crop": 6}]}
    job = mask_job(write_pairs(masks=PALETTE[MASKS]), crops, epochs=4, eval={"batch_size": 2})
    alone = run_json("train", job, "--out=run")
    assert result(run_json("train", job, "--workers=3")) == result(alone)
    assert result(run_json("train", job, "--workers=2", "--servers=1")) == result(alone)
    module = twin()
    module.load_state_dict(load_file("run/model.safetensors"))
    assert_same_logits(exported_output("run", INPUTS), module(INPUTS))
    guesses = module(INPUTS).argmax(1).numpy()
    pixels = MASKS[MASKS != 255], guesses[MASKS != 255]
    assert alone["eval"]["miou"] == pytest.approx(metrics.jaccard_score(*pixels, average="macro"))
    assert alone["eval"]["dice"] == pytest.approx(metrics.f1_score(*pixels, average="macro"))

    Image.fromarray(IMAGES[0, :5]).save("strip.bmp")
    answers = run_json("predict", "run", "pairs/images", "strip.bmp", "--out=found")
    found = {Path(it["file"]).stem: np.array(Image.open(it["mask"])) for it in answers}
    assert (np.stack([found[str(index)] for index in range(7)]) == PALETTE[guesses]).all()
    assert (found["strip"] == PALETTE[module(INPUTS[:1, :, :5]).argmax(1)[0]]).all()
    assert "will not write" in refusal("predict", "run", "strip.bmp", "--out=found")
    assert "--out" in refusal("predict", "run", "strip.bmp")


def test_a_mask_comes_back_at_its_images_size():
    run("train", mask_job(write_pairs(), {"transforms": [{"resize": [5, 7]}]}), "--out=run")
    (answer,) = run_json("predict", "run", "pairs/images/0.png", "--out=found")
    mask = np.array(Image.open(answer["mask"]))
    assert mask.shape == (10, 14)
    assert (mask[::2, ::2] == mask[1::2, 1::2]).all()
    assert {0, 1, 2} >= set(mask.flat) != {mask[0, 0]}


def test_the_usual_layouts_give_the_same_result():
    shades = np.array([0, 10, 20, *[255] * 253], np.uint8)[MASKS]
    clean = result(run_json("train", mask_job(write_pairs())))
    for root in (
        write_pairs("a", "Image/{}.PNG", "Label/{}_mask.bmp"),
        write_pairs("b", "all/train/imgs/{}.png", "all/train/masks/{}.tif", shades),
        write_pairs("c", "images/training/{}.png", "annotations/training/{}.png"),
        write_pairs("d", "train_images/{}.png", "train_masks/{}.png"),
    ):
        assert result(run_json("train", mask_job(root))) == clean, root


def test_a_validation_folder_is_evaluated_on():
    write_pairs("pairs/train")
    write_pairs("pairs/val")
    for folder in ("images", "masks"):
        Path(f"pairs/val/{folder}/0.png").unlink()
    assert run_json("train", mask_job("pairs", {"holdout": 0.5}))["eval"]["samples"] == 6


def test_masks_of_0_and_255_are_refused_where_255_is_ignored():
    binary = write_pairs("binary", masks=np.uint8(255) * (MASKS == 1))
    job = mask_job(write_pairs(), {"eval_path": binary})
    assert "have only the levels 0 and 255" in refusal("train", job)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": "masks/x{}.png"}, "0.png: has no mask of the same name"),
        ({"mask": "masks/{}.jpg"}, "JPEG blurs"),
        ({"mask": "other/{}.png"}, "has no mask"),
        ({"masks": IMAGES}, "resized with smoothing"),
        ({"masks": IMAGES[..., 0]}, "resized with smoothing"),
        ({"masks": (MASKS % 255).astype(np.uint16)}, "only one class"),
        ({"masks": MASKS % 2}, "ends in 3 scores, but the data has 2 classes"),
    ],
)
def test_bad_masks_are_refused(options, message):
    assert message in refusal("train", mask_job(write_pairs(**options)))
