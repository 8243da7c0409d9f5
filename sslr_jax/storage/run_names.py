"""Naming a run after its settings. A name follows from the explicit values, so no new setting or default changes it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from sslr_jax.config.resolved import Settings
from sslr_jax.files import compute_fingerprint
from sslr_jax.migrations import FORMAT_1_DEFAULTS
from sslr_jax.options import SettingValue, flatten_settings


@dataclasses.dataclass(frozen=True)
class _UnquotedText:
    """Text that is hashed as it stands, where the `repr` of a string would add quotes."""

    text: str

    def __repr__(self) -> str:
        return self.text


def compute_run_name(
    settings: Settings, *facts: object, substitutions: Mapping[str, SettingValue] | None = None
) -> str:
    """Computes a name of 16 hexadecimal digits.

    Args:
      settings: of the run.
      *facts: anything else that tells runs apart.
      substitutions: values to hash in place of some settings', by dotted name.
    """
    substitutions, format_1_defaults = substitutions or {}, dict(flatten_settings(FORMAT_1_DEFAULTS))
    format_1_text = _format_section("", FORMAT_1_DEFAULTS, settings.get_explicit_values() | dict(substitutions))
    # That text omits later settings, and cannot tell a default of format 1 from the same value given explicitly.
    defaults = settings.get_defaults()
    other_choices = [
        (name, value)
        for name, value in sorted(settings.get_choices().items())
        if name not in substitutions and value != defaults[name] and value == format_1_defaults.get(name, value)
    ]
    return compute_fingerprint(_UnquotedText(format_1_text), *facts, *other_choices)


def _format_section(section_name: str, defaults: Mapping[str, Any], values: Mapping[str, SettingValue]) -> str:
    """Returns text such as `Settings(seed=0, data=DataSettings(path='', …), …)`."""
    fields = []
    for key, default in defaults.items():
        name = f"{section_name}.{key}" if section_name else key
        text = _format_section(key, default, values) if isinstance(default, dict) else repr(values.get(name, default))
        fields.append(f"{key}={text}")
    return f"{section_name.title()}Settings({', '.join(fields)})"
