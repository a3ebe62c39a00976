import os
from pathlib import Path

import pytest

from tests.harness import Cluster, closed_port

DATA_DIR = os.environ.get("LOCKSTEP_DATA_DIR")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder and a cache of its own, and can reach nothing but loopback."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    for name in list(os.environ):
        if name.startswith("LOCKSTEP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("LOCKSTEP_CACHE_DIR", str(tmp_path / "cache"))
    with closed_port() as nowhere:
        monkeypatch.setenv("LOCKSTEP_COORDINATOR", nowhere)
        monkeypatch.setenv("LOCKSTEP_DATA_MIRROR", f"http://{nowhere}")
        yield


@pytest.fixture
def mnist(isolated, monkeypatch):
    if not DATA_DIR or not (Path(DATA_DIR) / "mnist").is_dir():
        pytest.skip("needs real MNIST in $LOCKSTEP_DATA_DIR/mnist")
    monkeypatch.setenv("LOCKSTEP_DATA_DIR", DATA_DIR)
    return Path(DATA_DIR) / "mnist"


@pytest.fixture
def start_cluster(isolated):
    clusters = []

    def start(*flags, **options):
        clusters.append(Cluster(*flags, **options))
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()
