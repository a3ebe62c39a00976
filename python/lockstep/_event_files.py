"""Reads the curves in a run's folder, which are TensorBoard's files."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from lockstep._api import Error
from lockstep._curves import Curves

_PREFIX = "events.out.tfevents."
# As much of proto/tensorboard/event.proto as holds scalars.
_DESCRIPTION = """
name: "event.proto"
message_type {
  name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE }
  field { name: "step" number: 2 type: TYPE_INT64 }
  field { name: "summary" number: 5 type_name: "Summary" }
  field { name: "session_log" number: 7 type: TYPE_BYTES }
}
message_type {
  name: "Summary"
  field { name: "value" number: 1 type_name: "Entry" label: LABEL_REPEATED }
}
message_type {
  name: "Entry"
  field { name: "tag" number: 1 type: TYPE_STRING }
  field { name: "simple_value" number: 2 type: TYPE_FLOAT }
}
"""


@functools.cache
def _event_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_DESCRIPTION, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClassesForFiles(["event.proto"], pool)["Event"]


def _events(path: Path) -> Iterator[Any]:
    """A record is a length and a payload, each with a checksum. The last may be unfinished."""
    data, at, parse = path.read_bytes(), 0, _event_class().FromString
    while at + 12 <= len(data):
        end = at + 12 + struct.unpack_from("<Q", data, at)[0]
        if end + 4 > len(data):
            return
        try:
            yield parse(data[at + 12 : end])
        except DecodeError:
            raise Error("DATA_LOSS", f"{path}: is damaged at byte {at}") from None
        at = end + 4


def run_key(submitted_at: float, job_id: str) -> str:
    """It ends the name of the job's file, and tells the job from any other cluster's."""
    return f"{submitted_at:.6f}.job-{job_id}"


def read_event_files(run: Path) -> tuple[Curves, str]:
    """Also gives the key of the job that the curves start with, or "" if there are none.

    Each resume adds a file, which replaces the steps from its first on.
    """
    curves, key = Curves(), ""
    for path in sorted((run / "tensorboard").glob(f"{_PREFIX}*.job-*")):
        for event in _events(path):
            if event.HasField("session_log"):
                for series in curves.series.values():
                    series.cut(event.step)
                if not any(it.steps for it in curves.series.values()):
                    curves, key = Curves(), ""
            entries = event.summary.value
            if values := {it.tag: it.simple_value for it in entries if it.HasField("simple_value")}:
                curves.add(event.step, event.wall_time, values)
                key = key or path.name.removeprefix(_PREFIX)
    return curves, key
