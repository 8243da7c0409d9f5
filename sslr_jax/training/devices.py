"""The pmapped train and predict steps: the only module that knows of devices and hosts.

A batch is global. It is padded with zero weights to a multiple of the device count, and each host gathers only the
slots of its own devices, so the number of devices changes no result.

An accelerator finishes one of our steps sooner than Python can send the next. So it is sent many steps in one dispatch,
and keeps the clips in its own memory if they fit.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import multihost_utils

from sslr_jax import registry
from sslr_jax.data.batches import Batcher, ClipBatch
from sslr_jax.logs import get_logger
from sslr_jax.network import ModelOutputs, Network, Params
from sslr_jax.runtime import CPU_OPTIONS, GPU_OPTIONS
from sslr_jax.settings import TrainSettings
from sslr_jax.ssl.base import DEVICE_AXIS, SslAlgorithm
from sslr_jax.training.objective import BatchTargets, Objective, sum_over_devices
from sslr_jax.training.optimizers import create_optimizer

_PREDICTED_CLIPS_PER_DEVICE = 64
_MAX_STEPS_PER_DISPATCH = 32
_MAX_DISPATCH_FRAMES_PER_DEVICE = 1 << 19
_CACHED_PROGRAM_COUNT = 8
# The `train` settings that no program reads, so that runs which differ only in these share their programs.
_HOST_SETTINGS = ("learning_rate", "steps", "effort", "epochs", "mirror_pairs", "checkpoint_seconds")
_MAX_RESIDENT_BYTES = 4 << 30
_MAX_RESIDENT_FRACTION = 0.25  # of a device's memory


class TrainState(NamedTuple):
    """What a step changes. `step_state` is that of an SSL algorithm that adds a loss."""

    params: Params
    optimizer_state: optax.OptState
    step_state: Any = None


class StepSpec(NamedTuple):
    """One update: the batcher's `rows` and their `labels`, and `seeds` for a whole batch, which may have more slots."""

    rows: np.ndarray
    labels: np.ndarray
    seeds: np.ndarray
    learning_rate: float


class StepMetrics(NamedTuple):
    """The metrics of a dispatch's last step. Reading them waits for the device."""

    loss: jax.Array
    gradient_norm: jax.Array
    learning_rate: jax.Array


class _DeviceClips(NamedTuple):
    """A device's clips: the `rows` of `clips`, or all of `clips` if `rows` is None."""

    clips: ClipBatch
    rows: np.ndarray | None

    def gather_clips(self) -> ClipBatch:
        return self.clips if self.rows is None else jax.tree.map(lambda array: array[self.rows], self.clips)


class Dispatch(NamedTuple):
    """The steps that a device is sent at once."""

    clips: _DeviceClips  # [steps × clips]
    targets: BatchTargets  # [steps, clips]
    learning_rates: np.ndarray  # [steps]
    step_count: np.ndarray  # the number of steps that are not padding
    compute_gradient_norm: np.ndarray  # a boolean; the norm costs a pass over the gradient


class _Programs:
    """The jitted functions of one objective. They hold no data, so runs on other clips can share them."""

    def __init__(self, objective: Objective, frozen: tuple[str, ...], accelerated: bool) -> None:
        self._objective, self._network, self._loss_algorithm = objective, objective.network, objective.loss_algorithm
        self._optimizer = create_optimizer(objective.settings, frozen, accelerated=accelerated)
        self.init_params = jax.jit(self._network.init_params)
        self.init_state = _pmap(self._create_device_state)
        self.predict = _pmap(self._predict_on_device)
        self.run_dispatch = _pmap(self._train_on_device, donate_argnums=0)

    def _create_device_state(self, params: Params) -> TrainState:
        step_state = self._loss_algorithm.init_step_state(params) if self._loss_algorithm else None
        return TrainState(params, self._optimizer.init(params), step_state)

    def _train_on_device(self, state: TrainState, dispatch: Dispatch) -> tuple[TrainState, StepMetrics]:
        seeds, clips = dispatch.targets.seeds, dispatch.clips.gather_clips()
        views = self._objective.augment_clips(clips, seeds.reshape(-1))
        clips, views = jax.tree.map(lambda array: array.reshape(seeds.shape + array.shape[1:]), (clips, views))
        per_step = (clips, views, dispatch.targets), dispatch.learning_rates

        def run_step(index: Any, carry: tuple[TrainState, jax.Array, Params]) -> tuple[TrainState, jax.Array, Params]:
            params, optimizer_state, step_state = carry[0]
            batch, learning_rate = jax.tree.map(lambda array: array[index], per_step)
            compute_gradients = jax.value_and_grad(self._objective.compute_shard_loss)
            loss, gradients = sum_over_devices(compute_gradients(params, step_state, *batch))
            updates, optimizer_state = self._optimizer.update(gradients, optimizer_state, params)
            params = jax.tree.map(lambda param, update: param + learning_rate * update, params, updates)
            if self._loss_algorithm:
                step_state = self._loss_algorithm.update_step_state(step_state, params)
            return TrainState(params, optimizer_state, step_state), loss, gradients

        carry = state, jnp.zeros(()), jax.tree.map(jnp.zeros_like, state.params)
        with self._network.architecture.use_matmul_precision():
            if len(seeds) > 1:
                state, loss, gradients = jax.lax.fori_loop(0, dispatch.step_count, run_step, carry)
            else:
                state, loss, gradients = run_step(0, carry)
        norm = jax.lax.cond(dispatch.compute_gradient_norm, optax.tree.norm, lambda _: jnp.zeros(()), gradients)
        return state, StepMetrics(loss, norm, jnp.asarray(dispatch.learning_rates)[dispatch.step_count - 1])

    def _predict_on_device(self, params: Params, clips: _DeviceClips) -> ModelOutputs[jax.Array]:
        return jax.lax.all_gather(self._network.predict(params, clips.gather_clips()), DEVICE_AXIS, tiled=True)


