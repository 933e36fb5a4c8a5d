"""A run's history as a TensorBoard event file."""

import io
import time
from collections.abc import Iterator
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from kgdist.runs.history import History


def event_file(history: History) -> bytes:
    """Every number of every epoch. Steps count the epochs of all stages."""
    writer, now = RecordWriter(file := io.BytesIO()), time.time()
    writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for step, epoch in enumerate(history, 1):
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in _numbers(epoch)])
        writer.write(Event(wall_time=now, step=step, summary=summary).SerializeToString())
    return file.getvalue()


def _numbers(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{key}/")
        elif type(value) in (int, float):
            yield prefix + key, value
