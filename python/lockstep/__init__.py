"""A client for a lockstep cluster."""

from lockstep._api import Error
from lockstep._client import Client
from lockstep._job import Evaluation, Job, Update

__all__ = ["Client", "Error", "Evaluation", "Job", "Update"]
