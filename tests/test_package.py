"""What `./dev package` makes, used where there is no build environment."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from tests.conftest import OUTSIDE
from tests.harness import ROOT, result, run_json, write_job
from tests.manual import blocks, page

pytestmark = pytest.mark.usefixtures("network")
ENVIRONMENTS = Path(sys.prefix).parent


def without_environments(*command):
    hide = f"mount -t tmpfs none '{ENVIRONMENTS}'; mount -t tmpfs none '{ROOT}'; exec \"$@\""
    hidden = ["unshare", "--map-root-user", "--mount", "sh", "-ec", hide, "sh", *map(str, command)]
    variables = os.environ | {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    return json.loads(subprocess.check_output(hidden, env=variables, timeout=300))


def installed(folder, *requirements, **variables):
    """A fresh virtual environment. pip may need this machine's way to its packages."""
    outside = {name: value for name, value in OUTSIDE.items() if name != "PYTHONPATH"} | variables
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True, timeout=60)
    pip = [sys.executable, "-m", "pip", "--python", f"{folder}/bin/python", "install", "--quiet"]
    subprocess.run([*pip, *requirements], check=True, env=outside, timeout=1800)
    return Path(folder, "bin").absolute()


def gpu_finding(command, library):
    """What `train` says of a GPU, and the libraries that it has loaded. The driver is not asked."""
    variables = {"LOCKSTEP_CUDA_LIBRARY": str(library), "CUDA_VISIBLE_DEVICES": ""}
    variables = os.environ | variables | {"LD_DEBUG": "libs"}
    ended = subprocess.run(
        [*command, "--set=device=cuda"], env=variables, capture_output=True, text=True, timeout=120
    )
    loaded = map(Path, re.findall(r"calling init: (.*)", ended.stderr))
    return re.sub(r"(?m)^\s*\d+:\t.*\n", "", ended.stderr), {it.name: it.parent for it in loaded}


def check_it_finds_nvidias_wheels(venv, job):
    """Their stand-ins have the real wheels' layout, and links to the toolkit's libraries."""
    (site,) = venv.parent.glob("lib/python3.*/site-packages")
    library = site / "lockstep/_program/lib/liblockstep_cuda.so"
    if not library.exists():
        return
    built = ROOT / "bazel-bin/ops/cuda/liblockstep_cuda.so"
    linked = subprocess.check_output(["ldd", built], text=True, timeout=60)
    toolkit = {name: Path(file) for name, file in re.findall(r"(\S+) => (/\S+)", linked)}
    expected = {}
    for name, wheel, folder in (
        ("libcudnn.so.9", "nvidia_cudnn_cu13", "cudnn"),
        ("libcublasLt.so.13", "nvidia_cublas", "cu13"),
        ("libnvrtc.so.13", "nvidia_cuda_nvrtc", "cu13"),
        ("libnccl.so.2", "nvidia_nccl_cu13", "nccl"),
    ):
        (site / f"{wheel}-1.dist-info").mkdir()
        (site / f"{wheel}-1.dist-info/METADATA").write_text(f"Name: {wheel}\nVersion: 1\n")
        if name in toolkit:
            expected[name] = site / "nvidia" / folder / "lib"
            expected[name].mkdir(parents=True, exist_ok=True)
            (expected[name] / name).symlink_to(toolkit[name])
    command = [venv / "lockstep", "train", job]
    said, loaded = gpu_finding(command, library)
    assert len(expected) >= 3 and expected.items() <= loaded.items(), said

    lacking = library.with_name("lacking.so")
    lacking.write_bytes(library.read_bytes().replace(b"libcudnn.so.9", b"libcudnn.so.0"))
    said, _ = gpu_finding(command, lacking)
    assert "needs cuDNN 9.13 or later" in said and "the extra `cuda`" in said


