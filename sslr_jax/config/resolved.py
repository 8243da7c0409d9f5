"""All the settings of a run, resolved: each holds the value that will be used."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sslr_jax import migrations, registry
from sslr_jax import settings as sections
from sslr_jax.config import schema
from sslr_jax.errors import SslrError, check_type
from sslr_jax.models.architecture import create_architecture
from sslr_jax.network import Network
from sslr_jax.options import SettingSpec, SettingValue, flatten_settings
from sslr_jax.preprocessing import Preprocessor, create_preprocessor

if TYPE_CHECKING:
    from sslr_jax.ssl.base import SslAlgorithm

# The defaults for starting from a whole pre-trained model. The full schedule would erase much of what it has learnt.
FINE_TUNING_DEFAULTS: dict[str, SettingValue] = {
    "train.learning_rate": 2e-3,
    "train.label_smoothing": 0.0,  # smoothing would pull embeddings away from the glosses that they already fit
    "train.exposure_per_label": 128,  # with one label, a gloss's mean embedding is hard to improve on
    "model.logit_scale": 10.0,
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The settings of a run, in sections. Create them with `load_settings`, and change them with `updated`.

    Attributes:
      explicit_names: the settings that a config, a flag or `updated` set. The others follow their defaults.
      inactive_options: explicit values for options of plug-ins that these settings do not select. They apply again
        if a later change selects the plug-in, as a study's cell may.
    """

    seed: int = 0
    data: sections.DataSettings = sections.DataSettings()
    input: sections.InputSettings = sections.InputSettings()
    augment: sections.AugmentSettings = sections.AugmentSettings()
    model: sections.ModelSettings = sections.ModelSettings()
    train: sections.TrainSettings = sections.TrainSettings()
    ssl: sections.SslSettings = sections.SslSettings()
    init: sections.InitSettings = sections.InitSettings()
    compare: sections.CompareSettings = sections.CompareSettings()
    explicit_names: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)
    inactive_options: tuple[tuple[str, object], ...] = dataclasses.field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        """Gives each option that a section lacks its default."""
        defaults = _nest_settings({name: spec.default for name, spec in self._get_specs().items()})
        for section_name in schema.EXTENSIBLE_SECTIONS:
            section = getattr(self, section_name)
            values = defaults[section_name] | dict(section.options)
            options = tuple((name, value) for name, value in values.items() if name not in vars(section))
            object.__setattr__(self, section_name, dataclasses.replace(section, options=options))

    def updated(self, changes: Mapping[str, object]) -> Settings:
        """Returns a validated copy with `changes` applied.

        Args:
          changes: values by dotted name, or nested by section. Text is parsed as a flag's would be.

        Raises:
          SslrError: for an unknown setting, a value that does not fit, or a combination that cannot be built.
        """
        check_type("changes", changes, Mapping, "Give a dict such as {'seed': 1}.")
        return _resolve(dict(self.inactive_options) | self.get_explicit_values() | dict(flatten_settings(changes)))

    def reset(self, *names: str) -> Settings:
        """Returns a copy in which the settings, or whole sections, in `names` follow their defaults again."""
        values = dict(self.inactive_options) | self.get_explicit_values()
        return _resolve({name: values[name] for name in values if {name, name.partition(".")[0]}.isdisjoint(names)})

    def to_flat_dict(self) -> dict[str, SettingValue]:
        """Returns every value by its dotted name, such as `data.path`."""
        return {name: operator.attrgetter(name)(self) for name in self._get_specs()}

    def to_nested_dict(self) -> dict[str, Any]:
        """Returns every value, in a dictionary per section."""
        return _nest_settings(self.to_flat_dict())

    def get_defaults(self) -> dict[str, SettingValue]:
        """Returns the value that each setting would have if it were not explicit, with the others as they are."""
        return self._get_fixed_defaults() | self._get_automatic_defaults()

    def get_explicit_values(self) -> dict[str, SettingValue]:
        """Returns the explicit values. One that differs from its default is explicit too, as in `Settings(seed=1)`."""
        defaults, fixed_defaults = self.get_defaults(), self._get_fixed_defaults()
        return {
            name: value
            for name, value in self.to_flat_dict().items()
            if name in self.explicit_names or value not in (defaults[name], fixed_defaults[name])
        }

    def get_choices(self) -> dict[str, SettingValue]:
        """Returns the explicit values, except those that only repeat a fixed default."""
        defaults, fixed_defaults = self.get_defaults(), self._get_fixed_defaults()
        return {
            name: value
            for name, value in self.get_explicit_values().items()
            if not value == defaults[name] == fixed_defaults[name]
        }

    def create_preprocessor(self) -> Preprocessor:
        """Creates the preprocessor that `input.kind` names."""
        return create_preprocessor(self.input, self.augment)

    def create_network(self, class_count: int, mirror_pairs: Iterable[Sequence[int]] = ()) -> Network:
        """Creates the network for `class_count` classes. Each of `mirror_pairs` holds two classes."""
        pairs = tuple((first, second) for first, second in mirror_pairs)
        return Network(self.create_preprocessor(), create_architecture(self.model), class_count, pairs)

    def create_ssl_algorithm(self) -> SslAlgorithm:
        """Creates the algorithm that `ssl.rule` names, whether or not `ssl.enabled` is set."""
        return registry.SSL_ALGORITHMS.get_class(self.ssl.rule)(self.ssl)

    def _get_specs(self) -> dict[str, SettingSpec]:
        return schema.get_specs(self.model.kind, self.ssl.rule, self.augment.operations)

    def _get_fixed_defaults(self) -> dict[str, SettingValue]:
        """Returns the defaults before an extension overrides any."""
        specs = self._get_specs()
        return {name: spec.default for name, spec in (specs | schema.get_builtin_specs()).items()}

    def _get_automatic_defaults(self) -> dict[str, SettingValue]:
        """Returns the defaults that follow from the selected extensions, the input and the starting point."""
        architecture = create_architecture(self.model)
        model_defaults = architecture.get_defaults(self.create_preprocessor().get_input_spec())
        defaults = {name: spec.default for name, spec in self._get_specs().items()}
        defaults |= dict(flatten_settings({"model": model_defaults}))
        return defaults | FINE_TUNING_DEFAULTS if architecture.uses_fine_tuning(self.init) else defaults

    def _validate(self) -> None:
        if not 0 < self.data.labeled_fraction <= 1:
            raise SslrError(
                f"data.labeled_fraction is {self.data.labeled_fraction}, expected a number in (0, 1], such as 0.25."
            )
        create_architecture(self.model).validate(self.create_preprocessor().get_input_spec())


