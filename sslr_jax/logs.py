"""Log messages and progress bars. Everything but a command's result goes to the logger `sslr_jax` or a child of it.

WARNING is for what may change a result, such as a skipped clip or an assumed frame rate. INFO is for progress.
"""

import contextlib
import logging
import sys
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any

from sslr_jax.formatting import sanitize_text

if TYPE_CHECKING:
    from tqdm import tqdm

_PACKAGE_LOGGER = logging.getLogger("sslr_jax")


def _escape_message(record: logging.LogRecord) -> bool:
    record.msg, record.args = sanitize_text(record.getMessage()), None
    return True


def get_logger(name: str) -> logging.Logger:
    """Returns the logger of the module `name`. It replaces control characters, since messages quote users' text."""
    logger = logging.getLogger(name)
    logger.addFilter(_escape_message)
    return logger


def create_progress_bar[Item](items: Iterable[Item] | None = None, description: str = "", **options: Any) -> tqdm[Item]:
    """Creates a tqdm bar on stderr, which is shown only while the package logs at INFO.

    Args:
      items: the iterable to wrap, or None for a bar that the caller updates.
      description: the text before the bar.
      **options: tqdm's. The bar is hidden when stderr is no terminal, unless `disable=False` is passed.
    """
    from tqdm import tqdm

    options = {"leave": False, "disable": None} | options
    if not _PACKAGE_LOGGER.isEnabledFor(logging.INFO):
        options["disable"] = True
    return tqdm(items, description, **options)


class TerminalHandler(logging.Handler):
    """Writes each message to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(sanitize_text(self.format(record)), sys.stderr)
        sys.stderr.flush()


@contextlib.contextmanager
def redirect_logs(handler: logging.Handler, level: int = logging.INFO) -> Generator[None]:
    """Sends the package's records of at least `level` to `handler`, and to no other.

    That includes the root logger's: importing Orbax makes absl give it a handler, which would print each record again.
    """
    previous_state = _PACKAGE_LOGGER.handlers, _PACKAGE_LOGGER.propagate
    previous_level = _PACKAGE_LOGGER.level
    _PACKAGE_LOGGER.handlers, _PACKAGE_LOGGER.propagate = [handler], False
    _PACKAGE_LOGGER.setLevel(level)
    try:
        yield
    finally:
        _PACKAGE_LOGGER.handlers, _PACKAGE_LOGGER.propagate = previous_state
        _PACKAGE_LOGGER.setLevel(previous_level)
