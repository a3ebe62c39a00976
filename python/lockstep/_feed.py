"""Draws a job's training samples in this process, when its trainers ask for them."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from lockstep._api import TRANSIENT, Connection, Error
from lockstep._capture.capture import Captured
from lockstep._capture.sizes import LENGTHS
from lockstep._data.inputs import Inputs
from lockstep._data.records import Length, as_stored, collated, longest_in
from lockstep._data.source import Sample, own_generators
from lockstep._generator_lock import held_for_drawing

_PIECE_BYTES = 2 << 20


class Feeder:
    def __init__(self, inputs: Inputs, captured: Captured, lengths: Sequence[Length]) -> None:
        self._inputs, self._captured, self._lengths = inputs, captured, lengths
        # Workers ask for the shards of a few neighbouring batches at once, each piece by piece.
        self._batch = functools.lru_cache(4)(self._draw_batch)
        self._shard = functools.lru_cache(4)(self._encode_shard)
        self._fits = functools.cache(captured.fits)

    def _draw_batch(self, epoch: int, indices: tuple[int, ...]) -> list[Sample]:
        assert self._inputs.draw is not None
        with own_generators():
            return self._inputs.draw(epoch, indices)

    def _encode_shard(self, epoch: int, indices: tuple[int, ...], begin: int, end: int) -> bytes:
        samples, fields = self._batch(epoch, indices), self._inputs.fields
        lengths = tuple(map(Length.padded, self._lengths, longest_in(fields, samples)))
        if not self._fits(lengths):
            raise Error(
                "INVALID_ARGUMENT",
                f"data: a batch has the lengths {lengths}, which the module was not captured for",
            )
        head = np.array([*lengths, *[0] * (len(LENGTHS) - len(lengths))], np.int32)
        arrays = collated(fields, samples[begin:end], lengths)
        stored = [
            as_stored(field, it, keeps_bytes=False)
            for field, it in zip(fields, arrays, strict=True)
        ]
        return b"".join(it.tobytes() for it in (head, *stored))

    def _answer(self, draw: Any) -> dict[str, Any]:
        shard = self._shard(draw.epoch, tuple(draw.indices), draw.begin, draw.end)
        return {"total_bytes": len(shard), "piece": shard[draw.offset : draw.offset + _PIECE_BYTES]}

    def _serve(self, link: Connection, job: str, done: threading.Event) -> None:
        answer: dict[str, Any] = {}
        while not done.is_set():
            try:
                asked = link.call("FeedService.ServeSamples", job=job, **answer)
            except Error as error:
                # Whoever follows the job says if the coordinator has gone for good.
                if error.code not in TRANSIENT:
                    raise
                done.wait(0.2)
                continue
            answer = {}
            if not asked.number:
                continue
            # During a long callback it keeps asking, since silence would pause the job.
            with held_for_drawing(timeout=0.2) as is_held:
                if is_held:
                    answer = {"number": asked.number, "drawn": self._answer(asked.draw)}

    @contextmanager
    def serving(self, connect: Callable[[], tuple[Connection, str] | None]) -> Iterator[None]:
        """Serves from a thread, once `connect` has found the job. An error in drawing stops it."""
        done, failures = threading.Event(), list[Exception]()

        def work() -> None:
            while (found := connect()) is None:
                if done.wait(0.02):
                    return
            with found[0].channel:
                try:
                    self._serve(*found, done)
                except Exception as error:
                    failures.append(error)
                    with suppress(Error):
                        found[0].call("JobService.CancelJob", id=found[1])

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            yield
        except Error:
            if failures:
                raise failures[0] from None
            raise
        finally:
            done.set()
            thread.join(timeout=120)
