"""One preprocessor per `input.kind`. It decides how clips are read, batched and turned into features."""

from sslr_jax.preprocessing.base import Preprocessor
from sslr_jax.preprocessing.papers import RawPreprocessor, ResNetPreprocessor, SpoterPreprocessor
from sslr_jax.preprocessing.signing import SigningPreprocessor
from sslr_jax.settings import AugmentSettings, InputSettings

_PREPROCESSORS: dict[str, type[Preprocessor]] = {
    "signing": SigningPreprocessor,
    "spoter": SpoterPreprocessor,
    "raw": RawPreprocessor,
    "resnet": ResNetPreprocessor,
}


def create_preprocessor(settings: InputSettings, augment: AugmentSettings) -> Preprocessor:
    """Creates the preprocessor that `settings.kind` names."""
    return _PREPROCESSORS[settings.kind](settings, augment)
