"""PyTorch's optimizers and schedulers, given to lockstep.fit, take the steps that they would."""

import copy
from functools import partial

import pytest
import timm.optim
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import lockstep
from tests.torch_steps import assert_same_update

pytestmark = pytest.mark.usefixtures("fit")

ONE_CYCLE = partial(lr_scheduler.OneCycleLR, max_lr=[0.2, 0.1], total_steps=6, cycle_momentum=False)
RECIPES = {
    "sgd": (partial(optim.SGD, momentum=0.9, nesterov=True), ONE_CYCLE, "step"),
    "adam": (
        partial(optim.Adam, betas=(0.8, 0.9)),
        partial(lr_scheduler.StepLR, step_size=1),
        "epoch",
    ),
    "adamw": (optim.AdamW, partial(lr_scheduler.CosineAnnealingLR, T_max=6), "step"),
    "rmsprop": (partial(optim.RMSprop, momentum=0.5), None, "epoch"),
    "centered": (partial(optim.RMSprop, centered=True, alpha=0.9), None, "epoch"),
    "adadelta": (partial(optim.Adadelta, eps=1e-2), None, "epoch"),
    "adagrad": (partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.1), None, "epoch"),
    "lion": (timm.optim.Lion, None, "epoch"),
    "lamb": (timm.optim.Lamb, None, "epoch"),
}


@pytest.mark.parametrize("name", RECIPES)
def test_an_optimizer_with_groups_and_a_schedule_takes_pytorchs_steps(name):
    kind, schedule, every = RECIPES[name]

    def recipe(module):
        groups = [
            {"params": [module[0].weight, module[2].weight], "weight_decay": 0.1},
            {"params": [module[0].bias], "lr": 0.01, "weight_decay": 0},
        ]
        optimizer = kind(groups, lr=0.02)
        return {"optimizer": optimizer} | ({"schedule": schedule(optimizer)} if schedule else {})

    module = nn.Sequential(nn.Linear(5, 40), nn.Tanh(), nn.Linear(40, 2))
    theirs, data = copy.deepcopy(module).double(), (torch.randn(11, 5), torch.randn(11, 2))
    start, steps = copy.deepcopy(theirs.state_dict()), recipe(theirs)
    # Twice the same batch in each epoch, whatever the order.
    twice = data[0][:1].expand(22, 5), data[1][:1].expand(22, 2)
    job = {"epochs": 3, "batch_size": 11, "shard_size": 4, "workers": 2, "schedule_every": every}
    lockstep.fit(module, twice, data, nn.MSELoss(), **recipe(module), **job)
    for step in range(6):
        steps["optimizer"].zero_grad()
        nn.functional.mse_loss(theirs(twice[0].double()), twice[1].double()).backward()
        steps["optimizer"].step()
        if schedule and step < 5 and (every == "step" or step % 2 == 1):
            steps["schedule"].step()
    assert_same_update(start, module.state_dict(), theirs.state_dict(), 1e-3)
    assert torch.equal(module[2].bias.double(), start["2.bias"])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda it: {"optimizer": optim.LBFGS(it)}, "LBFGS is not supported"),
        (lambda it: {"optimizer": optim.Adam(it, amsgrad=True)}, "amsgrad is not supported"),
        (
            lambda it: {"optimizer": optim.SGD([*it, nn.Parameter(torch.ones(1))])},
            "neither the module's",
        ),
        (
            lambda it: {
                "optimizer": (own := optim.SGD(it)),
                "schedule": lr_scheduler.ReduceLROnPlateau(own),
            },
            "depends on the run",
        ),
    ],
)
def test_what_a_job_cannot_follow_is_refused(make, words):
    module, data = nn.Linear(5, 2), (torch.randn(11, 5), torch.randn(11, 2))
    with pytest.raises(lockstep.Error, match=words):
        lockstep.fit(module, data, loss=nn.MSELoss(), **make(list(module.parameters())))
