"""Which settings exist: those of `settings.py`, the options of built-in extensions, and those of selected plug-ins."""

import difflib
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from sslr_jax import registry, settings
from sslr_jax.errors import SslrError
from sslr_jax.options import NonNegativeInt, SettingSpec, SettingValue, collect_specs

SECTIONS: dict[str, type[Any]] = {
    "data": settings.DataSettings,
    "input": settings.InputSettings,
    "augment": settings.AugmentSettings,
    "model": settings.ModelSettings,
    "train": settings.TrainSettings,
    "ssl": settings.SslSettings,
    "init": settings.InitSettings,
    "compare": settings.CompareSettings,
}
EXTENSIBLE_SECTIONS = [name for name, section in SECTIONS.items() if issubclass(section, settings.ExtensibleSection)]


class UnknownSettingError(SslrError):
    """Neither a section nor a registered extension declares the setting `name`."""

    name: str


@functools.cache
def get_builtin_specs() -> dict[str, SettingSpec]:
    """Returns the settings that exist without any plug-in, by dotted name and in the order of the sections."""
    options = _collect_option_specs(_list_extension_classes(builtin=True))
    specs = {"seed": SettingSpec(NonNegativeInt, 0)}
    for section_name, section_class in SECTIONS.items():
        fields = collect_specs(section_class, excluded_names=("options",))
        specs |= {f"{section_name}.{name}": spec for name, spec in fields.items()}
        specs |= {name: spec for name, spec in options.items() if name not in specs and name.startswith(section_name)}
    return specs


def get_specs(model_kind: str, ssl_rule: str, augmentations: Iterable[str]) -> dict[str, SettingSpec]:
    """Returns the settings of a run that selects these extensions, by dotted name.

    Raises:
      SslrError: if one of the extensions is not registered.
    """
    selected_classes = [
        registry.MODELS.get_class(model_kind),
        registry.SSL_ALGORITHMS.get_class(ssl_rule),
        *map(registry.AUGMENTATIONS.get_class, augmentations),
    ]
    return get_builtin_specs() | _collect_option_specs(selected_classes)


def parse_settings(values: Mapping[str, object]) -> tuple[dict[str, SettingValue], dict[str, object]]:
    """Checks explicit values against the schema of the extensions that they select.

    Args:
      values: by dotted name. A value may be the text of a flag.

    Returns:
      The parsed values, and the unparsed ones that are options of plug-ins that are registered but not selected.

    Raises:
      SslrError: for an unknown setting or extension, or a value that does not fit its type.
    """

    def parse_selector(name: str) -> Any:
        spec = get_builtin_specs()[name]
        return spec.parse_value(name, values.get(name, spec.default))

    specs = get_specs(parse_selector("model.kind"), parse_selector("ssl.rule"), parse_selector("augment.operations"))
    inactive_options = {name: value for name, value in values.items() if name not in specs}
    for name in inactive_options:
        _check_plugin_option(name, specs)
    parsed_values = {name: specs[name].parse_value(name, value) for name, value in values.items() if name in specs}
    return parsed_values, inactive_options


def _check_plugin_option(name: str, specs: Mapping[str, SettingSpec]) -> None:
    if name not in _collect_option_specs(_list_extension_classes(builtin=False)):
        registry.load_installed_plugins()
    if name not in _collect_option_specs(_list_extension_classes(builtin=False)):
        matches = difflib.get_close_matches(name, specs, 1)
        hint = f"Did you mean {matches[0]}?" if matches else "docs/settings.md lists them all."
        error = UnknownSettingError(f"There is no config key {name}. {hint}")
        error.name = name
        raise error


def _list_extension_classes(*, builtin: bool) -> list[type[registry.Extension[Any]]]:
    return [extension for source in registry.REGISTRIES for extension in source.list_classes(builtin=builtin)]


def _collect_option_specs(extension_classes: Iterable[type[registry.Extension[Any]]]) -> dict[str, SettingSpec]:
    return {
        f"{extension_class.section_name}.{name}": spec
        for extension_class in extension_classes
        for name, spec in registry.get_option_specs(extension_class).items()
    }
