"""`Recognizer`, the public interface for prediction, embedding, spotting and teaching."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Self, cast, overload

import flax.linen as nn
import numpy as np

from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.deduplication import compute_clip_hashes
from sslr_jax.data.read_options import Crop, ReadOptions
from sslr_jax.data.sources import make_path_absolute
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.errors import SslrError, check_number, check_path, check_type
from sslr_jax.inference.calibration import fit_calibration
from sslr_jax.inference.decoding import Decoder
from sslr_jax.inference.examples import ExampleSource, read_examples, select_usable_rows, shorten_clip_names
from sslr_jax.inference.open_set import tune_threshold
from sslr_jax.inference.predictions import Prediction, Sign
from sslr_jax.inference.prototypes import build_taught_model, check_teachable
from sslr_jax.inference.runner import ClipRunner
from sslr_jax.inference.search import CandidateSearch
from sslr_jax.inference.spotting import Spotter
from sslr_jax.inference.stream import Stream
from sslr_jax.loading.clip_sources import ClipSource, is_single_clip
from sslr_jax.loading.readers import KeypointReader
from sslr_jax.loading.recordings import OpenRecording, RecordingOpener
from sslr_jax.network import ModelOutputs, Params
from sslr_jax.numerics import l2_normalize
from sslr_jax.segmentation.streaming import StreamingSegmenter
from sslr_jax.storage.model_file import ModelBundle, write_model
from sslr_jax.storage.run_directory import load_model

_LAZY_TIMEOUT_SECONDS = 0.25  # of reading, after which `predict_lazily` runs the clips that it has


class Recognizer:
    """A trained model. It takes videos, keypoint files and keypoints in memory, one or many at a time.

    Attributes:
      glosses: the vocabulary.
      model: the network, its parameters and its metadata.
      decoder: converts the model's logits to probabilities, scores and statuses.
    """

    def __init__(self, model: ModelBundle, options: ReadOptions | None = None, threshold: float | None = None) -> None:
        check_type("model", model, ModelBundle, "Open a model with Recognizer.load.")
        self.model = model
        self.decoder = Decoder(model, threshold)
        self.glosses = self.decoder.glosses
        self._options = options or ReadOptions()
        self._threshold = threshold
        self._runner = ClipRunner(model, self._options)

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        landmarker: str | None = None,
        layout: str = "",
        crop: str | Sequence[float] | None = None,
        threshold: float | None = None,
        fps: float | None = None,
    ) -> Self:
        """Opens a model.

        Args:
          run: a model file, a run directory, or the word `base`.
          landmarker: MediaPipe's model file, for videos. By default it is downloaded when first needed.
          layout: the layout of arrays whose points do not determine it.
          crop: x, y, width and height of the region of a video that shows the signer, in pixels or fractions.
          threshold: the familiarity below which a sign is unknown. By default it is the one stored in the model.
          fps: the frames per second of keypoints that do not state them. By default 25 is assumed.

        Returns:
          The recogniser.

        Raises:
          SslrError: if the model cannot be read, or an argument is invalid.
        """
        remedy = "Give the path of holistic_landmarker.task."
        check_type("landmarker", landmarker, (str, os.PathLike, type(None)), remedy)
        options = ReadOptions(layout, landmarker, None if crop is None else Crop.parse(crop)).with_fps(fps)
        return cls(load_model(run), options, threshold)

    @property
    def module(self) -> nn.Module:
        """The Flax module, for use in another training or inference loop.

        `module.apply({"params": params}, features, frame_mask, None)` takes a batch of preprocessed features and
        returns the logits [streams, clips, trained classes] and the embeddings [clips, width]. The last argument is the
        random state of dropout, which None disables. `predict` also averages over the streams and over the mirrored
        view, and adds the taught glosses, which the module does not know.
        """
        return self.model.network.build_module()

    @property
    def params(self) -> Params:
        """The parameters of `module`: a nested dict of arrays, which must not be modified in place.

        A taught model also has the key `variants`, which `module` ignores.
        """
        return self.model.params

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model file to `path`, such as `mine.safetensors`, replacing any file of that name."""
        check_path("path", path, "Give the name of a file, such as mine.safetensors.")
        write_model(self.model, make_path_absolute(path))

    @overload
    def predict(self, clips: ClipSource, top: int = 5) -> Prediction: ...
    @overload
    def predict(self, clips: Iterable[ClipSource], top: int = 5) -> list[Prediction]: ...
    def predict(self, clips: ClipSource | Iterable[ClipSource], top: int = 5) -> Prediction | list[Prediction]:
        """Classifies isolated signs.

        Args:
          clips: one clip or many. A clip is the path of a video or keypoint file, a `Clip`, a `Pose` or an array.
          top: the number of glosses to return per clip.

        Returns:
          A prediction for one clip, and a list for many. Among many, a bad clip gets the status `error`.

        Raises:
          SslrError: if a single clip is bad, or the model has no glosses.
        """
        predictions = list(self._iterate_predictions(_to_iterable(clips), top, math.inf))
        if not is_single_clip(clips):
            return predictions
        if predictions[0].status == "error":
            raise SslrError(predictions[0].message)
        return predictions[0]

    def predict_lazily(self, clips: Iterable[ClipSource], top: int = 5) -> Iterator[Prediction]:
        """Yields what `predict(clips, top)` returns, as each prediction is ready, with few clips in memory."""
        # An iterator, such as a camera's, may block before its next clip, so each of its clips is run immediately.
        timeout_seconds = _LAZY_TIMEOUT_SECONDS if isinstance(clips, Sized) else 0
        return self._iterate_predictions(_to_iterable(clips), top, timeout_seconds)

    def embed(self, clips: ClipSource | Iterable[ClipSource]) -> np.ndarray:
        """Computes embeddings, which are similar for clips of the same sign.

        Args:
          clips: one clip or many, as for `predict`.

        Returns:
          Unit vectors: [width] for one clip, and [clips, width] for many. A clip with no sign gives NaN.

        Raises:
          SslrError: if any clip is bad.
        """
        embeddings = []
        for _, outputs, error_message in self._runner.run_sources(_to_iterable(clips), math.inf):
            if outputs is None:
                raise SslrError(error_message)
            embedding, has_sign = outputs.embeddings[outputs.selected], outputs.weight[outputs.selected] > 0
            embeddings.append(l2_normalize(embedding) if has_sign else np.full_like(embedding, np.nan))
        return embeddings[0] if is_single_clip(clips) else np.array(embeddings, np.float32)

    def compute_outputs(self, clips: ClipSet, rows: np.ndarray) -> ModelOutputs[np.ndarray]:
        """Returns the logits [rows, classes] and the embeddings [rows, width] for `rows`, at least one, of `clips`."""
        return self._runner.compute_outputs(clips, rows)

    def spot(
        self, recordings: ClipSource | Iterable[ClipSource], *, candidates: int | None = None, fps: float | None = None
    ) -> list[Sign]:
        """Finds and classifies the signs in recordings of any length.

        Args:
          recordings: one or many, in any form that `predict` takes.
          candidates: return this many best-scoring occurrences of each gloss instead, with no threshold.
          fps: the frames per second of recordings that do not state them.

        Returns:
          The signs by recording and time, or with `candidates`, by gloss and decreasing score.

        Raises:
          SslrError: if a recording is bad, or the model has no glosses or reads pixels.
        """
        sources = list(_to_iterable(recordings))
        self.require_keypoints()
        opener = RecordingOpener(sources, self._options.with_fps(fps))
        return [sign for _, sign in self.spot_lazily(map(opener.open_recording, sources), candidates)]

    def spot_lazily(self, recordings: Iterable[OpenRecording], candidates: int | None) -> Iterator[tuple[int, Sign]]:
        """Yields each sign that `spot` finds for `candidates`, preceded by its index in `recordings`."""
        search = None if candidates is None else CandidateSearch(self.model, self.decoder, candidates)
        for index, recording in enumerate(recordings):
            spotter = self._create_spotter(recording.path)
            segments = StreamingSegmenter(recording.start_seconds).segment_recording(recording.iterate_blocks())
            if search:
                search.add_recording(recording.path, spotter.run_segments(segments))
            else:
                yield from ((index, sign) for sign in spotter.spot_signs(segments))
        if search:
            yield from search.iterate_candidates()

    def stream(self, fps: float | None = None, size: tuple[float, float] | None = None) -> Stream:
        """Creates an object that takes one frame at a time, and returns the signs as they end.

        Args:
          fps: the frames per second. By default it is that of each `Clip` that states one, and otherwise 30.
          size: the image's width and height. It is estimated for keypoints that come without it.

        Returns:
          A new stream.

        Raises:
          SslrError: if an argument is invalid, or the model has no glosses or reads pixels.
        """
        self.require_keypoints()
        return Stream(functools.partial(self._create_spotter, None), self._options, fps, size)

    def teach(
        self,
        examples: ExampleSource,
        *,
        keep: bool = False,
        pattern: str = "",
        columns: Sequence[str] = (),
        tier: str = "",
        media: str = "",
    ) -> Self:
        """Builds a classifier for the signs of some examples, with no training.

        Args:
          examples: the path of a directory, manifest or ELAN file, or a mapping from each gloss to one clip or several.
          keep: whether to retain this model's glosses too.
          pattern, columns, tier, media: as the flags of those names.

        Returns:
          A new recogniser. This one is not modified.

        Raises:
          SslrError: if this model cannot be taught, or no example is usable.
        """
        check_teachable(self.model, keep)
        check_type("columns", columns, list | tuple, "Give a list such as ['label=Word'].")
        text_arguments = [("pattern", pattern), ("tier", tier), ("media", media)]
        for name, value in text_arguments + [("columns", column) for column in columns]:
            check_type(name, value, str, "Give text, as for the flag of that name.")
        label_options = LabelOptions(pattern, tuple(columns), tier, media, self._options.fps)
        kept_glosses = self.model.glosses if keep else []
        dataset = read_examples(examples, KeypointReader(self._options), self._options, label_options, kept_glosses)

        preprocessor = self.model.network.preprocessor
        incompatibilities = preprocessor.find_incompatibilities(self.model.training_profile, dataset.clips)
        embeddings = self._runner.compute_embeddings(dataset.clips)
        rows, val_rows = select_usable_rows(dataset, incompatibilities, np.isfinite(embeddings).all(1))
        names, glosses = shorten_clip_names(dataset, rows), list(dataset.gloss[rows])
        model = build_taught_model(self.model, names, glosses, embeddings[rows], keep=keep)
        seen_clips = np.union1d(model.seen_clips, compute_clip_hashes(dataset, rows))
        model = dataclasses.replace(model, seen_clips=seen_clips, layout=self._options.layout or model.layout)
        if len(val_rows) and not keep:  # a kept model's calibration covers glosses that these clips do not show
            model = _calibrate_model(model, dataset, val_rows)
        return type(self)(model, self._options, self._threshold)

    def require_glosses(self) -> None:
        """Raises `SslrError` if the model has no glosses."""
        if not self.glosses:
            raise SslrError(
                f"{self.model.path} saw no label in training, so it has no glosses. Train from it with init.checkpoint."
            )

    def require_keypoints(self) -> None:
        """Raises `SslrError` unless the model has glosses and reads keypoints."""
        self.require_glosses()
        if self.model.network.preprocessor.reads_pixels:
            raise SslrError(f"{self.model.path} reads pixels. Give a model that was trained on keypoints.")

    def _iterate_predictions(
        self, clips: Iterable[ClipSource], top: int, timeout_seconds: float
    ) -> Iterator[Prediction]:
        self.require_glosses()
        check_number("top", top, 1, math.inf, "Give the number of glosses per clip, such as 5.", require_integer=True)
        for path, outputs, error_message in self._runner.run_sources(clips, timeout_seconds):
            if outputs is None:
                yield Prediction(path, "error", message=error_message)
            else:
                yield self.decoder.decode_clip(path, outputs, top)

    def _create_spotter(self, path: str | None) -> Spotter:
        return Spotter(self.model, self.decoder, self._runner.compiled_model, path)


def _calibrate_model(model: ModelBundle, dataset: Dataset, val_rows: np.ndarray) -> ModelBundle:
    """Fits the temperature and the threshold of a taught `model` on `val_rows` of `dataset`."""
    assert model.unknown_rule
    logits = ClipRunner(model, ReadOptions()).compute_outputs(dataset.clips, val_rows).logits
    labels = dataset.encode_labels(model.glosses)[val_rows]
    unknown_rule = tune_threshold(model.unknown_rule, logits, labels)
    return dataclasses.replace(model, calibration=fit_calibration(logits, labels), unknown_rule=unknown_rule)


def _to_iterable(clips: ClipSource | Iterable[ClipSource]) -> Iterable[ClipSource]:
    return [clips] if is_single_clip(clips) else cast(Iterable[ClipSource], clips)
