"""Models of thirteen kinds take PyTorch's step, and keep the guarantee."""

import signal

import pytest

from tests.harness import FOR_EVER, assert_undisturbed_so_far, gets_further, run_json
from tests.modules import MODELS
from tests.torch_steps import assert_fit_takes_pytorchs_step

pytestmark = pytest.mark.usefixtures("fit")


@pytest.mark.parametrize("make", MODELS)
def test_a_model_takes_pytorchs_step_with_the_same_bits_on_any_workers(make, cluster):
    case = make()
    assert_fit_takes_pytorchs_step(case.module, case.samples, case.loss, case.tolerance, out="run")

    # From here on there is no Python: three workers, of which one dies, against one.
    workers = [cluster.add("worker") for _ in range(3)]
    settings = ("--set", "workers={min: 2, max: 3}", "--set", "optimizer.lr=1e-6")
    job = run_json("submit", "run/job.yaml", "--upload-data", *FOR_EVER, *settings)["job"]
    gets_further(job, workers=3)
    workers[1].signal_all(signal.SIGKILL)
    gets_further(job, workers=2)
    assert_undisturbed_so_far(job, "run/job.yaml", *settings[2:])
