"""What the manual says of the code."""

import re
import subprocess
from functools import cache
from pathlib import Path

import grpc
import pytest
import yaml

import lockstep
from lockstep import _api
from tests.harness import (
    FOR_EVER,
    ROOT,
    closed_port,
    gets_further,
    random_split,
    run,
    run_json,
    write_idx,
    write_job,
)
from tests.manual import PAGES, Reader, blocks, first_column, page
from tests.probe import probe_tensors
from tools import reference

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


def test_the_generated_pages_are_up_to_date():
    stale = [file.name for file, text in reference.pages().items() if file.read_text() != text]
    assert not stale, "run ./dev docs"


def test_the_table_of_keys_is_replaced_and_nothing_else():
    table = run("keys").stdout.strip()
    outdated = table.replace("| `epochs` |", "| `eras` |")
    before, after = "| Key | Meaning |\n|---|---|\n\n", "\n\n| Another | table |\n"
    assert outdated != table
    assert reference.with_table_of_keys(before + outdated + after) == before + table + after


def test_the_references_have_every_public_name():
    headings = set(re.findall(r"^#+ (?:class )?(.*)", page("python-api") + page("grpc-api"), re.M))
    for name in lockstep.__all__:
        members = [it for it in vars(getattr(lockstep, name)) if not it.startswith("_")]
        assert {name, *(f"{name}.{it}" for it in members)} <= headings
    source = (ROOT / "proto/lockstep/v1/coordinator.proto").read_text()
    assert set(re.findall(r"rpc (\w+)", source.partition("service NodeService")[0])) <= headings


def quoted_errors():
    return [line for block in blocks(page("errors"), "text") for line in block.splitlines()]


def test_each_quoted_error_is_in_the_source():
    folders = "base", "cli", "coordinator", "data", "history", "job", "model", "ops", "rpc"
    files = [it for name in (*folders, "train", "worker") for it in (ROOT / name).rglob("*.cc")]
    files += (ROOT / "python/lockstep").rglob("*.py")
    code = "".join(it.read_text() for it in files if not it.stem.endswith("_test"))
    # Joins the literals that a message is split into.
    code = re.sub(r'",?\s+f?"', "", code)
    # A message is put together from its caller's prefix, its cause and its remedy.
    parts = [it for error in quoted_errors() for it in re.split(r"<[a-z ]+>|[:;] ", error)]
    assert len(parts) > 100
    assert [it for it in parts if it.strip(" ,'()") not in code] == []


def test_the_usual_mistakes_print_the_quoted_errors(cluster, monkeypatch):
    patterns = [re.sub(r"<[a-z\\ ]+>", ".+", re.escape(it)) for it in quoted_errors()]
    job = write_job("job.yaml")
    run("train", job, "--out", "run")
    run("credentials", "secrets", "--user", "alice")
    Path("secrets/admin.json").chmod(0o644)
    Path("empty").mkdir()
    with closed_port() as nowhere:
        mistakes = [
            ("train", job, "--set", "epocs=3"),
            ("train", job, "--memory", "1MiB"),
            ("train", job, "--set", "optimizer={kind: sgd, lr: 1e30}"),
            ("train", job, "--set", "model.layers=[flatten, linear: 5]"),
            ("train", job, "--set", "model.layers=[linear: 10]"),
            ("train", job, "--out", "run", "--set", "seed=5"),
            ("train", job, "--resume", "run", "--set", "batch_size=8"),
            ("train", job, "--resume", "empty"),
            ("jobs", "--coordinator", nowhere),
            ("jobs", "--credentials", "secrets/alice.json"),
            ("jobs", "--credentials", "secrets/alice.token"),
            ("jobs", "--credentials", "secrets/admin.json"),
            ("coordinator", "--listen", ":0", "--http", ":0", "--state", "state"),
            ("coordinator", "--listen", cluster.coordinator.address, "--state", "other"),
            ("worker", "--listen", "0.0.0.0:0"),
            ("worker", "--credentials", "secrets/alice.json"),
        ]
        printed = [run(*it, code=(1, 2), timeout=60).stderr for it in mistakes]
    monkeypatch.setenv("LOCKSTEP_TOKEN", "wrong")
    for error in [*printed, run("jobs", code=(1, 2)).stderr]:
        assert any(re.search(it, error) for it in patterns), error


@cache
def flags_by_command():
    script = run("completion", "fish").stdout.splitlines()
    commands = [line.split(" -a ")[1].split()[0] for line in script if " -a " in line]
    usages = {name: run(name, "--help").stdout.partition("EXAMPLES:")[0] for name in commands}
    return {name: set(re.findall(r"--[a-z-]+", usage)) for name, usage in usages.items()}


def test_the_manual_lists_every_command_and_gives_each_only_its_own_flags():
    flags = flags_by_command()
    listed = first_column(page("command-line"), "Command")
    assert {code.split()[0] for code in listed} == set(flags)
    manual = "".join(it.read_text() for it in PAGES).replace("\\\n", "")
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
        prefix = "".join(re.findall(r"the prefix `(\w+)`", row.split("|")[1]))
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


@pytest.mark.parametrize("name", ["guarantee", "sync"])
def test_the_commands_that_should_give_one_hash_do(start, small_mnist, name):
    hashes = re.findall(r"\b[0-9a-f]{12,}", Reader(start).type(blocks(page(name), "sh")[0]))
    assert len(hashes) == 2 and hashes[0] == hashes[1]


def test_the_commands_that_look_into_a_run_run_as_written(start, small_mnist):
    reader = Reader(start)
    assert "optimizer.lr" in reader.type(blocks(page("tracking"), "sh")[0])
    assert "The best is in" in reader.type(blocks(page("tracking"), "sh")[-1].strip() + " --local")
    assert reader.type(blocks(page("verify"), "sh")[0]).count("give the recorded states") == 2
    Path("run").rename("verified")
    reader.type(blocks(page("checkpoints"), "sh")[0])
    assert "resuming from step" in reader.stderr
    Path("run").rename("resumed")
    for block in blocks(page("debugging"), "sh"):
        reader.type(block)
    assert Path("run/step-3.png").exists()


def test_the_commands_for_a_cluster_run_as_written(network, start, small_mnist):
    reader = Reader(start, network.hub)
    for block in blocks(page("cluster"), "sh"):
        reader.type(block)
    assert Path("run/model.safetensors").exists()
    assert "SUCCEEDED" in reader.type(blocks(page("api"), "sh")[0])
    assert 'slots{state="idle"} 2' in reader.type(blocks(page("monitoring"), "sh")[0])
    reader.close_terminals()


def test_the_commands_for_a_secured_cluster_run_as_written(network, start):
    _, via = network.add_machine(shares_files=True)
    Path("hosts").write_text("127.0.0.1 localhost head\n")
    subprocess.run([*via, "mount", "--bind", "hosts", "/etc/hosts"], check=True, timeout=30)
    reader = Reader(start, via)
    for block in blocks(page("security"), "sh"):
        reader.type(block)
    assert reader.type(blocks(page("api"), "sh")[1]).strip() == "{}"
    reader.close_terminals()
