"""Writes commands.md from the parser's own help texts: python docs/make_commands.py"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from sslr_jax.cli.parser import SETTING_BY_FLAG, build_parsers

PAGE = Path(__file__).with_name("commands.md")
_OPENING = """\
# Commands

<!-- Made by make_commands.py from sslr_jax/cli/parser.py. Edit that, and run the script. -->

`sslr COMMAND --help` prints the same. Every command also takes `--debug`, which prints the traceback of each error.
In `train` and `study`, some arguments are short forms of a [setting](settings.md), which the table names.
"""


def _format_name(action: argparse.Action) -> str:
    placeholder = str(action.metavar or action.dest).upper()
    if action.option_strings:
        return action.option_strings[0] + ("" if action.nargs == 0 else f" {placeholder}")
    return {"?": f"[{placeholder}]", "+": f"{placeholder}..."}.get(str(action.nargs), placeholder)


def _format_command(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    actions = [action for action in parser._actions if action.dest not in ("help", "debug")]
    actions.sort(key=lambda action: bool(action.option_strings))
    required = [_format_name(action) for action in actions if action.required or not action.option_strings]
    yield from (f"## {name}", "", f"`sslr {name} {' '.join(required)}`", "")
    yield from (" ".join(filter(None, (parser.description, parser.epilog))), "")
    yield from ("| Argument | Meaning |", "| --- | --- |")
    takes_config = any(action.dest == "config" for action in actions)
    for action in actions:
        setting = f"; sets `{SETTING_BY_FLAG[action.dest]}`" if takes_config and action.dest in SETTING_BY_FLAG else ""
        yield f"| `{_format_name(action)}` | {str(action.help) % vars(action)}{setting} |"


def build_reference() -> str:
    sections = ("\n".join(_format_command(name, parser)) for name, parser in build_parsers()[1].items())
    return "\n".join([_OPENING, "\n\n".join(sections), ""])


if __name__ == "__main__":
    PAGE.write_text(build_reference(), encoding="utf-8")
