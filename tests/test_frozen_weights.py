"""LoRA's base in 16, 8 and 4 bits."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.harness import FOR_EVER, gets_further, result, run, run_json
from tests.language import chats, load_model, save_model, write_text_job

LORA = {"lora": {"r": 4}}


def nf4_levels():
    """As QLoRA's paper defines them: quantiles of a normal distribution, with an exact zero."""
    edge = 1 - (1 / 32 + 1 / 30) / 2
    quantile = torch.distributions.Normal(0, 1).icdf
    sides = quantile(torch.linspace(edge, 0.5, 9)[:-1]), -quantile(torch.linspace(edge, 0.5, 8))
    return torch.cat(sides).sort().values / sides[0][0]


def rounded(weight, precision):
    blocks = torch.nn.functional.pad(weight.flatten(), (0, -weight.numel() % 64)).view(-1, 64)
    largest = blocks.abs().amax(1, keepdim=True)
    levels = nf4_levels() if precision == "nf4" else torch.arange(-127, 128) / 127
    nearest = levels[(blocks[..., None] / largest[..., None] - levels).abs().argmin(-1)]
    return (nearest * largest).flatten()[: weight.numel()].view_as(weight)


# Shards of few tokens and of many take different kernels. GPT-2's matrices lie transposed.
@pytest.mark.parametrize(
    ("family", "dtype", "settings"),
    [
        ("qwen3", torch.bfloat16, {"shard_size": 11}),
        ("llama", torch.float16, {"shard_size": 1}),
        ("gpt2", torch.bfloat16, {"precision": "bf16"}),
    ],
)
def test_16_bits_give_the_bits_of_a_widened_base_in_less_memory(family, dtype, settings):
    save_model(family, dtype=dtype, **{"n_inner" if family == "gpt2" else "intermediate_size": 136})
    job = write_text_job(family, chats(22), model=LORA, **settings)
    narrow = run_json("train", job, "--out=run")
    wide = run_json("train", job, "--set=model.frozen_precision=fp32", "--out=wide")
    assert (result(narrow), narrow["state_hash"]) == (result(wide), wide["state_hash"])
    assert narrow["training_state_bytes"] < wide["training_state_bytes"]
    prompt = ("--prompt=cat", "--max-tokens=5")
    assert run_json("generate", "run", *prompt) == run_json("generate", "wide", *prompt)


@pytest.mark.parametrize(("precision", "shard_size"), [("int8", 1), ("nf4", 11)])
def test_8_and_4_bits_train_as_the_rounded_weights_would(precision, shard_size):
    save_model("llama", intermediate_size=136)
    model = LORA | {"frozen_precision": precision}
    job = write_text_job("llama", chats(22), model=model, shard_size=shard_size)
    run("export", job, "--hf=rounded")
    given, ours = load_file("base/model.safetensors"), load_file("rounded/model.safetensors")
    for name, weight in given.items():
        expected = rounded(weight, precision) if name.endswith("_proj.weight") else weight
        torch.testing.assert_close(ours[name], expected, atol=1e-6, rtol=1e-5)

    tuned = run_json("train", job, "--out=run")
    assert result(run_json("train", job, "--workers=2")) == result(tuned)
    assert run_json("evaluate", "run")["eval"] == tuned["eval"]
    plain = ("--set=model.pretrained=rounded", "--set=model.frozen_precision=fp32")
    assert result(run_json("train", job, *plain))[1:] == result(tuned)[1:]


def test_a_worker_reads_the_base_where_its_file_lies(cluster):
    save_model("llama", dtype=torch.bfloat16)
    worker = cluster.add("worker")
    run("submit", write_text_job("llama", chats(22), model=LORA), *FOR_EVER)
    gets_further("1")
    mappings = Path(f"/proc/{worker.trainer()}/smaps").read_text()
    base = mappings.partition("-base/model.safetensors")[2]
    assert int(base.partition("Rss:")[2].split()[0]) > 0


def test_an_export_above_its_shard_size_has_an_index():
    model, _ = save_model("llama")
    run("export", write_text_job("llama", chats(11)), "--hf=out", "--max-shard-size=20KB")
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    files = sorted(file.name for file in Path("out").glob("*.safetensors"))
    assert sorted(set(index["weight_map"].values())) == files
    assert files[0] == f"model-00001-of-{len(files):05}.safetensors" != files[-1]
    assert index["metadata"]["total_size"] == 4 * model.num_parameters()
    torch.testing.assert_close(load_model("llama", "out").state_dict(), model.state_dict())
