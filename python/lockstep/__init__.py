"""Trains PyTorch modules and job files with lockstep, and talks to its clusters."""

from lockstep._api import Error
from lockstep._client import Client
from lockstep._fit import Fit, fit
from lockstep._job import Evaluation, Job, Update
from lockstep._run import Run
from lockstep._sweep import Sweep
from lockstep._train import train

__all__ = ["Client", "Error", "Evaluation", "Fit", "Job", "Run", "Sweep", "Update", "fit", "train"]
