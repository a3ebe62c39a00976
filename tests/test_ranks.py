"""One `lockstep train` on each machine, started by hand or by a real Slurm."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bench.machines import HUB_ADDRESS
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    ROOT,
    THREE_CLASSES,
    program,
    refusal,
    result,
    run,
    run_json,
    wait_until,
    write_job,
)
from tests.test_tables import houses, save, table_job


@pytest.mark.parametrize("way", ["flags", "variables"])
def test_ranks_on_three_machines_give_a_lone_workers_bits(network, start, way):
    job = write_job("job.yaml", sync={"kind": "parameter_server"} if way == "flags" else {})
    machines = [network.add_machine(shares_files=True) for _ in range(3)]
    host = f"10.77.0.{machines[0][0]}"
    run("credentials", "secrets")
    ranks = []
    for rank, (_, via) in reversed(list(enumerate(machines))):
        command = [LOCKSTEP, "train", job, "--json", "--threads", 1]
        if way == "flags":
            command += ["--rank", rank, "--world-size", 3, "--dist-url", f"tcp://{host}:29500"]
            variables = {}
        else:
            variables = {
                "RANK": str(rank),
                "WORLD_SIZE": "3",
                "XDG_STATE_HOME": f"{Path.cwd()}/{rank}",
            }
            variables |= {"MASTER_ADDR": host, "MASTER_PORT": "29500"}
            variables["LOCKSTEP_CREDENTIALS"] = Path("secrets/cluster.json").read_text()
        ranks.append(start(*via, *command, env=os.environ | variables, stdout=subprocess.PIPE))
    printed = [rank.communicate(timeout=120)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0, 0]
    assert printed[:2] == ["", ""]
    summary = json.loads(printed[2])
    assert (summary["workers"], result(summary)) == (3, result(run_json("train", job)))
    shared = [file.stat().st_mode & 0o777 for file in Path().rglob("ranks-*")]
    assert shared == ([0o600] if way == "flags" else [])


def test_ranks_that_do_not_add_up_are_refused():
    job = write_job("job.yaml")
    assert "--world-size" in refusal("train", job, "--rank", 1)
    assert "from 0 to 1" in refusal("train", job, "--rank", 2, "--world-size", 2)
    assert "--dist-url" in refusal("train", job, "--rank", 1, "--world-size", 2)


def test_tasks_with_jobs_of_their_own_train_apart(network, start, monkeypatch):
    job = write_job("job.yaml")
    alone = {
        result(run_json("train", job, "--set", f"seed={seed}", "--out", seed))[0] for seed in "01"
    }
    for name, value in {
        "JOB_ID": 7,
        "STEP_ID": 0,
        "STEP_NUM_TASKS": 2,
        "STEP_NODELIST": "localhost",
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))

    def exits(*flags):
        command = [*network.hub, LOCKSTEP, "train", job, *flags, "--set"]
        tasks = [start(*command, f"seed={k}", env=os.environ | {"SLURM_PROCID": k}) for k in "01"]
        return [task.wait(timeout=120) for task in tasks]

    assert exits("--world-size", 2) == [0, 2]
    assert exits() == [0, 0]
    summaries = Path("runs").glob("job-slurm-7-*/summary.json")
    assert {json.loads(file.read_text())["weights_sha256"] for file in summaries} == alone


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--set=model.weights=run/{}.safetensors", 0),
        ("--set=model.weights={}.safetensors", 2),
        pytest.param("--resume={}.safetensors", 2, marks=pytest.mark.full),
    ],
    ids=["same", "weights", "resume"],
)
def test_ranks_compare_what_they_start_from_by_its_contents(network, start, flag, code):
    job = write_job("job.yaml", **THREE_CLASSES, checkpoint={"every_steps": 1})
    run("train", job, "--out=run")
    for rank in (0, 1):
        shutil.copy("run/model.safetensors", f"run/{rank}.safetensors")
        shutil.copy(f"run/checkpoints/step-{3 + rank:08}.safetensors", f"{rank}.safetensors")
    command = *network.hub, LOCKSTEP, "train", job, "--world-size=2", "--dist-url=localhost:29500"
    ranks = [start(*command, f"--rank={rank}", flag.format(rank)) for rank in (0, 1)]
    assert [rank.wait(timeout=120) for rank in ranks] == [0, code]


def test_a_batch_script_finds_its_folder_again_and_another_job_does_not(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    job = write_job("job.yaml", **THREE_CLASSES)
    steps = run_json("train", job)["steps"]
    again = run_json("train", job, "--set=log.every_steps=3")
    assert again["resumed_from_step"] == steps
    assert len(list(Path("runs").glob("job-slurm-7-*"))) == 1
    assert not run_json("train", job, "--set=profile=true").get("resumed_from_step")


def test_a_batch_script_keeps_its_runs_on_files_that_it_changes(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    job = table_job()
    summaries = []
    for rows in 40, 50, 40:
        save(houses(rows))
        summaries.append(run_json("train", job))
    assert [bool(it.get("resumed_from_step")) for it in summaries] == [False, False, True]
    kept = [json.loads(it.read_text()) for it in Path("runs").glob("job-slurm-7-*/summary.json")]
    assert sorted(it["weights_sha256"] for it in kept) == sorted(
        it["weights_sha256"] for it in summaries[:2]
    )


def test_ranks_with_caches_of_their_own_resume_a_table(network, start):
    save(houses())
    job = table_job(workers={"min": 2, "max": 2})
    run("train", job, "--out=run", "--set=epochs=1")
    command = *network.hub, LOCKSTEP, "train", job, "--world-size=2", "--dist-url=localhost:29500"
    ranks = [
        start(
            *command,
            f"--rank={rank}",
            f"--resume={folder}",
            env=os.environ | {"LOCKSTEP_CACHE_DIR": f"{Path.cwd()}/cache-{rank}"},
        )
        for rank, folder in enumerate(["run", "not-shared"])
    ]
    assert [rank.wait(timeout=120) for rank in ranks] == [0, 0]
    assert json.loads(Path("run/summary.json").read_text())["resumed_from_step"] > 0


SLURM_CONF = """
ClusterName=test
SlurmctldHost=head({hub})
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
PluginDir={plugins}
PlugStackConfig={folder}/none
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/head.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=node[02-03] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(network, start, monkeypatch, tmp_path_factory):
    """Gives a function that runs one of Slurm's commands."""
    munged, slurmctld, slurmd = map(program, ["munged", "slurmctld", "slurmd"])
    if os.getuid() != 0:
        pytest.skip("Slurm's daemons need root")
    (plugins,) = Path(slurmd).parent.parent.glob("**/lib/*/slurm-wlm")
    # A socket's path must be short.
    folder = tmp_path_factory.mktemp("s")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(hub=HUB_ADDRESS, **locals()))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    hosts = f"127.0.0.1 localhost\n10.77.0.2 node02\n10.77.0.3 node03\n{HUB_ADDRESS} head\n"
    (folder / "hosts").write_text(hosts)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{LOCKSTEP.parent}:{os.environ['PATH']}")
    files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
    start(*network.hub, munged, "--foreground", "--force", f"--socket={folder}/munge", *files)
    wait_until((folder / "munge").exists)

    def named(name):
        script = f"hostname {name}; mount --bind '{folder}/hosts' /etc/hosts; exec \"$@\""
        return ["unshare", "--uts", "--mount", "sh", "-ec", script, "sh"]

    start(*network.hub, *named("head"), slurmctld, "-D")
    for name in ("node02", "node03"):
        via = network.add_machine(shares_files=True)[1]
        start(*via, *named(name), slurmd, "-D", "-d", program("slurmstepd"))

    def call(*command):
        command = [*network.hub, *named("head"), *map(str, command)]
        return subprocess.check_output(command, text=True, timeout=120).strip()

    wait_until(lambda: call("sinfo", "--noheader", "--format=%T %D") == "idle 2")
    yield call
    # Jobs outlive the daemons.
    call("scancel", "--partition=all")
    wait_until(lambda: not call("squeue", "--noheader"))


