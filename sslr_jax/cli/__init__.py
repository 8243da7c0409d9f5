"""The entry point of the `sslr` command. This module imports no heavy library, so that `--help` is fast."""

import argparse
import io
import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence

from sslr_jax import logs
from sslr_jax.cli.parser import parse_arguments
from sslr_jax.errors import SslrError, format_os_error

_logger = logs.get_logger(__name__)

_INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT, as a shell reports it


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, by default the process's arguments, and returns its exit status.

    The command's result goes to stdout. Log messages and errors go to stderr.
    """
    args = parse_arguments(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a gloss that the terminal cannot encode must not stop the command
        sys.stdout.reconfigure(errors="backslashreplace")

    with logs.redirect_logs(logs.TerminalHandler(), logging.DEBUG if args.debug else logging.INFO):
        try:
            _load_plugins(args.plugin_paths)
            return _import_command(args.command)(args)
        except BrokenPipeError:  # the reader of stdout, such as `head`, has exited
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except Exception as error:
            _logger.debug("%s", traceback.format_exc())
            _logger.error("sslr: %s", _format_error(error))
            return 1
        except KeyboardInterrupt:
            return _INTERRUPTED_EXIT_STATUS


def _load_plugins(paths: Sequence[str]) -> None:
    if not paths:
        return
    from sslr_jax.registry import load_plugin_file

    for path in paths:
        load_plugin_file(path)


def _import_command(name: str) -> Callable[[argparse.Namespace], int]:
    """Returns the function that runs the subcommand `name`, and imports only the module that defines it."""
    if name == "predict":
        from sslr_jax.cli.predict import run_predict

        return run_predict
    if name in ("cut", "spot", "live"):
        from sslr_jax.cli import recordings

        return {"cut": recordings.run_cut, "spot": recordings.run_spot, "live": recordings.run_live}[name]
    from sslr_jax.cli import commands

    return {
        "extract": commands.run_extract,
        "inspect": commands.run_inspect,
        "train": commands.run_train,
        "evaluate": commands.run_evaluate,
        "teach": commands.run_teach,
        "export": commands.run_export,
        "suggest": commands.run_suggest,
        "study": commands.run_study,
    }[name]


def _format_error(error: Exception) -> str:
    if isinstance(error, SslrError):
        return str(error)
    if isinstance(error, OSError):
        return format_os_error(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs, or use fewer clips or a smaller batch."
    return (
        f"Internal error ({type(error).__name__}: {error}). This is probably a bug in sslr_jax, not a fault in your "
        "files. Run the command again with --debug, and report the traceback."
    )
