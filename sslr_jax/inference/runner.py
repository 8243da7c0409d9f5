"""Runs a model on clips: reads them in groups, segments them, and applies the network to each segment."""

import functools
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from sslr_jax.data.batches import Batcher, SegmentTable
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.errors import SslrError
from sslr_jax.inference.decoding import ClipOutputs, is_clip_rejected
from sslr_jax.inference.segment_selection import SegmentOutputs, compute_segment_outputs
from sslr_jax.loading.clip_sources import ClipSource
from sslr_jax.loading.readers import read_clips
from sslr_jax.network import ModelOutputs
from sslr_jax.storage.model_file import ModelBundle
from sslr_jax.trace_cache import jit_with_trace_cache

_BATCH_SIZE = 64
_MAX_UNBATCHED_CLIPS = 4
_MAX_GROUP_CLIPS = 512
_MAX_GROUP_FRAMES = 50_000
_NON_FINITE_LOGITS = "its coordinates make the model's logits infinite or NaN. Check it with `sslr inspect`."


class ClipResult(NamedTuple):
    """The result for one clip source."""

    path: str | None
    outputs: ClipOutputs | None  # None if the clip could not be read or was rejected
    error_message: str = ""


def mask_joints[Array: (np.ndarray, jax.Array)](frames: Array, joint_indices: np.ndarray) -> Array:
    """Returns `frames` [clips, frames, joints, 3] with NaN at `joint_indices`, in NumPy or JAX."""
    if not len(joint_indices):
        return frames
    is_masked = np.isin(np.arange(frames.shape[2]), joint_indices)
    return cast(Array, frames.__array_namespace__().where(is_masked[None, None, :, None], np.nan, frames))


class CompiledModel:
    """A model's jitted forward pass, with its parameters on the device."""

    def __init__(self, model: ModelBundle) -> None:
        self._params = jax.device_put(model.params)
        self._untrained_joints = model.network.preprocessor.get_untrained_joints(model.training_profile)
        self._predict = jit_with_trace_cache(model.network.predict, model.network)

    def run_segments(self, batcher: Batcher, rows: np.ndarray, *, batch_size: int) -> ModelOutputs[np.ndarray]:
        """Applies the model to segments, with the joints that it was not trained on masked.

        Args:
          batcher: the source of the frames.
          rows: at least one row of `batcher.segments`.
          batch_size: each distinct value costs one compilation.

        Returns:
          The outputs in the order of `rows`.
        """

        def dispatch_batch(batch_rows: np.ndarray) -> list[jax.Array]:
            batch = batcher.gather_batch(np.resize(batch_rows, batch_size), batcher.get_bucket_length(batch_rows))
            return self._predict(self._params, batch._replace(frames=mask_joints(batch.frames, self._untrained_joints)))

        def fetch_outputs(outputs: list[jax.Array]) -> list[np.ndarray]:
            return [np.asarray(array) for array in outputs]

        return ModelOutputs(*batcher.map_batches(rows, batch_size, dispatch_batch, fetch_outputs))


class ClipRunner:
    """Runs one model on isolated clips.

    Attributes:
      compiled_model: the forward pass, which spotting shares.
    """

    def __init__(self, model: ModelBundle, options: ReadOptions) -> None:
        self.compiled_model = CompiledModel(model)
        self._training_profile = model.training_profile
        self._preprocessor = model.network.preprocessor
        self._reader = self._preprocessor.create_reader(options)

    def compute_outputs(self, clips: ClipSet, rows: np.ndarray) -> ModelOutputs[np.ndarray]:
        """Returns the logits and the embeddings for `rows`, at least one, of `clips`, in the order of `rows`."""
        _, segment_outputs = self._run_model(ClipSet(clips.frames, clips.rows[rows]))
        return segment_outputs.get_selected_outputs()

    def compute_embeddings(self, clips: ClipSet) -> np.ndarray:
        """Returns the unnormalised embeddings [clips, width] of `clips`, with NaN for a clip with no sign."""
        groups = []
        for start in range(0, len(clips), _MAX_GROUP_CLIPS):
            segments, outputs = self._run_model(ClipSet(clips.frames, clips.rows[start : start + _MAX_GROUP_CLIPS]))
            has_sign = segments.weight[outputs.table_rows[outputs.selected_segments]] > 0
            groups.append(np.where(has_sign[:, None], outputs.get_selected_outputs().embeddings, np.nan))
        return np.concatenate(groups)

    def run_sources(self, sources: Iterable[ClipSource], timeout_seconds: float) -> Iterator[ClipResult]:
        """Reads clips and runs the model on them in groups.

        Args:
          sources: paths, or keypoints in memory.
          timeout_seconds: the reading time after which a group is run even if it is not full.

        Yields:
          One result per source, in order.
        """
        group: list[tuple[str | None, Any]] = []
        frame_count, start_time = 0, time.monotonic()
        for path, clip in read_clips(self._reader, sources):
            frame_count += 0 if isinstance(clip, SslrError) else len(clip)
            group.append((path, clip))
            is_full = len(group) >= _MAX_GROUP_CLIPS or frame_count >= _MAX_GROUP_FRAMES
            if is_full or time.monotonic() - start_time >= timeout_seconds:
                yield from self._run_group(group)
                group, frame_count, start_time = [], 0, time.monotonic()
        yield from self._run_group(group)

    def _run_model(self, clips: ClipSet) -> tuple[SegmentTable, SegmentOutputs]:
        batcher = self._preprocessor.create_batcher(clips, shared_shape=True)
        batch_size = 1 if len(clips) <= _MAX_UNBATCHED_CLIPS else _BATCH_SIZE
        apply_model = functools.partial(self.compiled_model.run_segments, batcher, batch_size=batch_size)
        return batcher.segments, compute_segment_outputs(batcher.segments, np.arange(len(clips)), apply_model)

    def _run_group(self, group: list[tuple[str | None, Any]]) -> Iterator[ClipResult]:
        """Yields a result for each path of `group`, which is paired with its clip or its read error."""
        # The generator never starts, and so the model never runs, if no clip was read.
        results = self._run_clips([(path, clip) for path, clip in group if not isinstance(clip, SslrError)])
        for path, clip in group:
            yield ClipResult(path, None, str(clip)) if isinstance(clip, SslrError) else next(results)

    def _run_clips(self, group: list[tuple[str | None, Any]]) -> Iterator[ClipResult]:
        clips = self._reader.build_clip_set([clip for _, clip in group])
        incompatibilities = self._preprocessor.find_incompatibilities(self._training_profile, clips)
        segments, segment_outputs = self._run_model(clips)
        frame_ranges = segments.frame_indices[:, [0, -1]][segment_outputs.table_rows]
        weight = segments.weight[segment_outputs.table_rows]
        logits, embeddings = segment_outputs.outputs
        for row, ((path, _), incompatibility) in enumerate(zip(group, incompatibilities, strict=True)):
            indices = segment_outputs.clip_segments[row, : segment_outputs.segment_counts[row]]
            selected = int(segment_outputs.selected_columns[row])
            outputs = ClipOutputs(
                frame_ranges[indices], weight[indices], logits[indices], embeddings[indices], selected
            )
            if is_clip_rejected(outputs.logits[selected], outputs.weight[selected], not incompatibility):
                cause = incompatibility if np.isfinite(outputs.logits[selected]).all() else _NON_FINITE_LOGITS
                yield ClipResult(path, None, f"{path or 'The clip'}: {cause}")
            else:
                yield ClipResult(path, outputs)
