"""What the manual says of the code."""

import re
from pathlib import Path

import yaml

from tests.harness import ROOT, run_json
from tests.probe import probe_tensors

MODELS = (ROOT / "docs/models.md").read_text()


def test_the_excerpts_of_the_guide_to_operators_are_in_the_code():
    guide = (ROOT / "docs/adding-an-operator.md").read_text()
    excerpts = re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", guide, re.S | re.M)
    assert len(excerpts) > 10
    for file, code in excerpts:
        assert "".join(code.split()) in "".join((ROOT / file).read_text().split()), file


def test_the_table_of_onnx_operators_is_complete():
    table = MODELS.split("| Kind | Operators |\n|---|---|\n")[1].split("\n\n")[0]
    listed = [name for row in table.splitlines() for name in re.findall(r"\w+", row.split("|")[2])]
    assert sorted(listed) == sorted(probe_tensors("onnx_operators"))


def test_the_example_of_layers_learns():
    job = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", MODELS, re.S)[-1])
    job |= {"data": "generated_digits", "optimizer": {"kind": "adamw", "lr": 3e-3}}
    Path("job.yaml").write_text(
        yaml.safe_dump(job | {"max_steps": 150, "eval": {"max_batches": 9}})
    )
    assert run_json("train", "job.yaml")["eval"]["top1"] > 0.4
