import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
import torch

from bench.machines import Network
from tests.harness import LOCKSTEP, ROOT, Cluster, background, closed_port, lacks, write_job
from tests.s3 import ACCESS_KEY, REGION, SECRET_KEY, Bucket, IdentityProvider, Minio, Proxy

DATA_DIR = os.environ.get("LOCKSTEP_DATA_DIR")
OUTSIDE = dict(os.environ)
SETTINGS = "LOCKSTEP_", "AWS_", "HF_", "HUGGING", "SLURM_", "MLFLOW_", "CLEARML_", "TRAINS_"

if "PYTEST_XDIST_WORKER" in os.environ:
    # PyTorch's threads spin while they wait for each other, on cores that another test needs.
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that take minutes")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("full")])
        items[:] = [it for it in items if not it.get_closest_marker("full")]


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder and a cache of its own, and can reach nothing but loopback."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    for name in list(os.environ):
        if name.startswith(SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("LOCKSTEP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home-state"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    with closed_port() as nowhere:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{nowhere}")
        monkeypatch.setenv("HF_ENDPOINT", f"http://{nowhere}")
        monkeypatch.setenv("LOCKSTEP_COORDINATOR", nowhere)
        monkeypatch.setenv("LOCKSTEP_DATA_MIRROR", f"http://{nowhere}")
        yield
    os.environ.pop("LOCKSTEP_CREDENTIALS", None)


@pytest.fixture
def fit(isolated, monkeypatch):
    """Lets lockstep.fit find the program, and seeds PyTorch."""
    monkeypatch.setenv("PATH", str(LOCKSTEP.parent), os.pathsep)
    torch.manual_seed(0)


@pytest.fixture
def emulator(isolated, monkeypatch):
    """Call it with the emulated GPUs' capabilities, such as "90,90"."""
    library = ROOT / "bazel-bin/ops/cuda/emulator/libemulator.so"
    if not library.exists():
        lacks("the emulator, which is built with the CUDA toolkit", shutil.which("nvcc"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("LOCKSTEP_CUDA_LIBRARY", str(library))
    return lambda gpus: monkeypatch.setenv("LOCKSTEP_EMULATOR_GPUS", gpus)


@pytest.fixture
def start(isolated):
    with background() as starter:
        yield starter


@pytest.fixture
def real_data(isolated, monkeypatch):
    """Finds a folder of real data, or skips the test."""

    def find(name):
        if not DATA_DIR or not (Path(DATA_DIR) / name).is_dir():
            lacks(f"real data in $LOCKSTEP_DATA_DIR/{name}", bool(DATA_DIR))
        monkeypatch.setenv("LOCKSTEP_DATA_DIR", DATA_DIR)
        return Path(DATA_DIR) / name

    return find


@pytest.fixture
def mnist(real_data):
    return real_data("mnist")


@pytest.fixture
def real_hub(isolated, monkeypatch):
    """This machine's own way to Hugging Face, and its cache. Skips the test if there is none."""
    for name in ("HF_HOME", "HF_ENDPOINT"):
        monkeypatch.delenv(name)
    for name, value in OUTSIDE.items():
        if name.startswith("HF_") or name.lower().endswith("_proxy"):
            monkeypatch.setenv(name, value)
    job = write_job("hub.yaml", model={"arch": "resnet18", "pretrained": True})
    tried = subprocess.run(
        [LOCKSTEP, "train", job, "--dry-run"], capture_output=True, text=True, timeout=600
    )
    if "cannot get" in tried.stderr:
        pytest.skip(tried.stderr.strip())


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


@pytest.fixture
def network(isolated):
    try:
        made = Network()
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"needs user and network namespaces, and iproute2: {error}")
    yield made
    made.close()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with IdentityProvider() as provider:
        server = Minio(tmp_path_factory.mktemp("minio"), provider)
        yield server
        server.kill()
    shutil.rmtree(server.folder)


@pytest.fixture
def bucket(isolated, minio, monkeypatch):
    with Proxy(minio) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        monkeypatch.setenv("AWS_REGION", REGION)
        yield Bucket(uuid.uuid4().hex, minio, proxy)
        proxy.release()