def load_stored_settings(config: Mapping[str, Any]) -> Settings:
    """Returns the settings in the `config` of a run or model file. Any that it lacks are as they were when written.

    Raises:
      SslrError: if it needs a newer release, or a plug-in that is not registered.
    """
    try:
        return _resolve(migrations.complete_stored_config(config))
    except schema.UnknownSettingError as error:
        raise SslrError(
            f"it has the setting {error.name}, from a newer release. Upgrade sslr_jax, or the plug-in that declares "
            "the setting, to read it."
        ) from error


def _nest_settings(values: Mapping[str, SettingValue]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in values.items():
        section_name, _, key = name.rpartition(".")
        (tree.setdefault(section_name, {}) if section_name else tree)[key] = value
    return tree


def _resolve(unparsed_values: Mapping[str, object]) -> Settings:
    """Builds validated settings from the explicit values, by dotted name."""
    explicit_values, inactive_options = schema.parse_settings(unparsed_values)

    def build_settings(values: Mapping[str, SettingValue]) -> Settings:
        arguments = _nest_settings(values)
        for section_name in arguments.keys() & schema.SECTIONS.keys():
            section_class, section_values = schema.SECTIONS[section_name], arguments[section_name]
            field_names = {field.name for field in dataclasses.fields(section_class)}
            options = tuple((key, section_values.pop(key)) for key in list(section_values) if key not in field_names)
            arguments[section_name] = section_class(**section_values, **({"options": options} if options else {}))
        return Settings(
            **arguments, explicit_names=frozenset(explicit_values), inactive_options=tuple(inactive_options.items())
        )

    settings = build_settings(build_settings(explicit_values)._get_automatic_defaults() | explicit_values)
    settings._validate()
    return settings