_get_cached_programs = functools.lru_cache(_CACHED_PROGRAM_COUNT)(_Programs)


def _get_programs(objective: Objective, frozen: tuple[str, ...]) -> _Programs:
    """Returns the programs of a recent equal objective, which saves each fold or seed seconds of tracing."""
    if registry.has_plugins():  # a name in the settings may since have been registered for other code
        return _Programs(objective, frozen, is_accelerated())
    defaults = {name: getattr(TrainSettings, name) for name in _HOST_SETTINGS}
    objective = dataclasses.replace(objective, settings=dataclasses.replace(objective.settings, **defaults))
    return _get_cached_programs(objective, frozen, is_accelerated())


class DeviceSteps:
    """Trains and predicts on the segments of one batcher. A `TrainState` here is replicated over this host's devices.

    Attributes:
      network: the network to train.
      batcher: holds the clips.
      loss_algorithm: the SSL algorithm whose loss each step adds, if any.
      steps_per_dispatch: the largest number of steps that `run_steps` takes.
      run_dispatch: the pmapped function from a state and a `Dispatch` to the next state and `StepMetrics`.
    """

    def __init__(
        self,
        network: Network,
        batcher: Batcher,
        settings: TrainSettings,
        *,
        frozen: tuple[str, ...] = (),
        loss_algorithm: SslAlgorithm | None = None,
    ) -> None:
        """`frozen` names the parts of the model that training does not change."""
        self.network, self.batcher, self.loss_algorithm = network, batcher, loss_algorithm
        self._max_padded_length = batcher.get_bucket_length(np.arange(len(batcher.frame_counts)))
        # Padding costs little on an accelerator, unless the model takes its frames one after another.
        self._uses_one_shape = is_accelerated() and not network.architecture.is_recurrent
        max_frames = _MAX_DISPATCH_FRAMES_PER_DEVICE * jax.device_count()
        max_steps = max_frames // (settings.batch_size * self._max_padded_length)
        self.steps_per_dispatch = int(np.clip(max_steps, 1, _MAX_STEPS_PER_DISPATCH)) if self._uses_one_shape else 1
        self._programs = _get_programs(Objective(network, settings, loss_algorithm), frozen)
        self.run_dispatch = self._programs.run_dispatch

    def init_params(self, seed: int) -> Params:
        """Returns random initial parameters for `seed`, on the host."""
        key = jax.random.key(seed, impl="rbg")  # compiles several times faster than threefry
        clips = self.batcher.gather_batch(np.zeros(1, int), int(self.batcher.buckets[0]))
        return jax.device_get(self._programs.init_params(key, clips))

    def create_train_state(self, params: Params) -> TrainState:
        """Returns a replicated state with the host's `params` and a new optimiser state."""
        return self._programs.init_state(replicate_tree(params))

    def run_steps(
        self, state: TrainState, steps: Sequence[StepSpec], *, compute_gradient_norm: bool = False
    ) -> tuple[TrainState, StepMetrics]:
        """Runs up to `steps_per_dispatch` `steps`. It returns before the device has finished, and consumes `state`."""
        return self.run_dispatch(state, self.build_dispatch(steps, compute_gradient_norm))

    def build_dispatch(self, steps: Sequence[StepSpec], compute_gradient_norm: bool) -> Dispatch:
        """Pads `steps` to `steps_per_dispatch`, and sends their data to this host's devices."""
        slots = _get_local_slots(len(steps[0].seeds))
        padded_steps = [*steps, *[steps[-1]] * (self.steps_per_dispatch - len(steps))]

        def fill_slots(step: StepSpec) -> tuple[np.ndarray, ...]:
            indices = np.minimum(slots, len(step.rows) - 1)
            return step.rows[indices], step.labels[indices], slots < len(step.rows), step.seeds[indices]

        rows, labels, mask, seeds = (np.stack(arrays, 1) for arrays in zip(*map(fill_slots, padded_steps), strict=True))
        targets = BatchTargets._make((labels.astype(np.int32), mask.astype(np.float32), seeds))
        learning_rates = np.array([step.learning_rate for step in padded_steps], np.float32)
        shared = learning_rates, np.array(len(steps), np.int32), np.array(compute_gradient_norm)
        clips = self._shard_clips(rows.reshape(len(slots), -1), steps[0].rows)
        return Dispatch(clips, _shard_tree(targets), *replicate_tree(shared))

    def predict(self, params: Params, rows: np.ndarray) -> ModelOutputs[np.ndarray]:
        """Returns the outputs for `rows`, in their order and on every host. `params` must be replicated."""
        has_buckets = len(self.batcher.buckets) > 1 and not self._uses_one_shape
        batch_size = _PREDICTED_CLIPS_PER_DEVICE // (4 if has_buckets else 1) * jax.device_count()
        slots = _get_local_slots(batch_size)

        def start_batch(batch_rows: np.ndarray) -> ModelOutputs[jax.Array]:
            local_rows = batch_rows[np.minimum(slots, len(batch_rows) - 1)]
            return self._programs.predict(params, self._shard_clips(local_rows, batch_rows))

        return ModelOutputs(*self.batcher.map_batches(rows, batch_size, start_batch, copy_to_host))

    def _shard_clips(self, local_rows: np.ndarray, global_rows: np.ndarray) -> _DeviceClips:
        """Sends `local_rows` [local devices, clips] to their devices, padded as all hosts pad `global_rows`."""
        if self._resident_clips is not None:
            return _DeviceClips(self._resident_clips, _shard_tree(local_rows.astype(np.int32)))
        length = self._max_padded_length if self._uses_one_shape else self.batcher.get_bucket_length(global_rows)
        clips = self.batcher.gather_batch(local_rows.reshape(-1), length)
        clips = jax.tree.map(lambda array: array.reshape(local_rows.shape + array.shape[1:]), clips)
        return _DeviceClips(_shard_tree(clips), None)

    @functools.cached_property
    def _resident_clips(self) -> ClipBatch | None:
        """Every segment, on each device; None if they are gathered on the host for each batch."""
        rows = np.arange(len(self.batcher.frame_counts))
        device_bytes = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
        byte_count = len(rows) * self.batcher.gather_batch(rows[:1], self._max_padded_length).frames.nbytes
        if not self._uses_one_shape or byte_count > min(_MAX_RESIDENT_BYTES, _MAX_RESIDENT_FRACTION * device_bytes):
            return None
        return replicate_tree(self.batcher.gather_batch(rows, self._max_padded_length))


