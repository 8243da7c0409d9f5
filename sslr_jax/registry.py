"""The registries of extensions: models, SSL algorithms and augmentations.

Settings and stored files refer to an extension by its registered name alone. A name is only ever looked up here, so
opening a file cannot make this package import code.
"""

import dataclasses
import functools
import importlib
import os
import re
import runpy
import sys
from collections.abc import Callable
from importlib import metadata
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from sslr_jax.errors import SslrError
from sslr_jax.options import SettingSpec, collect_specs
from sslr_jax.settings import AugmentSettings, ExtensibleSection, InputSettings

if TYPE_CHECKING:
    from sslr_jax.augmentation.base import Augmentation
    from sslr_jax.models.architecture import Architecture
    from sslr_jax.ssl.base import SslAlgorithm

ENTRY_POINT_GROUP = "sslr_jax.plugins"
PLUGIN_REMEDY = "If a plug-in provides it, install the plug-in's package, or pass its file with --plugin FILE."

_NAME_PATTERN = re.compile(r"[\w.-]+")
_RESERVED_OPTION_NAMES = ("options", "kind", "rule", "operations", "to_dict")
_plugin_files: dict[str, None] = {}


@dataclasses.dataclass(frozen=True)
class Extension[Section: ExtensibleSection]:
    """The base of everything that can be registered.

    A subclass declares each option as an annotated attribute with a default. The option becomes the setting
    `SECTION.NAME`, and an instance holds the value that the run uses.

    Attributes:
      settings: the section of the settings that holds the options.
    """

    settings: Section

    section_name: ClassVar[Literal["input", "augment", "model", "ssl"]]

    def __post_init__(self) -> None:
        values = self.settings.to_dict()
        for name, spec in get_option_specs(type(self)).items():
            object.__setattr__(self, name, values.get(name, spec.default))

    @classmethod
    def find_missing_method(cls) -> str | None:
        """Returns the name of a method that the class must define and does not, or None."""
        return min(getattr(cls, "__abstractmethods__", ()), default=None)


@functools.cache
def get_option_specs(extension_class: type) -> dict[str, SettingSpec]:
    """Returns the options that an extension declares, by attribute name."""
    return collect_specs(extension_class, excluded_names=("settings",))


class _Registration[Base](NamedTuple):
    extension_class: type[Base]
    origin: str  # the path of the file that defines the class, or else the name of its module
    is_builtin: bool


class Registry[Base: Extension[Any]]:
    """The classes that one setting can name."""

    def __init__(self, setting_name: str, base_path: str, builtin_module: str) -> None:
        """`base_path` is the dotted path of the base class. It and `builtin_module` are imported on first use."""
        self.setting_name = setting_name
        self._base_path = base_path
        self._builtin_module = builtin_module
        self._registrations: dict[str, _Registration[Base]] = {}

    def register_class[Subclass: type](self, name: str) -> Callable[[Subclass], Subclass]:
        """Returns a class decorator. A file may register a name again, since a config file runs once per use."""
        if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
            raise SslrError(
                f"The name to register for {self.setting_name} is {name!r}, expected letters, digits, '_', '.' or "
                "'-'. Call the decorator with a name, as in @register_model('my_model')."
            )

        def add_class(extension_class: Subclass) -> Subclass:
            self._check_class(name, extension_class)
            file = getattr(sys.modules.get(extension_class.__module__), "__file__", None)
            origin = os.path.realpath(file) if file else extension_class.__module__
            existing = self._get_registrations().get(name)
            if existing and existing.origin != origin:
                raise SslrError(
                    f"{origin} registers {name!r} for {self.setting_name}, but {existing.origin} has registered that "
                    "name already. Choose another name."
                )
            is_builtin = extension_class.__module__.startswith("sslr_jax.")
            self._registrations[name] = _Registration(extension_class, origin, is_builtin)
            return extension_class

        return add_class

    def get_class(self, name: str) -> type[Base]:
        """Returns the class that is registered as `name`.

        Raises:
          SslrError: if there is none, even after loading the installed plug-ins.
        """
        if name not in self._get_registrations() and name not in self.list_names():
            raise SslrError(
                f"{self.setting_name} names {name!r}, expected one of {', '.join(self.list_names())}. {PLUGIN_REMEDY}"
            )
        return self._registrations[name].extension_class

    def list_names(self) -> list[str]:
        """Returns every registered name, those of installed plug-ins included."""
        load_installed_plugins()
        return list(self._get_registrations())

    def list_classes(self, *, builtin: bool) -> list[type[Base]]:
        """Returns the built-in classes, or else those of the plug-ins that are loaded."""
        return [entry.extension_class for entry in self._get_registrations().values() if entry.is_builtin == builtin]

    def has_plugins(self) -> bool:
        """Returns whether a class from outside this package is registered. It imports nothing."""
        return not all(entry.is_builtin for entry in self._registrations.values())

    def _get_registrations(self) -> dict[str, _Registration[Base]]:
        importlib.import_module(self._builtin_module)
        return self._registrations

    def _check_class(self, name: str, extension_class: type) -> None:
        module_name, _, base_name = self._base_path.rpartition(".")
        base = getattr(importlib.import_module(module_name), base_name)
        if not (isinstance(extension_class, type) and issubclass(extension_class, base)):
            raise SslrError(
                f"Cannot register {extension_class!r} as {name!r}: expected a subclass of "
                f"sslr_jax.extensions.{base_name}. docs/extending.md has an example."
            )
        if missing_method := extension_class.find_missing_method():
            raise SslrError(f"Cannot register {name!r}: its class lacks the method {missing_method}. Define it.")
        taken_names = {*_RESERVED_OPTION_NAMES, *self._list_taken_option_names(name, extension_class)}
        if conflicts := sorted(taken_names & get_option_specs(extension_class).keys()):
            raise SslrError(
                f"Cannot register {name!r}: its option {conflicts[0]!r} has the name of another setting in the "
                f"section {extension_class.section_name}. Rename it, for example to '{name}_{conflicts[0]}'."
            )

    def _list_taken_option_names(self, name: str, extension_class: type) -> list[str]:
        """Returns none: a run uses one of these classes, so an option may give a new default to any setting."""
        return []


