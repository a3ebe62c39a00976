"""The forms of data that lockstep.fit takes, and its named metrics."""

import copy
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

import lockstep
from tests.harness import ROOT, curves, gets_further, result, run_json, status_when, wait_until
from tests.modules import Vae, gpt2, tagger
from tests.torch_steps import padded

pytestmark = pytest.mark.usefixtures("fit")

QUICK = {"epochs": 3, "batch_size": 7, "shard_size": 3, "progress": False}


def regression(count=40):
    x = torch.randn(count, 5)
    return x, x[:, :2] * 3 + 1


class Named(nn.Linear):
    def forward(self, x):
        return super().forward(x)


def test_every_form_of_the_same_data_gives_the_same_weights():
    import datasets

    (x, y), start = regression(), Named(5, 2)
    dicts = [{"x": a, "y": b} for a, b in zip(x, y, strict=True)]
    table = datasets.Dataset.from_dict({"x": x.tolist(), "y": y.tolist()})
    tuples = [(x.double().numpy(), y.numpy()), torch.utils.data.TensorDataset(x, y)]
    forms = [(it, nn.MSELoss()) for it in tuples]
    forms += [
        (it, lambda y, batch: functional.mse_loss(y, batch["y"]))
        for it in ({"x": x, "y": y}, dicts, table)
    ]
    modules = [copy.deepcopy(start) for _ in forms]
    for module, (data, loss) in zip(modules, forms, strict=True):
        lockstep.fit(module, data, loss=loss, **QUICK)
        assert torch.equal(module.weight, modules[0].weight)
    assert not torch.equal(start.weight, modules[0].weight)


def test_metrics_have_their_names_from_the_result_to_the_curves():
    module, held = nn.Linear(5, 2), regression(23)
    metrics = {"mae": functional.l1_loss, "close": lambda out, y: (out - y).abs() < 1}
    metrics["of_sums"] = lambda out, y: (out - y).abs().sum() / y.abs().sum()
    metrics["of_means"] = lambda out, y: (out - y).abs().mean() / y.abs().mean()
    job = QUICK | {"eval": {"batch_size": 5}, "checkpoint": {"best_by": "max:close"}}
    fitted = lockstep.fit(module, regression(), held, nn.MSELoss(), metrics, out="run", **job)
    error = (module(held[0]) - held[1]).abs()
    assert fitted.eval["mae"] == fitted.eval.mae == pytest.approx(error.mean().item(), rel=1e-5)
    assert fitted.eval["close"] == pytest.approx((error < 1).float().mean().item())
    assert set(fitted.summary["eval"]) == {"samples", "loss", *metrics}
    assert fitted.eval.of_sums == pytest.approx((error.sum() / held[1].abs().sum()).item(), 1e-5)
    batches = zip(error.split(5), held[1].abs().split(5), strict=True)
    by_samples = sum(len(y) * wrong.mean() / y.mean() for wrong, y in batches) / 23
    assert fitted.eval.of_means == pytest.approx(by_samples.item(), 1e-5)
    assert [it["step"] for it in fitted.history] == [6, 12, 18]
    assert fitted.history[-1]["eval_mae"] == pytest.approx(fitted.eval.mae)
    assert (
        max(fitted.history, key=lambda it: it["eval_close"])["step"]
        == fitted.summary["best_checkpoint"]
    )
    assert all(float(it["mae"]) > 0 for it in curves("1", "--local"))
    assert run_json("evaluate", "run")["eval"] == fitted.summary["eval"]
    assert len(run_json("jobs", "--local", "--where", f"mae<{fitted.eval.mae + 0.01}")) == 1
    assert not run_json("jobs", "--local", "--where", f"mae<{fitted.eval.mae - 0.01}")


def test_a_decoder_classifies_each_text_at_its_own_last_token():
    from transformers import GPT2Config, GPT2ForSequenceClassification

    config = GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=1, pad_token_id=19)
    module = GPT2ForSequenceClassification(config)
    texts = [{"input_ids": torch.randint(19, (2 + i,)), "labels": i % 2} for i in range(7)]
    fitted = lockstep.fit(module, texts, texts, **QUICK)
    alone = [module.eval()(**padded([it])).loss.item() for it in texts]
    assert fitted.eval.loss == pytest.approx(np.mean(alone), rel=1e-5)


def test_cross_entropy_of_a_single_score_is_refused():
    data = torch.randn(20, 5), torch.randint(2, (20, 1)).float()
    with pytest.raises(lockstep.Error, match="always 0 for a module that gives one score"):
        lockstep.fit(nn.Linear(5, 1), data, metrics={"mae": functional.l1_loss}, **QUICK)


def test_any_metric_can_stop_a_run_early():
    (x, y), module = regression(), nn.Linear(5, 2)
    stop = {"monitor": "mae", "patience": 2}
    job = QUICK | {"epochs": 99, "early_stopping": stop}
    fitted = lockstep.fit(module, (x, y), (x, -y), nn.MSELoss(), {"mae": functional.l1_loss}, **job)
    assert fitted.summary["stopped_early"]
    assert fitted.eval.mae == pytest.approx(min(it["eval_mae"] for it in fitted.history))
    assert fitted.eval.mae == pytest.approx(functional.l1_loss(module(x), -y).item(), rel=1e-5)


def test_the_loss_of_an_evaluation_is_a_mean_over_all_its_tokens():
    case = gpt2()
    fitted = lockstep.fit(case.module, case.samples, case.samples, eval={"batch_size": 3}, **QUICK)
    wanted = case.module.eval()(**padded(case.samples)).loss.item()
    assert fitted.eval.loss == pytest.approx(wanted, rel=1e-5)
    unlabelled = [{k: it for k, it in one.items() if k != "labels"} for one in case.samples]
    logits, wanted = fitted.predict(unlabelled, batch_size=3)["logits"], padded(case.samples)
    is_token = wanted["attention_mask"].bool()
    torch.testing.assert_close(logits[is_token], case.module(**wanted).logits[is_token])