def is_accelerated() -> bool:
    """Returns whether JAX runs on a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def _pmap(function: Callable[..., Any], donate_argnums: int | tuple[()] = ()) -> Callable[..., Any]:
    mapped = jax.pmap(function, DEVICE_AXIS, donate_argnums=donate_argnums)
    if jax.process_count() > 1:  # `jit` would not join the hosts' arrays; `initialize_distributed` has set the options
        return mapped
    options = {"gpu": GPU_OPTIONS, "cpu": CPU_OPTIONS}.get(jax.default_backend())
    return jax.jit(mapped, donate_argnums=donate_argnums, compiler_options=options)


def _get_local_slots(batch_size: int) -> np.ndarray:
    """Returns [local devices, slots per device]: the slots of the global batch that this host fills."""
    slots = np.arange(-(-batch_size // jax.device_count()) * jax.device_count())
    return slots.reshape(jax.process_count(), jax.local_device_count(), -1)[jax.process_index()]


def _shard_tree[Tree](tree: Tree) -> Tree:
    """Sends arrays [local devices, ...] to their devices."""
    mesh = jax.sharding.Mesh(jax.local_devices(), (DEVICE_AXIS,))
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(DEVICE_AXIS)))


def replicate_tree[Tree](tree: Tree) -> Tree:
    """Copies each array of `tree` to every local device, which adds a leading axis."""
    return _shard_tree(jax.tree.map(lambda leaf: np.stack([leaf] * jax.local_device_count()), tree))


def copy_to_host(tree: Any) -> Any:
    """Copies one device's replica of `tree` to NumPy. A view would not do, since the next step reuses the buffers."""
    return jax.tree.map(lambda array: np.array(array.addressable_data(0)).reshape(array.shape[1:]), tree)


def reduce_flags(*flags: bool) -> list[bool]:
    """Returns for each of `flags` whether any host set it. All hosts must call it together."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()


def is_first_host() -> bool:
    """Returns whether this is the host that logs and writes results."""
    return jax.process_index() == 0


def get_first_host_logger(name: str) -> logging.Logger:
    """Returns the logger of the module `name`, which drops its records on every host but the first."""
    logger = get_logger(name)
    logger.addFilter(lambda _: is_first_host())
    return logger


def wait_for_all_hosts(barrier_name: str) -> None:
    """Blocks until every host has called it with `barrier_name`."""
    multihost_utils.sync_global_devices(barrier_name)
