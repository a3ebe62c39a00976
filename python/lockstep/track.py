"""Sends a run to MLflow or ClearML, with its settings, curves and weights."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import get_args

from lockstep._api import Error
from lockstep._client import Client
from lockstep._run import read_summary
from lockstep._trackers.launch import Tracker, check_tracker
from lockstep._trackers.sending import TrackedRun, copy_run
from lockstep._trackers.sources import ClusterSource, FolderSource


def _source(options: argparse.Namespace) -> FolderSource | ClusterSource:
    if options.run.isdecimal():
        client = Client(options.coordinator, credentials=options.credentials)
        return ClusterSource(client, client.status(options.run).id)
    if not Path(options.run).is_dir():
        read_summary(Path(options.run))
    return FolderSource(Path(options.run))


def _kind(tracker: Tracker) -> type[TrackedRun]:
    if tracker == "mlflow":
        from lockstep._trackers.to_mlflow import MlflowRun

        return MlflowRun
    from lockstep._trackers.to_clearml import ClearmlRun

    return ClearmlRun


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lockstep.track", description=__doc__)
    parser.add_argument("tracker", choices=get_args(Tracker))
    parser.add_argument("run", metavar="DIR|ID", help="a run's folder, or a job of a cluster")
    parser.add_argument("-f", "--follow", action="store_true", help="send until the run ends")
    parser.add_argument("--project", help="the experiment or project (default: the job's project)")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="or LOCKSTEP_COORDINATOR")
    parser.add_argument("--credentials", metavar="FILE", help="or LOCKSTEP_CREDENTIALS")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args()
    try:
        check_tracker(options.tracker)
        # Both clients print.
        with redirect_stdout(sys.stderr):
            sent = copy_run(
                _source(options), _kind(options.tracker), options.project, options.follow
            )
    except KeyboardInterrupt:
        sys.exit("lockstep: stopped; the same command sends the rest")
    except Exception as error:
        is_ours = isinstance(error, Error | OSError)
        cause = str(error) if is_ours else f"{options.tracker}: {type(error).__name__}: {error}"
        print(f"lockstep: {cause}", file=sys.stderr)
        if options.json:
            print(json.dumps({"error": cause}))
        sys.exit(2 if getattr(error, "code", "") in ("INVALID_ARGUMENT", "NOT_FOUND") else 1)
    print(json.dumps({"id": sent}) if options.json else sent)


if __name__ == "__main__":
    main()
