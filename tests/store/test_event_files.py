"""Event files, against what TensorBoard's own writers make."""

import io
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rlcli.store.metrics import Metrics


def written(write):
    """The event file's bytes, and the records that TensorBoard reads from it."""
    with tempfile.TemporaryDirectory() as folder:
        with closing(Metrics(Path(folder), 0, {})) as metrics:
            write(metrics)
        (path,) = Path(folder).glob("events.*")
        return path.read_bytes(), list(RawEventFileLoader(str(path)).Load())


@given(st.dictionaries(st.text(), st.floats(width=32, allow_nan=False), max_size=20))
def test_records_are_framed_as_tensorboard_frames_them(values):
    content, records = written(lambda metrics: metrics.scalars(7, 0.0, values))
    expected = io.BytesIO()
    for record in records:
        RecordWriter(expected).write(record)
    assert content == expected.getvalue()
    summary = Event.FromString(records[-1]).summary
    assert {value.tag: value.simple_value for value in summary.value} == values


def test_hyperparameters_are_as_tensorboards_helper_writes_them():
    def parts(summary):
        (value,) = summary.value
        plugin = value.metadata.plugin_data
        session = metadata.parse_session_start_info_plugin_data(plugin.content)
        return value.tag, value.tensor, plugin.plugin_name, dict(session.hparams)

    plain = {"flag": True, "steps": 1, "lr": 0.5, "name": "café"}
    _, records = written(lambda m: m.hyperparameters(plain | {"hidden": [8, 8], "out": None}))
    expected = hparams_pb(plain | {"hidden": "[8, 8]", "out": "null"})
    assert parts(Event.FromString(records[-1]).summary) == parts(expected)
