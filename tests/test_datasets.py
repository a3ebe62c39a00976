"""Finding and downloading named data sets, and the demo's fallbacks. Mirrors are on loopback."""

import functools
import gzip
import http.server
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from tests.harness import LOCKSTEP, ROOT, random_split, run, run_json, write_idx

MLP = ROOT / "examples/mnist_mlp.yaml"


@pytest.fixture
def mirror(monkeypatch):
    Path("mirror").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("LOCKSTEP_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield Path("mirror")
        server.shutdown()


def test_mnist_is_downloaded_once(mnist, mirror, monkeypatch):
    expected = run_json("train", MLP, "--set=max_steps=1")
    monkeypatch.delenv("LOCKSTEP_DATA_DIR")
    (mirror / "mnist").symlink_to(mnist)
    assert "downloading mnist" in run("train", MLP, "--set=max_steps=1").stderr
    (mirror / "mnist").unlink()
    assert (
        run_json("train", MLP, "--set=max_steps=1")["weights_sha256"] == expected["weights_sha256"]
    )


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror):
    write_idx(mirror / "mnist", random_split(10, 28))
    assert "wrong checksum" in run("dataset", "mnist", code=2).stderr
    assert os.listdir("cache/data/mnist") == []


def test_without_a_copy_or_a_network_it_says_where_to_put_one():
    said = run("train", MLP, code=2, timeout=30).stderr
    assert "$LOCKSTEP_DATA_DIR/mnist" in said and "data.dataset=generated_digits" in said


def test_files_train_alike_gzipped_or_not_and_under_either_spelling(monkeypatch):
    write_idx("a/fashion_mnist", random_split(100, 28))
    Path("b/fashion_mnist").mkdir(parents=True)
    for file in Path("a/fashion_mnist").iterdir():
        name = file.stem.replace("-idx", ".idx")
        Path("b/fashion_mnist", name).write_bytes(gzip.decompress(file.read_bytes()))
    hashes = set()
    for folder in "ab":
        monkeypatch.setenv("LOCKSTEP_DATA_DIR", folder)
        summary = run_json("train", MLP, "--set", "data.dataset=fashion_mnist")
        assert summary["steps"] == 4
        hashes.add(summary["weights_sha256"])
    assert len(hashes) == 1


@pytest.mark.full
def test_generated_digits_can_be_learnt():
    settings = ["--set", "data.dataset=generated_digits", "--set", "max_steps=500"]
    assert run_json("train", ROOT / "examples/mnist_lenet_bn.yaml", *settings)["eval"]["top1"] > 0.9


def stand_in(name, script):
    """Puts a command first on the PATH that `shell` uses."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
    Path("bin", name).chmod(0o755)


def shell(script):
    environment = os.environ | {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-c", script], env=environment, capture_output=True, text=True, timeout=60
    )


def demo_data():
    script = f"cd '{ROOT}'; . tools/environments.sh; . tools/demo.sh; choose_demo_data '{LOCKSTEP}'"
    return shell(script).stdout.strip()


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs Debian's dpkg-deb")
@pytest.mark.skipif(Path("/usr/share/datasets/fashion-mnist").exists(), reason="it is installed")
def test_the_demo_takes_the_best_data_that_it_can_get():
    stand_in("apt-get", "exit 100")
    assert demo_data() == "generated_digits"

    write_idx("package/usr/share/datasets/fashion-mnist", random_split(10, 28))
    Path("package/DEBIAN").mkdir(mode=0o755)
    Path("package/DEBIAN/control").write_text("Package: test\nVersion: 1\nArchitecture: all\n")
    stand_in("apt-get", f"dpkg-deb --build '{Path('package').resolve()}' dataset-fashion-mnist.deb")
    assert demo_data() == "fashion_mnist"
    assert run("dataset", "fashion_mnist").stdout.strip().endswith("cache/data/fashion_mnist")

    write_idx("cache/data/mnist", random_split(10, 28))
    assert demo_data() == "mnist"


def test_dev_stops_at_once_on_another_system():
    stand_in("uname", "echo Darwin")
    result = shell(f"'{ROOT}/dev' demo")
    assert result.returncode == 1
    assert "Linux only, and this is Darwin" in result.stderr
