"""Starting a model from another model's parameters."""

import dataclasses

import jax
import numpy as np

from sslr_jax.data.labels import normalize_label
from sslr_jax.data.splits import Partition
from sslr_jax.errors import SslrError
from sslr_jax.models.architecture import HEAD
from sslr_jax.network import Network, Params
from sslr_jax.options import flatten_settings
from sslr_jax.settings import InitSettings
from sslr_jax.storage.model_file import ModelBundle
from sslr_jax.training.devices import DeviceSteps, replicate_tree

# Parameters mean nothing if these differ, even where their shapes would fit.
_REQUIRED_EQUAL_SETTINGS = ("model.kind", "model.heads", "input.kind", "input.normalize", "input.depth")
_SHAPE_NEUTRAL_SETTINGS = ("model.dropout", "model.logit_scale", "model.precision")


@dataclasses.dataclass(frozen=True)
class InitialParams:
    """The first `params` of a run, and which of their parts came from another model."""

    params: Params
    transferred_parts: tuple[str, ...] = ()

    def format_summary(self, init: InitSettings) -> str:
        """Returns a line that says where each part came from, and which ones `init` freezes."""
        new_parts = [part for part in self.params if part not in self.transferred_parts]
        groups = {"transferred": self.transferred_parts, "new": new_parts, "frozen": init.frozen}
        details = "; ".join(f"{name}: {', '.join(parts) or 'nothing'}" for name, parts in groups.items())
        return f"Starting from {init.checkpoint} ({details})."


def create_initial_params(
    steps: DeviceSteps, partition: Partition, seed: int, init: InitSettings, source: ModelBundle | None
) -> InitialParams:
    """Draws parameters for `seed`, and replaces parts by those of `source`, the model that `init.checkpoint` names.

    If only a cosine head is new, it is imprinted from the labelled clips of `partition`.
    """
    initial = transfer_params(steps.init_params(seed), steps.network, partition.glosses, init, source)
    new_parts = initial.params.keys() - initial.transferred_parts
    if steps.network.architecture.has_cosine_head and partition.glosses and source and new_parts == {HEAD}:
        embeddings = steps.predict(replicate_tree(initial.params), partition.labeled_rows).embeddings
        return InitialParams(_imprint_head(initial.params, embeddings, partition.labels), initial.transferred_parts)
    return initial


def transfer_params(
    random_params: Params, network: Network, glosses: list[str], init: InitSettings, source: ModelBundle | None
) -> InitialParams:
    """Returns the `random_params` of `network` with the parts that `init` names taken from `source`.

    Raises:
      SslrError: if `source` does not fit, or its head is requested and it has other `glosses`.
    """
    for key, parts in (("parts", init.parts), ("frozen", init.frozen)):
        if unknown_parts := [part for part in parts if part not in random_params]:
            raise SslrError(
                f"init.{key} names {unknown_parts[0]!r}, expected one of this model's parts: "
                f"{', '.join(random_params)}."
            )
    if source is None:
        if init.frozen:
            raise SslrError("init.frozen would keep random weights. Give init.checkpoint too.")
        return InitialParams(random_params)

    prefix = f"{init.checkpoint} cannot start this model"
    source_values, values = (dict(flatten_settings(item.get_settings())) for item in (source.network, network))
    for name in _REQUIRED_EQUAL_SETTINGS:
        if source_values[name] != values[name]:
            raise SslrError(
                f"{prefix}: its {name} is {source_values[name]}, and this run's is {values[name]}. "
                "Use the config it was trained with."
            )
    parts = init.parts or tuple(part for part in random_params if part != HEAD)
    if HEAD in parts and list(map(normalize_label, source.glosses)) != list(map(normalize_label, glosses)):
        raise SslrError(f"{prefix}: its head is for other glosses. Leave 'head' out of init.parts.")
    for part in parts:
        if jax.tree.map(np.shape, source.params.get(part)) != jax.tree.map(np.shape, random_params[part]):
            differences = ", ".join(
                f"its {name} is {source_values[name]}, not {value}"
                for name, value in values.items()
                if _can_change_shapes(name) and source_values[name] != value
            )
            raise SslrError(
                f"{prefix}: its {part} has another shape ({differences}). "
                "Set the same, or leave that part out of init.parts."
            )
    return InitialParams(random_params | {part: source.params[part] for part in parts}, parts)


def _can_change_shapes(setting_name: str) -> bool:
    is_model_size = setting_name.startswith("model.") and setting_name not in _SHAPE_NEUTRAL_SETTINGS
    return is_model_size or setting_name in ("input.frames", "input.max_frames")


def _imprint_head(params: Params, embeddings: np.ndarray, labels: np.ndarray) -> Params:
    """Points a cosine head at each class's mean embedding, so that no gradient of a random head harms the rest."""
    sums = np.zeros_like(params[HEAD])
    np.add.at(sums, labels, embeddings - embeddings.mean(0))
    norms = np.linalg.norm(sums, axis=1, keepdims=True)
    head = sums * np.linalg.norm(params[HEAD], axis=1).mean() / (norms + 1e-9)  # as long as the random rows
    return params | {HEAD: np.where(norms > 0, head, params[HEAD])}
