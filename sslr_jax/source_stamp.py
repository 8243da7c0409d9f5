"""Detects whether the package's source files have changed since this process began to import them."""

import hashlib
import os


def compute_source_stamp() -> str:
    """Returns a hash of the name, size, modification time and inode of each source file."""
    stamps = []
    for directory, _, names in os.walk(os.path.dirname(__file__)):
        for path in (os.path.join(directory, name) for name in names if name.endswith(".py")):
            try:
                status = os.stat(path)
            except FileNotFoundError:  # an upgrade is in progress
                continue
            stamps.append((path, status.st_size, status.st_mtime_ns, status.st_ino))
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest()


# `sslr_jax/__init__.py` imports this module first, so the stamp predates every other module in memory.
IMPORT_STAMP = compute_source_stamp()