def test_srun_gives_a_lone_workers_bits_also_when_requeued(slurm):
    job = write_job("job.yaml")
    summary = json.loads(slurm("srun", "--nodes=2", "lockstep", "train", job, "--json"))
    assert (summary["workers"], result(summary)) == (2, result(run_json("train", job)))

    def training():
        latest = run_json("jobs", "--local")[0]
        return latest["state"] == "RUNNING" and latest["steps"] > 0 and latest

    batch = slurm(
        "sbatch",
        "--parsable",
        "--cpus-per-task=1",
        ROOT / "deploy/slurm/train.sbatch",
        job,
        *FOR_EVER,
    )
    first = wait_until(training)
    # Slurm signals every process of every rank at once.
    slurm("scontrol", "requeue", batch)
    wait_until(lambda: slurm("squeue", "--noheader", "--format=%T") == "PENDING")
    (folder,) = Path("runs").glob(f"job-slurm-{batch}-*")
    stopped_at = int(max(folder.glob("checkpoints/step-*")).stem[5:])
    assert stopped_at >= first["steps"]
    second = wait_until(lambda: (now := training()) and now["steps"] > stopped_at and now)
    assert (second["resumed_from_step"], second["workers"]) == (stopped_at, 2)
    slurm("scontrol", "requeuehold", batch)
    wait_until(lambda: slurm("squeue", "--noheader", "--format=%T") == "PENDING")

    steps = int(max(folder.glob("checkpoints/step-*")).stem[5:])
    assert steps > stopped_at
    cut = (*FOR_EVER, "--set", f"max_steps={steps}")
    resumed = run_json("train", job, *cut, "--resume", folder)
    assert result(resumed) == result(run_json("train", job, *cut))
