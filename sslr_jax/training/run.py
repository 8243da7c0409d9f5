"""One training run, from settings to a finished run directory or a model in memory."""

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence

from etils import epath

from sslr_jax.config.resolved import Settings
from sslr_jax.data.dataset import Dataset
from sslr_jax.errors import check_path, check_type
from sslr_jax.storage import run_data
from sslr_jax.storage.checkpoints import CheckpointStore
from sslr_jax.storage.model_file import ModelBundle, write_model
from sslr_jax.storage.results import Results
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.training.callbacks import Callback, ProgressReporter, TensorBoardWriter
from sslr_jax.training.checkpointing import RunHistory
from sslr_jax.training.devices import get_first_host_logger, is_first_host, wait_for_all_hosts
from sslr_jax.training.job import TrainingJob
from sslr_jax.training.supervisor import RunSupervisor
from sslr_jax.training.trainer import Trainer

_logger = get_first_host_logger(__name__)


def train(settings: Settings, workdir: epath.PathLike, callbacks: Iterable[Callback] = ()) -> Results:
    """Trains a model, resumes its run, or finds the run finished.

    Args:
      settings: from `load_settings`.
      workdir: the run directory, local or on `gs://`.
      callbacks: instances of `Callback`, which receive the run's metrics and scores.

    Returns:
      What the run's `results.json` holds.

    Raises:
      SslrError: for bad data or settings, a `workdir` that holds something else, or a run that was asked to stop.
    """
    check_type(
        "settings", settings, Settings, "Make them with load_settings. For arrays, use SignClassifier().fit(X, y)."
    )
    check_path("workdir", workdir, "Give the directory for the run, such as 'runs/mine'.")
    check_type("callbacks", callbacks, Iterable, "Give a list of instances of sslr_jax.Callback.")
    callbacks = list(callbacks)
    for index, callback in enumerate(callbacks):
        check_type(f"callbacks[{index}]", callback, Callback, "Give an instance of a subclass of sslr_jax.Callback.")

    run, requested = RunDirectory(workdir), run_data.resolve_paths(settings)
    run.resolve_settings(requested)  # before the lock, so that another run's directory is refused untouched
    with run.acquire_lock() if is_first_host() and not run.read_results() else contextlib.nullcontext():
        return _train_in_directory(run.resolve_settings(requested), run, callbacks if is_first_host() else [])


def train_in_memory(settings: Settings, dataset: Dataset) -> ModelBundle:
    """Returns the model that `train` would make of `dataset` with `settings`, and writes no file."""
    job = TrainingJob(settings, dataset)
    params = job.create_trainer().run()
    path = epath.Path("the fitted model")
    return job.build_info().build_model(path, params, job.compute_seen_clips(), *job.scorer.calibrate_model(params))


def write_json_once(run: RunDirectory, name: str, record: Mapping[str, object]) -> None:
    """Writes `record` to the file `name` in `run` on the first host, while the other hosts wait."""
    if is_first_host():
        run.write_json(name, record)
    wait_for_all_hosts(name)


def _train_in_directory(settings: Settings, run: RunDirectory, callbacks: Sequence[Callback]) -> Results:
    start_time = time.monotonic()
    job = TrainingJob(settings, pairs=run.read_info().mirror_pairs if run.has_started else None)
    run.check_data(job.partition.compute_fingerprint(job.dataset))
    job.log_data_summary()
    if results := run.read_results():
        _logger.info("%s holds this run, finished. Nothing was changed.", run.path)
        return results

    trainer = job.create_trainer()
    wait_for_all_hosts("checked the run directory")
    with contextlib.ExitStack() as stack:
        if is_first_host():
            run.write_info(job.build_info(), job.compute_seen_clips())
            builtin_callbacks = ProgressReporter(), TensorBoardWriter(run.path / "tensorboard")
            callbacks = [*map(stack.enter_context, builtin_callbacks), *callbacks]
        store = stack.enter_context(contextlib.closing(CheckpointStore(run.checkpoint_directory)))
        supervisor = RunSupervisor(trainer, job.scorer, store, callbacks, settings.train.checkpoint_seconds)
        history = supervisor.run_trainer(setup_seconds=time.monotonic() - start_time)

    results = _write_results(run, job, trainer, history)
    for callback in callbacks:
        callback.on_train_end(results)
    return results


def _write_results(run: RunDirectory, job: TrainingJob, trainer: Trainer, history: RunHistory) -> Results:
    """Calibrates the model, and writes it with its tables and results."""
    answers = [report.pop("answers") for report in history.reports]
    supervised_report, final_report = history.reports[0], history.reports[-1]
    calibration, unknown_rule = job.scorer.calibrate_model(trainer.params)
    results: Results = {
        "val": final_report["val"],
        "test": final_report["test"],
        "supervised": {"val": supervised_report["val"], "test": supervised_report["test"]},
        "cycles": history.reports[1:],
        "labeled_clips": len(job.partition.labeled_rows),
        "unlabeled_clips": len(job.partition.unlabeled_rows),
        "steps": trainer.progress.total_steps,
        "seconds": history.seconds,
        "best_epochs": supervised_report.get("best_epochs"),
        "calibration": calibration,
        "unknown": unknown_rule,
        "notes": job.dataset.notes + job.partition.notes,
    }
    if is_first_host():
        run.write_file("pseudo_labels.csv", job.scorer.encode_pseudo_label_table(trainer.pseudo_labels))
        run.write_file("answers.csv", job.scorer.encode_answer_table(answers[0], answers[-1]))
        write_model(run.build_model(trainer.params, calibration, unknown_rule), run.model_file)
    write_json_once(run, "results.json", results)  # written last, since it marks the run as finished
    return results
