"""Writes settings.md from the comments above the settings' declarations: python docs/make_settings.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from sslr_jax import registry
from sslr_jax.config import schema

PAGE = Path(__file__).with_name("settings.md")
_INTRODUCTION = """\
# Settings

<!-- Made by make_settings.py from sslr_jax/settings.py and the built-in extensions. Edit those, and run the script. -->

Change any setting with a flag such as `--config.train.effort=2`. Join the items of a list by commas. The defaults
are our recipe's. An automatic default [follows from other settings](training.md#settings) unless you give it.
A plug-in [adds its own options](extending.md#options).
"""


def _collect_descriptions() -> dict[str, str]:
    """Returns the comment above each built-in setting, by dotted name."""
    extensions = [extension for source in registry.REGISTRIES for extension in source.list_classes(builtin=True)]
    declarations = [*schema.SECTIONS.items(), *((extension.section_name, extension) for extension in extensions)]
    return {"seed": "seeds the weights, batches and augmentation, and chooses which labels stay visible"} | {
        f"{section_name}.{name}": comment
        for section_name, declaring_class in declarations
        for comment, name in re.findall(r"(?m)^    # (.*)\n    (\w+): ", inspect.getsource(declaring_class))
    }


def _format_table(section_name: str, descriptions: dict[str, str]) -> Iterator[str]:
    yield from ("| Setting | Default | Meaning |", "| --- | --- | --- |")
    for name, spec in schema.get_builtin_specs().items():
        if name.rpartition(".")[0] == section_name:
            default = ", ".join(spec.default) if isinstance(spec.default, tuple) else str(spec.default)
            alternatives = ", ".join(f"`{choice}`" for choice in spec.choices if choice != spec.default)
            values = (f"`{default}`" if default else "none") + (f"; or {alternatives}" if alternatives else "")
            yield f"| `{name}` | {values} | {descriptions[name]} |"


def build_reference() -> str:
    """Returns the text of settings.md."""
    descriptions = _collect_descriptions()
    lines = [_INTRODUCTION, *_format_table("", descriptions)]
    for section_name, section_class in schema.SECTIONS.items():
        lines += ["", f"## {section_name}", "", inspect.getdoc(section_class), ""]
        lines += _format_table(section_name, descriptions)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_reference(), encoding="utf-8")
