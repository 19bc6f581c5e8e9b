"""TensorBoard events, written in the calling thread so that a full disk is an ordinary error."""

import io
import time

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from mvseg_cli.store.runs import Run
from mvseg_cli.support.files import cannot_write


class EventLog:
    def __init__(self, run: Run, start: int) -> None:
        self._path = run.new_events_path()
        self._write(Event(file_version="brain.Event:2"))
        # This makes TensorBoard forget the steps that were logged after the checkpoint being resumed.
        self._write(Event(step=start + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, step: int, figures: dict[str, float]) -> None:
        self._write(
            Event(step=step, summary=Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in figures.items()]))
        )

    def _write(self, event: Event) -> None:
        event.wall_time, record = time.time(), io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        try:
            with self._path.open("ab") as file:
                file.write(record.getvalue())
        except OSError as error:
            raise cannot_write(self._path, error) from error
