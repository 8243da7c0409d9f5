import logging

import pytest
from etils import epath
from tensorboardX.event_file_writer import EventsWriter

from sslr_jax import Callback, SslrError, train
from sslr_jax.training import callbacks
from tests.helpers import TINY_SETTINGS


class EventRecorder(Callback):
    def __init__(self):
        self.cycle_starts, self.metrics, self.reports, self.results = [], {}, [], None

    def on_cycle_begin(self, step, cycle, remaining_step_count):
        self.cycle_starts.append((cycle, step))

    def on_metrics(self, step, metrics):
        self.metrics[step] = metrics

    def on_cycle_end(self, step, report):
        self.reports.append(report)

    def on_train_end(self, results):
        self.results = results


def test_train_notifies_callbacks_and_writes_nothing_when_silenced(tmp_path, capfd, caplog):
    caplog.set_level(logging.ERROR, "sslr_jax")
    recorder = EventRecorder()
    results = train(TINY_SETTINGS, tmp_path, callbacks=[recorder])
    assert recorder.cycle_starts == [(0, 0), (1, 60), (2, 90)]
    assert list(recorder.metrics) == [20, 40, 60, 80, 100, 120]
    assert set(recorder.metrics[20]) == {"loss", "gradient_norm", "learning_rate", "steps_per_second"}
    assert recorder.reports[1:] == results["cycles"]
    assert recorder.results == results
    assert capfd.readouterr() == ("", "")


def test_train_refuses_a_function_as_a_callback(tmp_path):
    with pytest.raises(SslrError, match=r"callbacks\[0\].*subclass of sslr_jax\.Callback"):
        train(TINY_SETTINGS, tmp_path, [print])


def test_tensorboard_writer_flushes_by_time_and_keeps_every_scalar(tmp_path, monkeypatch):
    flush_times, now = [], 0
    monkeypatch.setattr(callbacks.time, "monotonic", lambda: now)
    monkeypatch.setattr(EventsWriter, "flush", lambda _: flush_times.append(now))
    with callbacks.TensorBoardWriter(epath.Path(tmp_path)) as writer:
        for now in range(25):
            writer.on_metrics(now, {"loss": 1.0})
    assert flush_times == [10, 20, 24]
    assert next(tmp_path.iterdir()).read_bytes().count(b"train/loss") == 25
