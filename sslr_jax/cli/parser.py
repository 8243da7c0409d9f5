"""Defines and parses the arguments of each subcommand. After a change, run docs/make_commands.py."""

import argparse
import difflib
import re
from collections.abc import Mapping, Sequence

from sslr_jax import __version__

_OVERRIDE_PREFIX = "--config."
_MODEL_HELP = "a run directory, a model file, or the word base"
_RECORDINGS_HELP = "videos, keypoint files, ELAN files, or directories of them"

# In `train` and `study`, these arguments are short forms of settings. The keys are argparse destinations.
SETTING_BY_FLAG = {
    "data": "data.path",
    "init": "init.checkpoint",
    "source_fps": "data.fps",
    "layout": "data.layout",
    "pattern": "data.pattern",
    "columns": "data.columns",
    "tier": "data.tier",
    "media": "data.media",
}
# The values of shared flags in a command that lacks them.
_SHARED_DEFAULTS = {
    "debug": False,
    "plugin_paths": (),
    "source_fps": None,
    "layout": "",
    "pattern": "",
    "columns": (),
    "tier": "",
}

type _Parsers = Mapping[str, argparse.ArgumentParser]


def _parse_positive_integer(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parse_shard(text: str) -> tuple[int, int]:
    """Parses `I/N` into the shard's number, from 1, and the shard count."""
    shard_number, _, shard_count = text.partition("/")
    if not (shard_number.isdecimal() and shard_count.isdecimal() and 1 <= int(shard_number) <= int(shard_count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 3/8")
    return int(shard_number), int(shard_count)


def _parse_comma_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def build_parsers() -> tuple[argparse.ArgumentParser, _Parsers]:
    """Returns the main parser, and the parser of each subcommand by name."""
    parser = argparse.ArgumentParser(prog="sslr", description="Recognise signs from few labelled clips.")
    parser.add_argument("--version", action="version", version=f"sslr_jax {__version__}")
    parser.set_defaults(**_SHARED_DEFAULTS)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    extract = add_command("extract", "Turn videos into .pose files and a manifest.")
    extract.add_argument("videos", help="a manifest, a directory per gloss, ELAN files, or a known dataset's root")
    extract.add_argument("out", help="the directory for the .pose files and manifest.csv")
    extract.add_argument("--workers", type=_parse_positive_integer, help="processes to use (default: one per core)")
    extract.add_argument(
        "--share", type=_parse_shard, dest="shard", metavar="I/N", help="do the I-th of N shares, beside other machines"
    )

    inspect = add_command("inspect", "Summarise a dataset, and write a page on which its skeletons play.")
    inspect.add_argument("path", help="a manifest, a directory, ELAN files, or a known dataset's root")
    inspect.add_argument("--out", default="inspect.html", help="the page to write (default: %(default)s)")

    train = add_command(
        "train",
        "Train a model, or resume a run.",
        "Change any setting with --config.KEY=VALUE, as in --config.train.effort=2.",
    )
    train.add_argument(
        "--config", default="custom", help="a config file or name, with an optional :variant (default: %(default)s)"
    )
    train.add_argument("--workdir", help="the run directory (default: under runs/, named after its settings)")
    train.add_argument("--distributed", action="store_true", help="join the other hosts of a TPU pod or cluster")

    evaluate = add_command("evaluate", "Score a run on its own held-out clips, or on other data.")
    _add_model_argument(evaluate, "a run directory; with --data, also a model file or the word base")
    evaluate.add_argument("--data", help="another dataset to score")
    evaluate.add_argument("--against", metavar="MODEL", help="another model, to compare with on the same clips")
    evaluate.add_argument("--out", help="the directory for the confusion plot and tables (default: beside the model)")

    predict = add_command("predict", "Name the sign in videos or keypoint files.")
    _add_model_argument(predict)
    predict.add_argument(
        "paths", metavar="files", nargs="+", help="videos, keypoint files, directories of them, or manifests"
    )
    predict.add_argument(
        "--top", type=_parse_positive_integer, default=5, help="glosses to show for each clip (default: %(default)s)"
    )
    predict.add_argument("--out", help="a new manifest (.csv) or JSON lines (.jsonl) for the answers")

    teach = add_command("teach", "Make a model from examples of its signs, with no training.")
    _add_model_argument(teach, f"the model to start from: {_MODEL_HELP}")
    teach.add_argument(
        "examples", help="a directory of files named after their glosses, a directory per gloss, or a manifest"
    )
    teach.add_argument("out", help="the model file to write, such as mine.safetensors")
    teach.add_argument("--keep", action="store_true", help="keep the model's own signs too")

    export = add_command("export", "Write a model as one ONNX file, for an app or a browser.")
    _add_model_argument(export)
    export.add_argument("out", help="the file to write, such as model.onnx")
    export.add_argument("--fps", type=float, default=30.0, help="the frames per second that it will get (default: 30)")

    cut = add_command("cut", "Cut long recordings into signs, with no model.")
    cut.add_argument("paths", metavar="recordings", nargs="+", help=_RECORDINGS_HELP)
    cut.add_argument("--out", required=True, help="a new manifest (.csv) or ELAN file (.eaf)")

    spot = add_command("spot", "Find which signs there are in long recordings, and when.")
    _add_model_argument(spot)
    spot.add_argument("paths", metavar="recordings", nargs="+", help=_RECORDINGS_HELP)
    spot.add_argument("--out", help="a new manifest (.csv), ELAN file (.eaf), subtitles (.vtt) or JSON lines (.jsonl)")
    spot.add_argument(
        "--candidates",
        type=_parse_positive_integer,
        metavar="N",
        help="give each gloss's N best segments, however low their scores",
    )

    live = add_command("live", "Name signs from a camera as they are made.")
    _add_model_argument(live)
    live.add_argument("--source", default="0", help="a camera's number, a video or a keypoint file (default: 0)")

    suggest = add_command("suggest", "Write a page for labelling the clips that would teach a model most.")
    suggest.add_argument("run", help="a finished run whose data has unlabelled clips")
    suggest.add_argument(
        "--count", type=_parse_positive_integer, default=50, help="clips to suggest (default: %(default)s)"
    )
    suggest.add_argument(
        "--suspects", type=_parse_positive_integer, help="labels to check (default: those that are probably wrong)"
    )
    suggest.add_argument("--out", help="the directory for the page and tables (default: suggestions/ in the run's)")

    study = add_command(
        "study",
        "Train a grid of runs, and report it with error bars.",
        "Change a setting of every run with --config.KEY=VALUE.",
    )
    study.add_argument("config", metavar="name", help="a study's file or name, with an optional :variant")
    study.add_argument("--workdir", default="studies", help="the directory for runs and reports (default: %(default)s)")
    study.add_argument("--seeds", type=_parse_positive_integer, help="how many seeds (default: the study's own)")
    study.add_argument("--only", action="append", default=[], metavar="AXIS=A,B", help="keep these levels of an axis")
    study.add_argument(
        "--workers", type=_parse_positive_integer, help="runs at a time (default: one per core, or 1 on an accelerator)"
    )
    study.add_argument("--dry-run", action="store_true", help="estimate the cost, and train nothing")

    _add_shared_arguments(subparsers.choices)
    for any_parser in (parser, *subparsers.choices.values()):
        # With SUPPRESS, the subcommand's default does not overwrite a --debug that precedes the subcommand.
        any_parser.add_argument(
            "--debug", action="store_true", default=argparse.SUPPRESS, help="print the traceback of each error"
        )
    return parser, subparsers.choices


def _add_model_argument(parser: argparse.ArgumentParser, help_text: str = _MODEL_HELP) -> None:
    parser.add_argument("model_path", metavar="model", help=help_text)


def _add_shared_arguments(parsers: _Parsers) -> None:
    """Adds the arguments that several subcommands take."""

    def select_parsers(command_names: str) -> list[argparse.ArgumentParser]:
        return [parsers[name] for name in command_names.split()]

    for parser in select_parsers("train study"):
        parser.add_argument("data", nargs="?", help="a dataset, or several joined by commas (default: the config's)")
        parser.add_argument("--init", metavar="MODEL", help=f"the model to start from: {_MODEL_HELP}; none for scratch")
    for parser in select_parsers("extract predict teach cut spot live"):
        parser.add_argument(
            "--model",
            dest="landmarker",
            metavar="MODEL",
            help="MediaPipe's holistic_landmarker.task (default: download it once)",
        )
        parser.add_argument(
            "--crop", metavar="X,Y,WIDTH,HEIGHT", help="the region of each video to use, in pixels or fractions"
        )
    for parser in select_parsers("inspect train evaluate predict teach cut spot live study"):
        parser.add_argument("--layout", default="", help="the parts of an array, if its points leave them open")
    for parser in select_parsers("extract inspect train evaluate teach study"):
        parser.add_argument("--pattern", default="", help="labels from file names, as in '{label}_{take}'")
    for parser in select_parsers("extract inspect train evaluate predict teach study"):
        parser.add_argument(
            "--columns",
            type=_parse_comma_list,
            default=(),
            metavar="ROLE=NAME,…",
            help="a table's columns, as in label=Word",
        )
        parser.add_argument("--tier", default="", help="the tiers of ELAN files that hold the glosses")
    for parser in select_parsers("extract inspect train evaluate predict teach cut spot study"):
        parser.add_argument("--media", default="", help="an ELAN file's video: a part of its name, or its path")
    for parser in select_parsers("predict spot live export"):
        parser.add_argument(
            "--threshold",
            type=float,
            help="the familiarity below which a sign is unknown (default: the model's, about 0.5)",
        )
    for parser in select_parsers("inspect train evaluate predict teach cut spot live study"):
        parser.add_argument(
            "--fps",
            type=float,
            dest="source_fps",
            metavar="FPS",
            help="the frames per second of keypoints that do not state them (default: 25)",
        )
    for parser in select_parsers("evaluate predict spot live"):
        parser.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    for parser in select_parsers("train evaluate predict teach export spot live suggest study"):
        parser.add_argument(
            "--plugin",
            action="append",
            default=[],
            dest="plugin_paths",
            metavar="FILE",
            help="a Python file to run first, which registers models, SSL algorithms or augmentations",
        )


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separates `--config.KEY=VALUE` and `--config.KEY VALUE` from `argv`. A bare `--config.KEY` means True.

    Returns:
      The other arguments, and the values by KEY.
    """
    pending_arguments, other_arguments, overrides = list(argv), [], {}
    while pending_arguments:
        argument = pending_arguments.pop(0)
        if not argument.startswith(_OVERRIDE_PREFIX):
            other_arguments.append(argument)
            continue
        key, separator, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not separator:
            has_value = pending_arguments and not pending_arguments[0].startswith("--")
            value = pending_arguments.pop(0) if has_value else "True"
        overrides[key] = value
    return other_arguments, overrides


def _move_flags_to_overrides(args: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """Removes the arguments of `SETTING_BY_FLAG` from `args`, and adds those that were given to `args.overrides`."""
    for destination, setting in SETTING_BY_FLAG.items():
        if (value := vars(args).pop(destination)) in (None, "", ()):
            continue
        text = ",".join(value) if isinstance(value, tuple) else str(value)
        if setting in args.overrides:
            parser.error(f"{setting} is given twice, as {text!r} and as {_OVERRIDE_PREFIX}{setting}. Leave one out.")
        args.overrides[setting] = "" if (destination, text) == ("init", "none") else text


def _describe_unknown_arguments(arguments: Sequence[str], parser: argparse.ArgumentParser) -> str:
    if not (flags := [argument.partition("=")[0] for argument in arguments if argument.startswith("-")]):
        return f"unexpected argument {arguments[0]!r}"
    close_matches = difflib.get_close_matches(flags[0], re.findall(r"--[\w-]+", parser.format_usage()), 1)
    return f"unknown flag {flags[0]}" + (f". Did you mean {close_matches[0]}?" if close_matches else "")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parses `argv`, the command line without the program's name.

    Returns:
      The arguments. `command` is the subcommand's name. For `train` and `study`, `overrides` maps the name of each
      given setting to its value as text.

    Raises:
      SystemExit: after printing the help, the version, or the subcommand's usage and an error.
    """
    main_parser, command_parsers = build_parsers()
    other_arguments, overrides = _split_overrides(argv)
    args, unknown_arguments = main_parser.parse_known_args(other_arguments)
    parser = command_parsers[args.command]
    if unknown_arguments:
        parser.error(_describe_unknown_arguments(unknown_arguments, parser))
    if "config" in args:
        args.overrides = overrides
        _move_flags_to_overrides(args, parser)
    elif overrides:
        parser.error(f"{args.command} takes no --config flags")
    return args