def test_a_token_outside_the_vocabulary_is_named():
    case = tagger()
    case.samples[7]["input_ids"][1] = 50
    with pytest.raises(lockstep.Error, match=r"input_ids has 50, outside .* 0 to 49"):
        lockstep.fit(case.module, case.samples, case.samples)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.vae, self.drop = Vae(), nn.Dropout1d(0.2)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, 0.2, batch_first=True)
        self.lstm = nn.LSTM(4, 4, 2, dropout=0.5, batch_first=True)

    def forward(self, x):
        return self.vae(
            self.lstm(self.encoder(self.drop(x.view(-1, 5, 4))))[0].flatten(1).sigmoid()
        )


@pytest.mark.full
def test_random_tensors_follow_the_seed_and_not_the_workers():
    start, data = Noisy(), {"x": torch.rand(30, 20)}
    one, three, other = (
        result(lockstep.fit(copy.deepcopy(start), data, **QUICK, **job).summary)
        for job in ({}, {"workers": 3}, {"seed": 1})
    )
    assert one == three != other


def test_random_tensors_have_their_distributions():
    metrics = {
        "normal_mean": lambda y, _: torch.randn_like(y),
        "normal_square": lambda y, _: torch.randn_like(y) ** 2,
        "uniform": lambda y, _: torch.rand_like(y),
        "die": lambda y, _: torch.randint_like(y, 1, 7),
        "coin": lambda y, _: torch.bernoulli(torch.full_like(y, 0.3)),
        "independent": lambda y, _: torch.randn_like(y) * torch.randn_like(y),
    }
    data = torch.randn(100, 1), torch.randn(100, 1000)
    found = lockstep.fit(nn.Linear(1, 1000), data, data, nn.MSELoss(), metrics, **QUICK).eval
    assert [found[name] for name in metrics] == pytest.approx([0, 1, 0.5, 3.5, 0.3, 0], abs=0.02)


class Augmented(torch.utils.data.Dataset):
    """It draws from each of the three generators, and notes what it gave."""

    def __init__(self):
        self.x, self.seen = torch.linspace(-1, 1, 100).view(20, 5), {}

    def __len__(self):
        return 20

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + torch.rand(()).item()
        self.seen.setdefault(index, set()).add(noise)
        return self.x[index] + noise, self.x[index, :2]


def test_a_random_dataset_is_drawn_anew_each_epoch_and_alike_on_any_workers(cluster):
    cluster.add("worker")
    start, held, found = nn.Linear(5, 2), regression(), set()
    for job in ({}, {"workers": 3}, {"coordinator": cluster.coordinator.address}):
        data = Augmented()
        fitted = lockstep.fit(copy.deepcopy(start), data, held, nn.MSELoss(), **QUICK, **job)
        found.add(json.dumps(result(fitted.summary)))
        assert min(map(len, data.seen.values())) >= 3
    assert len(found) == 1

    def reads():
        return sum(map(len, list(data.seen.values())))

    def callback(row):
        before = reads()
        time.sleep(0.2)
        assert reads() == before
        # The job needs further samples while the callback waits for it.
        with lockstep.Client(job["coordinator"]) as client:
            steps = client.status("2").steps
            wait_until(lambda: client.status("2").steps > steps and reads() > before)
        return True

    job = QUICK | job | {"epochs": 10**6}
    lockstep.fit(start, data, held, nn.MSELoss(), callbacks=[callback], **job)


def test_a_fed_job_pauses_without_python_and_the_same_call_resumes_it(start, start_cluster):
    cluster = start_cluster("--heartbeat-timeout", "1")
    cluster.add("worker")
    script = (
        "import sys, torch, lockstep; from tests.test_fit_data import *; torch.manual_seed(0);"
        "lockstep.fit(nn.Linear(5, 2), Augmented(), regression(), nn.MSELoss(), batch_size=7,"
        " epochs=250, eval={'every_epochs': 250}, out=sys.argv[1], coordinator=sys.argv[2] or None)"
    )
    command = sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r});" + script
    python = start(*command, "run", cluster.coordinator.address)
    wait_until(lambda: run_json("jobs"))
    gets_further("1")
    python.send_signal(signal.SIGKILL)
    paused = status_when("1", lambda it: it["state"] == "PAUSED")
    assert 0 < paused["steps"] == paused["checkpoints"][-1] < 750
    subprocess.run([*command, "run", cluster.coordinator.address], check=True, timeout=300)
    subprocess.run([*command, "calm", ""], check=True, timeout=300)
    assert len(run_json("jobs")) == 1
    torch.testing.assert_close(
        *(load_file(Path(it, "model.safetensors")) for it in ("run", "calm")), rtol=0, atol=0
    )


def test_an_error_in_the_dataset_is_raised_in_the_caller():
    class Breaks(Augmented):
        def __getitem__(self, index):
            if len(self.seen.get(index, ())) > 2:
                raise KeyError("the disk has gone")
            return super().__getitem__(index)

    with pytest.raises(KeyError, match="the disk has gone"):
        lockstep.fit(nn.Linear(5, 2), Breaks(), regression(), nn.MSELoss(), epochs=99)


def test_a_collate_function_makes_each_batch():
    case = gpt2()
    twin = copy.deepcopy(case.module)
    lockstep.fit(case.module, case.samples, case.samples, **QUICK)
    lockstep.fit(twin, case.samples, case.samples, collate_fn=padded, **QUICK)
    torch.testing.assert_close(twin.state_dict(), case.module.state_dict(), rtol=1e-4, atol=1e-6)
