"""Config files: Python files whose `get_config` returns an ml-collections `ConfigDict` of settings."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from sslr_jax.config.resolved import Settings
from sslr_jax.errors import SslrError, check_path, check_type
from sslr_jax.options import SettingValue, flatten_settings
from sslr_jax.registry import run_python_file

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "configs").is_dir() else _PACKAGE_DIRECTORY.parent
) / "configs"


class _DefaultConfig(ConfigDict):
    """Records which keys a config file does not set. Only those may follow an automatic default."""

    def __init__(self, values: Mapping[str, object] | None = None, **options: bool) -> None:
        object.__setattr__(self, "_unset_keys", set())
        super().__init__(**options)
        for key, value in (values or {}).items():
            self[key] = _DefaultConfig(value) if isinstance(value, dict) else value
        self._unset_keys.update(self.keys())

    def __setitem__(self, key: str, value: object) -> None:
        super().__setitem__(key, value)
        self._unset_keys.discard(key)


def default_config() -> Any:
    """Returns our best recipe as a `ConfigDict`, for a config file to change."""
    return _DefaultConfig(Settings().to_nested_dict())


def no_augmentation() -> dict[str, SettingValue]:
    """Returns the values for `config.augment.update` that switch every augmentation of that section off."""
    defaults = Settings().augment.to_dict()
    return {name: value if name in ("operations", "probability") else type(value)() for name, value in defaults.items()}


def chosen_variants(variant: str, known: tuple[str, ...]) -> set[str]:
    """Returns the words of `variant`, the `a,b` of a config named `FILE:a,b`. Each must be one of `known`."""
    variants = set(filter(None, variant.split(",")))
    if unknown_variants := variants - set(known):
        raise SslrError(f"This config has no variant {min(unknown_variants)!r}. It has: {', '.join(known)}.")
    return variants


def load_settings(spec: str | os.PathLike[str], overrides: Mapping[str, object] | None = None) -> Settings:
    """Runs a config file and resolves its settings.

    Args:
      spec: `FILE[:VARIANT]`, or `NAME[:VARIANT]` for a config that comes with the package.
      overrides: values by dotted name, such as `{"data.labeled_fraction": 0.25}`.

    Returns:
      The validated settings.

    Raises:
      SslrError: if the config is missing or fails, or a setting is invalid.
    """
    check_path("config", spec, "Give a config's name, such as 'custom', or its path. Changes come second.")
    check_type("overrides", overrides, (Mapping, type(None)), "Give a dict such as {'data.path': 'poses/'}.")
    config = run_config_file(os.fspath(spec))
    if not isinstance(config, ConfigDict | dict):
        raise SslrError(f"The config {spec} gives no ConfigDict. If it is a study, run it with `sslr study`.")
    explicit_values = dict(_iterate_explicit_values(ConfigDict(config) if isinstance(config, dict) else config))
    return Settings().updated(explicit_values | dict(flatten_settings(overrides or {})))


def run_config_file(spec: str, directory: Path = CONFIG_DIRECTORY) -> object:
    """Returns the result of `get_config` in `spec`, which is `FILE[:VARIANT]`, or `NAME[:VARIANT]` in `directory`."""
    name, _, variant = spec.rpartition(":") if ":" in Path(spec).name else (spec, "", "")
    is_user_file = Path(name).is_file() or Path(name).parent.name not in ("", directory.name)
    path = Path(name) if is_user_file else directory / f"{Path(name).stem}.py"
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in directory.glob("[a-z]*.py")))
        raise SslrError(f"There is no config {name}. Give a Python file, or one of: {names}.")
    try:
        get_config = run_python_file(path)["get_config"]
        return get_config(variant) if variant else get_config()
    except SslrError:
        raise
    except Exception as error:
        raise SslrError(f"The config {spec} failed ({type(error).__name__}: {error}). Check its get_config.") from error


def get_config_name(spec: str) -> str:
    """Returns a name for files, such as `wlasl-paper` for the `spec` `configs/wlasl.py:paper`."""
    name, _, variant = Path(spec).name.partition(":")
    return "-".join(word for word in [name.removesuffix(".py"), *variant.split(",")] if word)


def _iterate_explicit_values(config: ConfigDict) -> Iterator[tuple[str, object]]:
    """Yields the values that a config file set, by dotted name."""
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            yield from flatten_settings({key: dict(_iterate_explicit_values(value))})
        elif not (isinstance(config, _DefaultConfig) and key in config._unset_keys):
            yield key, value