class _AugmentationRegistry(Registry[Any]):
    def _list_taken_option_names(self, name: str, extension_class: type) -> list[str]:
        """Returns every other setting of the section: a run uses many augmentations, and each keeps its defaults."""
        section_class = InputSettings if extension_class.section_name == "input" else AugmentSettings
        others = [entry.extension_class for key, entry in self._get_registrations().items() if key != name]
        return [
            *(field.name for field in dataclasses.fields(section_class)),
            *(option for other in others for option in get_option_specs(other)),
        ]


MODELS: Registry[Architecture] = Registry(
    "model.kind", "sslr_jax.models.architecture.Architecture", "sslr_jax.models.builtin"
)
SSL_ALGORITHMS: Registry[SslAlgorithm] = Registry("ssl.rule", "sslr_jax.ssl.base.SslAlgorithm", "sslr_jax.ssl")
AUGMENTATIONS: Registry[Augmentation] = _AugmentationRegistry(
    "augment.operations", "sslr_jax.augmentation.base.Augmentation", "sslr_jax.augmentation.operations"
)
REGISTRIES: tuple[Registry[Any], ...] = (MODELS, SSL_ALGORITHMS, AUGMENTATIONS)


def register_model[Subclass: type](name: str) -> Callable[[Subclass], Subclass]:
    """Returns a decorator that registers a subclass of `Architecture`, which `model.kind=NAME` then selects."""
    return MODELS.register_class(name)


def register_ssl_algorithm[Subclass: type](name: str) -> Callable[[Subclass], Subclass]:
    """Returns a decorator that registers a subclass of `SslAlgorithm`, which `ssl.rule=NAME` then selects."""
    return SSL_ALGORITHMS.register_class(name)


def register_augmentation[Subclass: type](name: str) -> Callable[[Subclass], Subclass]:
    """Returns a decorator that registers a subclass of `Augmentation`, which `augment.operations` can then list."""
    return AUGMENTATIONS.register_class(name)


def list_models() -> list[str]:
    """Returns the names that `model.kind` accepts."""
    return MODELS.list_names()


def list_ssl_algorithms() -> list[str]:
    """Returns the names that `ssl.rule` accepts."""
    return SSL_ALGORITHMS.list_names()


def list_augmentations() -> list[str]:
    """Returns the names that `augment.operations` accepts."""
    return AUGMENTATIONS.list_names()


def has_plugins() -> bool:
    """Returns whether this process has registered any extension from outside this package."""
    return any(registry.has_plugins() for registry in REGISTRIES)


def load_installed_plugins() -> None:
    """Imports the module of each entry point in `ENTRY_POINT_GROUP`.

    It is called only for a name that is not registered yet, so a run of built-in extensions imports no plug-in.
    """
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            raise SslrError(
                f"The installed plug-in {entry_point.name} ({entry_point.value}) failed to load "
                f"({type(error).__name__}: {error}). Repair or uninstall its package."
            ) from error


def run_python_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Runs a config or plug-in file and returns its globals. `get_plugin_files` lists it if it registers anything."""
    classes_before = [registry.list_classes(builtin=False) for registry in REGISTRIES]
    file_globals = runpy.run_path(os.fspath(path))
    if classes_before != [registry.list_classes(builtin=False) for registry in REGISTRIES]:
        _plugin_files[os.path.realpath(path)] = None
    return file_globals


def load_plugin_file(path: str | os.PathLike[str]) -> None:
    """Runs the Python file at `path`, so that the extensions that it registers can be used.

    Raises:
      SslrError: if the file is missing or raises an exception.
    """
    path = os.path.expanduser(path)
    if not os.path.isfile(path):
        raise SslrError(f"The plug-in {path} is not a file. Give the path of a Python file.")
    try:
        run_python_file(path)
    except SslrError:
        raise
    except Exception as error:
        raise SslrError(f"The plug-in {path} failed ({type(error).__name__}: {error}). Correct the file.") from error


def get_plugin_files() -> list[str]:
    """Returns the files that registered extensions in this process, which a worker process must run too."""
    return list(_plugin_files)
