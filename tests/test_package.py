"""What `./dev package` makes, used where there is no build environment."""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.conftest import OUTSIDE
from tests.harness import ROOT, result, run_json, write_job

pytestmark = pytest.mark.usefixtures("network")
ENVIRONMENTS = Path(sys.prefix).parent


def without_environments(*command):
    hide = f"mount -t tmpfs none '{ENVIRONMENTS}'; mount -t tmpfs none '{ROOT}'; exec \"$@\""
    hidden = ["unshare", "--map-root-user", "--mount", "sh", "-ec", hide, "sh", *map(str, command)]
    variables = os.environ | {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    return json.loads(subprocess.check_output(hidden, env=variables, timeout=300))


def installed(folder, *requirements):
    """A fresh virtual environment. pip may need this machine's way to its packages."""
    outside = {name: value for name, value in OUTSIDE.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True, timeout=60)
    pip = [sys.executable, "-m", "pip", "--python", f"{folder}/bin/python", "install", "--quiet"]
    subprocess.run([*pip, *requirements], check=True, env=outside, timeout=600)
    return Path(folder, "bin").absolute()


# One test, since pytest's processes would each make the packages again.
@pytest.mark.plain_build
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
    for page in set(home.rglob("*.md")) - set(home.glob("licenses/**/*.md")):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for link in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / link).exists(), (page, link)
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
    # The wheel's own Python tokenises.
    Path("text.txt").write_text("to be or not to be\n" * 99)
    text = [home / "examples/gpt_shakespeare.yaml", "--set=data.path=text.txt", "--set=device=cpu"]
    command = [whole / "lockstep", "train", *text, "--json"]
    variables = os.environ | {"PATH": "/usr/bin:/bin"}
    assert json.loads(subprocess.check_output(command, env=variables, timeout=120))["steps"] == 3

    real_data("mnist")
    example = [home / "examples/mnist_mlp.yaml", "--set", "device=cpu", "--json"]
    assert without_environments(home / "bin/lockstep", "train", *example)["eval"]["top1"] > 0.92


def test_the_client_installs_from_a_git_url(cluster, monkeypatch):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    monkeypatch.delenv("PYTHONPATH")
    client = installed("client", f"git+file://{ROOT}#subdirectory=python")
    write_job("job.yaml")
    script = "import lockstep; print(lockstep.Client().submit('job.yaml').state)"
    assert subprocess.check_output([client / "python", "-c", script], timeout=120) == b"QUEUED\n"
