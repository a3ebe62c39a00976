"""What the manual says of the code."""

import re
import subprocess
from functools import cache
from pathlib import Path

import grpc
import pytest
import yaml

from lockstep import _api
from tests.harness import (
    FOR_EVER,
    ROOT,
    gets_further,
    random_split,
    run,
    run_json,
    write_idx,
    write_job,
)
from tests.manual import PAGES, Reader, blocks, first_column, page
from tests.pictures import picture, write_classes
from tests.probe import probe_tensors

MODELS = page("models")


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
    job = yaml.safe_load(blocks(MODELS, "yaml")[-1])
    job |= {"data": "generated_digits", "optimizer": {"kind": "adamw", "lr": 3e-3}}
    Path("job.yaml").write_text(
        yaml.safe_dump(job | {"max_steps": 150, "eval": {"max_batches": 9}})
    )
    assert run_json("train", "job.yaml")["eval"]["top1"] > 0.4


def test_the_example_of_fit_learns(fit):
    names = {}
    exec(blocks(page("fit"), "python")[0], names)
    assert names["run"].eval.loss < 0.1


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(text):
        headings = re.findall(r"^#+ (.*)", text, re.M)
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}

    linked = set()
    for source in PAGES:
        prose = re.sub(r"```.*?```", "", source.read_text(), flags=re.S)
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            file = (source.parent / target).resolve() if target else source
            assert file.exists(), f"{source.name}: {target}"
            assert not anchor or anchor in anchors(file.read_text()), f"{source.name}: #{anchor}"
            linked.add((source, file))
    assert all((PAGES[0], it) in linked for it in PAGES[1:])


@cache
def flags_by_command():
    script = run("completion", "fish").stdout.splitlines()
    commands = [line.split(" -a ")[1].split()[0] for line in script if " -a " in line]
    usages = {name: run(name, "--help").stdout.partition("EXAMPLES:")[0] for name in commands}
    return {name: set(re.findall(r"--[a-z-]+", usage)) for name, usage in usages.items()}


def test_the_manual_has_every_command_and_flag_and_no_others():
    flags = flags_by_command()
    listed = first_column(page("command-line"), "Command")
    assert {code.split()[0] for code in listed} == set(flags)
    manual = "".join(it.read_text() for it in PAGES).replace("\\\n", "")
    assert set.union(*flags.values()) <= set(re.findall(r"--[a-z-]+", manual))
    for command, rest in re.findall(r"(?:`|^|cli/)lockstep ([a-z]+)([^`\n#]*)", manual, re.M):
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags.get(command, set()), command + rest


def test_the_table_of_summary_fields_is_complete():
    documented = first_column(page("command-line"), "Summary field")
    assert sorted(documented) == sorted(run_json("train", write_job("job.yaml")))


def test_the_table_of_series_has_those_of_a_running_cluster(cluster):
    nodes = [cluster.coordinator, cluster.add("worker"), cluster.add("server")]
    run("submit", write_job("job.yaml", sync={"mode": "async"}), *FOR_EVER)
    gets_further("1")
    documented = set()
    for row in page("monitoring").split("| From | Series |\n")[1].split("\n\n")[0].splitlines()[1:]:
        prefix = "".join(re.findall(r"after `(\w+)`", row.split("|")[1]))
        documented |= {prefix + it for it in re.findall(r"`(\w+)[^`]*`", row.split("|")[2])}
    names = {key[0].removeprefix("lockstep_") for node in nodes for key in node.metrics()}
    served = {re.sub("_(bucket|count|sum)$", "", name) for name in names}
    assert served <= documented


def test_each_setting_for_a_pytorch_flag_is_accepted(cluster):
    text = page("from-pytorch")
    job = blocks(text, "yaml")[0].encode()
    settings = re.findall(r"`--set '?([a-z].*?)'?`", text)
    assert len(settings) > 25
    with grpc.insecure_channel(cluster.coordinator.address) as channel:
        read = _api.method(channel, "JobService.ReadJobFile")
        for setting in settings:
            request = _api.message("ReadJobFileRequest", contents=job, settings=[setting])
            read(request, timeout=60, metadata=cluster.coordinator.metadata)


@pytest.fixture
def small_mnist(monkeypatch):
    write_idx("sets/mnist", random_split(128, size=28))
    monkeypatch.setenv("LOCKSTEP_DATA_DIR", str(Path("sets").absolute()))


def test_the_commands_for_one_machine_run_as_written(start, small_mnist):
    reader = Reader(start)
    Path("job.yaml").write_text(blocks(page("README"), "yaml")[0])
    reader.type(blocks(page("README"), "sh")[1])
    reader.type(blocks(page("models"), "sh")[0])
    assert Path("trained.onnx").exists()
    hashes = re.findall(r"\b[0-9a-f]{12,}", reader.type(blocks(page("guarantee"), "sh")[0]))
    assert len(hashes) == 2 and hashes[0] == hashes[1]
    Path("run").rename("earlier")
    assert reader.type(blocks(page("verify"), "sh")[0]).count("give the recorded states") == 2
    assert "The best is in" in reader.type(blocks(page("tracking"), "sh")[-1].strip() + " --local")


def test_the_commands_for_pictures_run_as_written(start, real_hub):
    reader = Reader(start)
    write_classes("photos", 2, size=(80, 70), extension="jpg")
    picture("red", 99, (80, 70)).save("new.jpg")
    assert "new.jpg" in reader.type(blocks(page("README"), "sh")[2])


def test_the_commands_for_a_cluster_run_as_written(network, start, small_mnist):
    reader = Reader(start, network.hub)
    for block in blocks(page("cluster"), "sh"):
        reader.type(block)
    assert Path("run/model.safetensors").exists()
    assert "SUCCEEDED" in reader.type(blocks(page("api"), "sh")[0].split("\n\n")[0])
    reader.close_terminals()


def test_the_commands_for_a_secured_cluster_run_as_written(network, start):
    _, via = network.add_machine(shares_files=True)
    Path("hosts").write_text("127.0.0.1 localhost head\n")
    subprocess.run([*via, "mount", "--bind", "hosts", "/etc/hosts"], check=True, timeout=30)
    reader = Reader(start, via)
    reader.type(blocks(page("security"), "sh")[0])
    assert reader.type(blocks(page("api"), "sh")[0].split("\n\n")[1]).strip() == "{}"
    reader.close_terminals()
