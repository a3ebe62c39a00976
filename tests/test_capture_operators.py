"""Captured operators, losses and random graphs of them have PyTorch's gradients."""

import base64
import copy
import random

import pytest
import torch
import yaml
from safetensors import safe_open
from torch import nn
from torch.nn import functional as f

import lockstep
from tests.harness import in_ci, run_json
from tests.torch_steps import assert_fit_takes_pytorchs_step

pytestmark = pytest.mark.usefixtures("fit")

SHAPE = (4, 6, 6)


class Branches(nn.Module):
    """Each function has weights of its own, so a wrong gradient names it."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions
        self.gains = nn.ParameterDict({name: 1 + torch.randn(SHAPE) / 4 for name in functions})
        self.layers = nn.ModuleDict(
            {k: it for k, it in functions.items() if isinstance(it, nn.Module)}
        )

    def forward(self, x, labels):
        total = 0
        for name, function in self.functions.items():
            y = x * self.gains[name]
            y = self.layers[name](y) if name in self.layers else function(y, labels)
            y = y[0] if isinstance(y, tuple) else y
            if y.dim() > 0:
                # Each place counts differently, so that a value in the wrong one shows.
                y = y.flatten(1)
                y = ((y + 0.5).tanh() * torch.arange(y.shape[1]).to(y.dtype).cos()).mean(0).sum()
            total = total + y
        return total


def check(functions, tolerance=1e-3):
    samples = [{"x": torch.randn(SHAPE), "labels": torch.randint(4, (6, 6))} for _ in range(11)]
    fitted = assert_fit_takes_pytorchs_step(Branches(functions), samples, tolerance=tolerance)
    assert yaml.safe_load((fitted.out / "job.yaml").read_text())["shard_size"] == 4


def attend(x, i, **options):
    return f.scaled_dot_product_attention(x, x.flip(2), x.sin(), **options)


# Each keeps the shape, so they can follow each other in any order.
STEPS = {
    "trigonometry": lambda x, i: x.sin() * x.cos() + (x / 8).tan().clamp(-2, 2),
    "logarithms": lambda x, i: x.abs().log1p() + (x * x + 1).log2() - x.tanh().expm1(),
    "powers": lambda x, i: (x * x + 1).rsqrt() + (x * x + 1) ** x.sigmoid() / 4 + 2 ** x.tanh(),
    "activations": lambda x, i: f.gelu(x) + f.silu(x) - f.mish(x) + f.gelu(x, approximate="tanh"),
    "kinks": lambda x, i: f.elu(x) + f.leaky_relu(x) - f.hardswish(x) + f.softplus(x, 2),
    "erf": lambda x, i: x.erf() + f.logsigmoid(x) + f.softsign(x),
    "where": lambda x, i: torch.where((i[:, None] > 1) & ~(i[:, None] == 3) | (x > 1), x, x / 2),
    "integers": lambda x, i: x * ((i * 7 - 9) // 2 % 3 + (i ^ 1) - torch.fmod(-i, 3))[:, None] / 4,
    "masked_fill": lambda x, i: x.masked_fill(i[:, None] == 2, -torch.inf).exp().clamp(max=3),
    "softmax": lambda x, i: x.softmax(1) + x.log_softmax(-1) / 4,
    "logsumexp": lambda x, i: x - x.logsumexp((1, 3), keepdim=True),
    "moments": lambda x, i: (x - x.mean(2, True)) / (x.std(3, keepdim=True) + 1),
    "extremes": lambda x, i: x + x.amax(1, True) - x.min(2, True).values + x.maximum(x.mT * 0.9),
    "norms": lambda x, i: f.normalize(x, dim=2) + x.norm(1, 3, keepdim=True) / 6,
    "layer_norm": lambda x, i: f.layer_norm(x, (6, 6)) + f.rms_norm(x, (6,), eps=1e-5),
    "group_norm": lambda x, i: f.group_norm(x, 2) + f.instance_norm(x),
    "cumsum": lambda x, i: x.cumsum(2) / 3 + x * i.cumsum(-1)[:, None] / 9,
    "sort": lambda x, i: x.sort(3, descending=True).values + x.topk(1, 1).values,
    "gather": lambda x, i: x.gather(1, i[:, None].expand_as(x)) + x / 3,
    "scatter_add": lambda x, i: x.scatter_add(1, i[:, None], x[:, :1].sin()),
    "scatter": lambda x, i: x.scatter(1, i[:, None], x[:, 1:2].cos()),
    "index": lambda x, i: x[torch.arange(len(x)), i[:, 0, 0]][:, None] + x[:, [3, 0, 0, 2]],
    "one_hot": lambda x, i: x * (1 + f.one_hot(i, 4).movedim(-1, 1)),
    "roll": lambda x, i: x.roll((1, -2), (1, 3)).flip(2),
    "triangles": lambda x, i: x.tril(1) + x.mT.triu(2) + x.diagonal(0, 2, 3)[..., None],
    "matmul": lambda x, i: x @ x.mT.tanh() / 3,
    "einsum": lambda x, i: torch.einsum("bchw,bdhw,bdxy->bcxy", x, x.tanh(), x.cos()) / 20,
    "cat": lambda x, i: torch.cat([x[:, 1::2], -x[:, ::2]], 1),
    "pad": lambda x, i: f.pad(x, (2, -2, 0, 0)) + f.pad(x[..., 1:-1], (1, 1, 0, 0), "reflect"),
    "edges": lambda x, i: (
        f.pad(x, (2, -2, -1, 1), "replicate") + f.pad(x[..., 1:], (1, 0, 0, 0), "circular")
    ),
    "stack": lambda x, i: torch.stack(x.unbind(2)[::-1], -1).diff(dim=1, append=x[:, :1]),
    "shuffle": lambda x, i: f.pixel_shuffle(x, 2).reshape(x.shape),
    "pool": lambda x, i: f.avg_pool2d(x, 3, 1, 1) + f.max_pool2d(x, 3, 1, 1),
    "resize": lambda x, i: f.interpolate(
        f.interpolate(x, (9, 4), mode="bilinear"), (6, 6), mode="bicubic"
    ),
    "attention": attend,
    "causal": lambda x, i: attend(x, i, is_causal=True, scale=0.3),
    "masked": lambda x, i: attend(
        x, i, attn_mask=(i[:, None] > 0) | torch.eye(6, dtype=torch.bool)
    ),
    "biased": lambda x, i: attend(x, i, attn_mask=x.cos()),
    "grouped": lambda x, i: f.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    "detach": lambda x, i: x * x.detach().sigmoid(),
}


def test_each_operator_has_pytorchs_gradient():
    check(STEPS)


@pytest.mark.parametrize("seed", in_ci(range(3), 0))
def test_random_graphs_have_pytorchs_gradients(seed):
    draw = random.Random(seed)

    def graph():
        steps = draw.choices(list(STEPS), k=5)
        sources = [(draw.randrange(k + 1), draw.randrange(k + 1)) for k in range(5)]

        def run(x, i):
            values = [x]
            for step, (a, b) in zip(steps, sources, strict=True):
                # The share of x keeps ties apart, whose order is not defined.
                values.append(STEPS[step]((values[a] + values[b]).tanh() + x / 4, i))
            return sum(values[1:]) / 5

        return "_".join(steps), run

    check(dict(graph() for _ in range(6)))


def test_layers_have_pytorchs_gradients():
    def on(layer, *shape):
        return nn.Sequential(nn.Flatten(), nn.Unflatten(1, shape), layer)

    layers = {
        "conv1d": on(nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2), 4, 36),
        "conv3d": on(nn.Conv3d(2, 3, (2, 3, 3), (1, 2, 1), 1), 2, 2, 6, 6),
        "circular": nn.Conv2d(4, 3, 3, padding="same", padding_mode="circular"),
        "transposed1d": on(nn.ConvTranspose1d(4, 2, 3, 2), 4, 36),
        "transposed2d": nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
        "transposed3d": on(nn.ConvTranspose3d(2, 3, 2, 2), 2, 2, 6, 6),
        "pool1d": on(nn.MaxPool1d(3, 2), 4, 36),
        "pool3d": on(nn.AvgPool3d(2), 2, 2, 6, 6),
        "adaptive": nn.AdaptiveAvgPool2d((4, 5)),
        "nearest": nn.Upsample(scale_factor=1.5),
        "trilinear": on(nn.Upsample((3, 4, 7), mode="trilinear", align_corners=True), 2, 2, 6, 6),
        "unfold": nn.Unfold(3, 1, 1, 2),
        "lstm": on(nn.LSTM(24, 5, 2, batch_first=True), 6, 24),
        "gru": on(nn.GRU(24, 5, batch_first=True, bidirectional=True), 6, 24),
        "rnn": on(nn.RNN(24, 5, bias=False, batch_first=True), 6, 24),
        "encoder": on(nn.TransformerEncoderLayer(24, 4, 16, 0, "gelu", batch_first=True), 6, 24),
        "rms_norm": nn.RMSNorm(6, 1e-5),
        "prelu": nn.PReLU(4),
        "glu": nn.GLU(1),
        "weight_norm": nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)),
    }
    check(layers)


def test_a_change_in_place_is_seen_through_every_view():
    def alone(x, i):
        return (x * 2).add_(1).sigmoid_()

    def through_a_view(x, i):
        y = x * 2
        seen = y.transpose(2, 3)
        y[:, 1:].mul_(x[:, :1].detach())
        return seen + y

    check({"alone": alone})
    check({"through_a_view": through_a_view})


def like(x, i):
    return (i[:, None] / 3).to(x.dtype).expand_as(x)


def rows(x):
    return x.flatten(1)[:, :8]


def test_the_losses_of_torch_nn_are_the_whole_batchs():
    def weights(x):
        return torch.tensor([1, 2, 0.5, 3], dtype=x.dtype)

    def signs(x, i):
        return (i[:, 0, 0] % 2 * 2 - 1).to(x.dtype)

    losses = {
        "cross_entropy": lambda x, i: f.cross_entropy(
            x, i, weights(x), ignore_index=2, label_smoothing=0.1
        ),
        "soft_targets": lambda x, i: f.cross_entropy(
            x, x.flip(1).softmax(1), weights(x), label_smoothing=0.2
        ),
        "nll": lambda x, i: f.nll_loss(x.log_softmax(1), i, ignore_index=0, reduction="sum") / 99,
        "mse": lambda x, i: f.mse_loss(x, like(x, i)),
        "l1": lambda x, i: f.l1_loss(x, like(x, i)),
        "smooth_l1": lambda x, i: f.smooth_l1_loss(x, like(x, i), beta=0.5),
        "huber": lambda x, i: f.huber_loss(x, like(x, i), delta=0.7),
        "bce": lambda x, i: f.binary_cross_entropy(x.sigmoid(), like(x, i)),
        "bce_logits": lambda x, i: f.binary_cross_entropy_with_logits(
            x, like(x, i), pos_weight=weights(x)[:, None, None]
        ),
        "kl": lambda x, i: f.kl_div(x.log_softmax(1), like(x, i), reduction="batchmean") / 99,
        "poisson": lambda x, i: f.poisson_nll_loss(x, like(x, i)),
        "gaussian": lambda x, i: f.gaussian_nll_loss(x, like(x, i), x.mT.exp()),
        "normal": lambda x, i: (
            -torch.distributions.Normal(x, x.mT.exp()).log_prob(like(x, i)).mean()
        ),
        "soft_margin": lambda x, i: f.soft_margin_loss(x, like(x, i) * 2 - 1),
        "multilabel": lambda x, i: f.multilabel_soft_margin_loss(rows(x), rows(like(x, i))),
        "multi_margin": lambda x, i: f.multi_margin_loss(rows(x), i[:, 0, 0]),
        "hinge": lambda x, i: f.hinge_embedding_loss(x[:, 0, 0, 0], signs(x, i)),
        "ranking": lambda x, i: f.margin_ranking_loss(x[:, 0, 0, 0], x[:, 1, 0, 0], signs(x, i)),
        "cosine": lambda x, i: f.cosine_embedding_loss(rows(x), rows(x[:, 1:]), signs(x, i)),
        "triplet": lambda x, i: f.triplet_margin_loss(rows(x), rows(x[:, 1:]), rows(x[:, 2:])),
    }
    check(losses)


def contrastive(x, i):
    views = f.normalize(torch.cat([rows(x), rows(x[:, 1:])]), dim=1)
    scores = (views @ views.T * 5).masked_fill(torch.eye(len(views), dtype=torch.bool), -torch.inf)
    return f.cross_entropy(scores, torch.arange(len(views)).roll(len(x)))


def test_a_loss_that_joins_the_samples_is_the_whole_batchs():
    losses = {
        "masked_mean": lambda x, i: (x[:, 0] ** 2 * (i > 1)).sum() / (i > 1).sum(),
        "selected": lambda x, i: x[:, 0][i > 1].pow(2).mean(),
        "selected_logs": lambda x, i: (x[:, 0] ** 2 + 1)[i > 1].log().var(),
        "over_selected": lambda x, i: (x.mean() / (x[:, 0] ** 2 + 1)[i > 1]).mean(),
        "root_of_mean": lambda x, i: f.mse_loss(x, like(x, i)).sqrt(),
        "variance": lambda x, i: rows(x).var(0).log().mean(),
        "largest": lambda x, i: x.max(),
        "covariance": lambda x, i: (rows(x).T @ rows(x) / len(x)).pow(2).sum(),
        "contrastive": contrastive,
        "off_diagonal": lambda x, i: (rows(x) @ rows(x).T).fill_diagonal_(0).tanh().mean(),
        "diagonal": lambda x, i: (rows(x) @ rows(x[:, 1:]).T).softmax(1).diag().mean(),
    }
    check(losses)


class Tagger(nn.Module):
    """Its head is as wide as a small vocabulary."""

    def __init__(self, loss):
        super().__init__()
        self.embedding, self.head = nn.Embedding(1100, 8), nn.Linear(8, 1100, bias=False)
        self.head.weight, self.loss = self.embedding.weight, loss

    def forward(self, tokens, labels):
        return self.loss(self.head(self.embedding(tokens).tanh()), labels)


def next_token(logits, labels):
    return f.cross_entropy(logits[:, :-1].reshape(-1, 1100), labels[:, 1:].reshape(-1))


def padded_with_3(logits, labels):
    labels = labels.masked_fill(labels < 0, 3)
    return f.cross_entropy(logits.transpose(1, 2), labels, ignore_index=3, reduction="sum").log()


def two_terms(logits, labels):
    return next_token(logits, labels) + padded_with_3(logits, labels)


def with_a_penalty(logits, labels):
    return next_token(logits, labels) + logits[:, 0].square().mean()


def tagged_samples():
    tokens = [torch.randint(1100, (length,)) for length in (3, 9, 5, 2, 7, 4, 9, 6, 3, 8, 5)]
    return [{"tokens": it, "labels": it.flip(0).masked_fill(it % 4 == 0, -100)} for it in tokens]


def fused_heads(fitted):
    with safe_open(fitted.out / "model.safetensors", "pt") as file:
        program = base64.b64decode(file.metadata()["lockstep.program"].removeprefix("1:"))
    return program.count(b"linear_cross_entropy")


@pytest.mark.parametrize(
    "loss",
    in_ci(
        [next_token, padded_with_3, two_terms, with_a_penalty], "padded_with_3", "with_a_penalty"
    ),
)
def test_a_wide_head_is_fused_with_its_loss_unless_its_logits_are_needed(loss):
    fitted = assert_fit_takes_pytorchs_step(Tagger(loss), tagged_samples())
    assert yaml.safe_load((fitted.out / "job.yaml").read_text())["shard_size"] == 4
    assert bool(fused_heads(fitted)) == (loss in (next_token, padded_with_3))


@pytest.mark.full
@pytest.mark.parametrize(
    "job",
    [
        {"precision": "bf16"},
        {"precision": "fp16"},
        {"sync": {"order": "chain"}},
        {"device": "cuda"},
        {"device": "cuda", "precision": "bf16"},
    ],
    ids=str,
)
def test_a_fused_head_takes_the_step_of_a_plain_one(job, emulator, monkeypatch):
    if job.get("device"):
        emulator("90")
    module, samples, steps = Tagger(next_token), tagged_samples(), []
    start = module.head.weight.detach().clone()
    for least in (1024, 2048):
        monkeypatch.setattr("lockstep._capture.heads._LEAST_CLASSES", least)
        trained = copy.deepcopy(module)
        optimizer = {"kind": "sgd", "lr": 1}
        settings = {"epochs": 2, "batch_size": 11, "shard_size": 4, "progress": False} | job
        fitted = lockstep.fit(trained, samples, samples, optimizer=optimizer, **settings)
        assert bool(fused_heads(fitted)) == (least == 1024)
        steps.append(trained.head.weight.detach() - start)
    assert (steps[0] - steps[1]).norm() < 0.02 * steps[1].norm()


@pytest.mark.full
def test_a_fused_head_takes_an_adapter(monkeypatch):
    module, samples, losses = Tagger(next_token), tagged_samples(), []
    for least in (1024, 2048):
        monkeypatch.setattr("lockstep._capture.heads._LEAST_CLASSES", least)
        settings = {"optimizer": {"kind": "sgd", "lr": 1}, "epochs": 1, "progress": False}
        fitted = lockstep.fit(copy.deepcopy(module), samples, samples, **settings)
        adapter = "--set=model.lora={r: 2, targets: [embedding]}"
        summary = run_json("train", fitted.out / "job.yaml", adapter, "--set=epochs=9")
        assert summary["eval"]["loss"] < fitted.summary["train_loss"] - 0.1
        losses.append(summary["eval"]["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