def check_it_fits_a_module(venv):
    """The manual's first example. PyTorch is borrowed from the tests' own Python."""
    (site,) = venv.parent.glob("lib/python3.*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    script = blocks(page("fit"), "python")[0]
    script += "assert '/site-packages/' in lockstep.__file__ and run.eval.loss < 0.1"
    variables = os.environ | {"PATH": "/usr/bin:/bin"}
    subprocess.run([venv / "python", "-c", script], check=True, env=variables, timeout=300)
    (site / "borrowed.pth").unlink()


# One test, since pytest's processes would each make the packages again.
@pytest.mark.plain_build
@pytest.mark.full
def test_the_archive_and_the_wheels_work_on_their_own(cluster, real_data, monkeypatch):
    subprocess.run(
        [ROOT / "dev", "package", Path("dist").absolute()], check=True, env=OUTSIDE, timeout=900
    )
    monkeypatch.delenv("PYTHONPATH")
    job = write_job("job.yaml")
    expected = result(run_json("train", job))
    with tarfile.open(next(Path("dist").glob("*.tar.gz"))) as archive:
        archive.extractall("some where", filter="data")
    (home,) = Path("some where").iterdir()
    for file in set(home.rglob("*.md")) - set(home.glob("licenses/**/*.md")):
        prose = re.sub(r"```.*?```", "", file.read_text(), flags=re.S)
        for link in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (file.parent / link).exists(), (file, link)
    (wheel,) = Path("dist").glob("lockstep_trainer-*-manylinux_2_2[0-8]_*.whl")
    summary = without_environments(home / "bin/lockstep", "train", job, "--workers", 2, "--json")
    assert (result(summary), summary["transport"]) == (expected, "shared memory")

    cluster.add("worker")
    script = (
        "import lockstep; it = lockstep.Client(); job = it.wait(it.submit('job.yaml').id);"
        "it.fetch(job.id, 'fetched'); print(job.weights_sha256)"
    )
    client = installed("client", *Path("dist").glob("*-any.whl"))
    printed = subprocess.check_output([client / "python", "-c", script], text=True, timeout=120)
    assert printed.strip() == expected[0]
    whole = installed("whole", wheel)
    command = [whole / "lockstep", "train", job, "--workers", "2", "--json"]
    assert result(json.loads(subprocess.check_output(command, timeout=120))) == expected
    check_it_finds_nvidias_wheels(whole, job)
    check_it_fits_a_module(whole)
    # The wheel's own Python tokenises.
    Path("text.txt").write_text("to be or not to be\n" * 99)
    text = [home / "examples/gpt_shakespeare.yaml", "--set=data.path=text.txt", "--set=device=cpu"]
    command = [whole / "lockstep", "train", *text, "--json"]
    variables = os.environ | {"PATH": "/usr/bin:/bin"}
    assert json.loads(subprocess.check_output(command, env=variables, timeout=120))["steps"] == 3

    real_data("mnist")
    example = [home / "examples/mnist_mlp.yaml", "--set", "device=cpu", "--json"]
    assert without_environments(home / "bin/lockstep", "train", *example)["eval"]["top1"] > 0.92


@pytest.fixture
def git_url(monkeypatch):
    """Of a repository that has this checkout's files as they are now."""
    monkeypatch.delenv("PYTHONPATH")
    repository = Path("lockstep.git").absolute()
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "--all"], ["commit", "--no-verify", "--message=All"]):
        subprocess.run([*git, *command], check=True, capture_output=True, cwd=ROOT, timeout=120)
    return f"git+file://{repository}#subdirectory=python"


@pytest.mark.plain_build
@pytest.mark.full
def test_pip_builds_the_program_from_a_git_url(git_url):
    job = write_job("job.yaml")
    servers = set(ENVIRONMENTS.glob("bazel-*/share/bazel/*/server"))
    venv = installed("whole", git_url)
    assert set(ENVIRONMENTS.glob("bazel-*/share/bazel/*/server")) == servers
    command = [venv / "lockstep", "train", job, "--workers=2", "--json"]
    variables = os.environ | {"PATH": "/usr/bin:/bin"}
    trained = json.loads(subprocess.check_output(command, env=variables, timeout=120))
    assert result(trained) == result(run_json("train", job))
    subprocess.run([venv / "python", "-c", "import pyarrow, tokenizers"], check=True, timeout=60)


def test_pip_installs_the_client_alone_on_request(git_url, cluster):
    client = installed("client", git_url, LOCKSTEP_CLIENT_ONLY="1")
    write_job("job.yaml")
    script = "import lockstep; print(lockstep.Client().submit('job.yaml').state)"
    assert subprocess.check_output([client / "python", "-c", script], timeout=120) == b"QUEUED\n"
    assert not list(Path("client").glob("lib/*/site-packages/lockstep/_program"))
