"""Trains PyTorch modules with lockstep, and talks to its clusters."""

from lockstep._api import Error
from lockstep._client import Client
from lockstep._fit import Fit, fit
from lockstep._job import Evaluation, Job, Update

__all__ = ["Client", "Error", "Evaluation", "Fit", "Job", "Update", "fit"]
