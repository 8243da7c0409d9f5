"""The exception for invalid input, and the functions that raise it. Any other exception is a bug."""

import contextlib
import errno
import json
import logging
import numbers
import os
from collections.abc import Generator
from types import UnionType
from typing import cast

_logger = logging.getLogger(__name__)

# These say nothing about a file's content, so they are never reported as damage.
_SYSTEM_ERRNOS = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.EIO, errno.EMFILE, errno.ESTALE, errno.ETIMEDOUT)
_OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class SslrError(Exception):
    """Invalid input or settings. The message names the cause and the remedy, so commands print no traceback."""


class InterruptedRunError(SslrError):
    """The run was asked to stop, and saved a checkpoint first."""


def check_type(name: str, value: object, expected_type: type | UnionType | tuple[type, ...], remedy: str) -> None:
    """Raises an `SslrError` that ends with `remedy` unless `value`, the argument `name`, is an `expected_type`."""
    if not isinstance(value, expected_type):
        description = repr(value) if isinstance(value, str | int | float | None) else f"of type {type(value).__name__}"
        raise SslrError(f"`{name}` is {description}. {remedy}")


def check_path(name: str, value: object, remedy: str) -> None:
    """Raises an `SslrError` that ends with `remedy` unless `value`, the argument `name`, is a string or a path."""
    check_type(name, value, (str, os.PathLike), remedy)


def check_number(
    name: str, value: object, minimum: float, maximum: float, remedy: str, *, require_integer: bool = False
) -> None:
    """Checks a numeric argument of a public function.

    Args:
      name: the parameter's name.
      value: the argument.
      minimum: the smallest valid value.
      maximum: the largest valid value.
      remedy: the last sentence of the error message, which states what is expected.
      require_integer: whether to reject a float.

    Raises:
      SslrError: if `value` has another type or is out of range.
    """
    check_type(name, value, numbers.Integral if require_integer else numbers.Real, remedy)
    if not minimum <= cast(float, value) <= maximum:
        raise SslrError(f"`{name}` is {value}. {remedy}")


@contextlib.contextmanager
def wrap_read_errors(path: object) -> Generator[None]:
    """Prefixes an `SslrError` with `path`, and converts a `MemoryError` or an `OSError` to such an error.

    Any other exception is a bug, and propagates unchanged.
    """
    try:
        yield
    except SslrError as error:
        if str(error).startswith(str(path)):
            raise
        raise type(error)(f"{path}: {error}") from error
    except MemoryError as error:
        raise SslrError(f"{path} does not fit in memory. Split it into smaller files.") from error
    except OSError as error:
        raise SslrError(f"{path} could not be read: {_get_cause(error)}. Check it and try again.") from error


@contextlib.contextmanager
def wrap_parser_errors(path: object, error_type: type[Exception] = Exception) -> Generator[None]:
    """Extends `wrap_read_errors` to report an `error_type` as damage to the file at `path`.

    The block must contain only calls into a parser and lookups in its result, since a bug in it would be attributed to
    the file. It may contain more if only the parser raises `error_type`.
    """
    with wrap_read_errors(path):
        try:
            yield
        except error_type as error:
            is_system_error = isinstance(error, OSError) and error.errno in _SYSTEM_ERRNOS
            if is_system_error or isinstance(error, SslrError | MemoryError):
                raise
            # Commands list a damaged clip and continue, so this is the only traceback that --debug can show for it.
            _logger.debug("The parser failed on %s", path, exc_info=True)
            location = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise SslrError(
                f"{path} is damaged{location}, or not in the format that its name implies. Replace or remove it."
            ) from error


def format_os_error(error: OSError) -> str:
    """Formats `error` for the user, as its file name, its cause and a remedy."""
    is_out_of_space = error.errno in _OUT_OF_SPACE_ERRNOS
    remedy = "Free some space, and run the command again." if is_out_of_space else "Check the path and its permissions."
    message = f"{_get_cause(error)}. {remedy}"
    return f"{error.filename}: {message}" if error.filename else message


def _get_cause(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)
