"""The types of settings, and the parser that checks a value against one.

A setting is declared as an annotated attribute with a default, in a section of `settings.py` or in an extension.
"""

import contextlib
import math
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from sslr_jax.errors import SslrError

type SettingValue = str | bool | int | float | tuple[Any, ...]

_MAX_INTEGER = 2**63 - 1
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class _Constraint(NamedTuple):
    description: str
    is_satisfied: Callable[[float], bool]


_POSITIVE = _Constraint("above 0", lambda number: number > 0)
_NON_NEGATIVE = _Constraint("of 0 or more", lambda number: number >= 0)

PositiveInt = Annotated[int, _POSITIVE]
PositiveFloat = Annotated[float, _POSITIVE]
NonNegativeInt = Annotated[int, _NON_NEGATIVE]
NonNegativeFloat = Annotated[float, _NON_NEGATIVE]
Fraction = Annotated[float, _Constraint("of at least 0 and below 1", lambda number: 0 <= number < 1)]
Probability = Annotated[float, _Constraint("from 0 to 1", lambda number: 0 <= number <= 1)]


class SettingSpec(NamedTuple):
    """The declared type and default of one setting."""

    annotation: Any
    default: SettingValue

    @property
    def choices(self) -> tuple[str, ...]:
        """The allowed values of a `Literal`; empty for any other type."""
        return typing.get_args(self.annotation) if typing.get_origin(self.annotation) is Literal else ()

    def parse_value(self, name: str, value: object) -> SettingValue:
        """Converts `value`, which may be the text of a flag, to this setting's type.

        Raises:
          SslrError: if the value does not fit. The message calls the setting `name`.
        """
        return _parse_value(self.annotation, name, value)


def collect_specs(declaring_class: type, excluded_names: Iterable[str] = ()) -> dict[str, SettingSpec]:
    """Returns the settings that `declaring_class` and its bases declare, by attribute name.

    Raises:
      SslrError: if one has no default, an unsupported type, or a default that does not fit its type.
    """
    specs = {}
    for name, annotation in typing.get_type_hints(declaring_class, include_extras=True).items():
        if name in excluded_names or name.startswith("_") or ClassVar in (annotation, typing.get_origin(annotation)):
            continue
        qualified_name = f"{declaring_class.__name__}.{name}"
        if not hasattr(declaring_class, name):
            raise SslrError(f"The option {qualified_name} has no default. Give it one, as in `{name}: int = 1`.")
        specs[name] = SettingSpec(annotation, _parse_value(annotation, qualified_name, getattr(declaring_class, name)))
    return specs


def flatten_settings(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of the nested dictionaries in `tree` with its dotted name, which begins with `prefix`."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _parse_value(annotation: Any, name: str, value: object) -> SettingValue:
    def create_error(expected: str) -> SslrError:
        return SslrError(f"{name} is {value!r}, expected {expected}.")

    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple and arguments[1:] == (...,):
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, Iterable):
            raise create_error("a list, or items joined by commas")
        return tuple(_parse_value(arguments[0], name, text) for item in items if (text := str(item).strip()))
    if origin is Literal:
        choices = {str(choice): choice for choice in arguments}
        if str(value) not in choices:
            raise create_error("one of " + ", ".join(choices))
        return choices[str(value)]
    if annotation is str:
        return str(value)
    if annotation is bool:
        if str(value).lower() not in _BOOLEANS:
            raise create_error("True or False")
        return _BOOLEANS[str(value).lower()]

    number_type, *metadata = arguments if origin is Annotated else (annotation,)
    if number_type not in (int, float):
        raise SslrError(
            f"The option {name} has the type {annotation}, expected bool, int, float, str, a Literal, or a tuple such "
            "as tuple[int, ...]. Annotate it with ClassVar if it is no option."
        )
    constraints = [constraint for constraint in metadata if isinstance(constraint, _Constraint)]
    number = math.nan
    with contextlib.suppress(TypeError, ValueError):
        number = int(str(value)) if number_type is int else float(typing.cast(str, value))
    if isinstance(number, int) and abs(number) > _MAX_INTEGER:
        raise create_error("a whole number of at most 18 digits")
    if not math.isfinite(number) or not all(constraint.is_satisfied(number) for constraint in constraints):
        noun = "a whole number" if number_type is int else "a number"
        raise create_error(" ".join([noun, *(constraint.description for constraint in constraints)]))
    return number
