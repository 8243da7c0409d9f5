"""Process-wide configuration for the commands. Importing the library applies none of it."""

import contextlib
import ctypes
import glob
import mmap
import os
import platform
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from sslr_jax.errors import SslrError
from sslr_jax.files import get_cache_directory, trim_cache

# From glibc's malloc.h and sys/mman.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_MADV_HUGEPAGE = 14

_HUGE_PAGE_HEAP_BYTES = 3 << 29
_MAX_COMPILATION_CACHE_BYTES = 2 << 30
_READ_WARNING_PATTERN = r"Error reading persistent compilation cache entry for '(.+?)'"

# The transformer compiles in a third less time, and its steps are no slower.
CPU_OPTIONS: dict[str, object] = {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
GPU_OPTIONS: dict[str, object] = {
    # Otherwise a GPU sums in any order, and selects its kernels by timing them, so no run repeats or resumes exactly.
    "xla_gpu_deterministic_ops": True,
    # A step is hundreds of tiny kernels. As one CUDA graph, loops included, those that are independent run together.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL,DYNAMIC_SLICE_FUSION",
    "xla_gpu_graph_min_graph_size": 2,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}


def tune_process() -> None:
    """Configures the memory allocator, and enables JAX's persistent compilation cache unless it has one already."""
    configure_allocator()
    if not jax.config.jax_compilation_cache_dir:
        # On disk, so that only the first use of a model's shape pays for compiling it.
        cache_directory = get_cache_directory("compiled")
        trim_cache(cache_directory, _MAX_COMPILATION_CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(cache_directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        warnings.filterwarnings("ignore", "Error writing persistent compilation cache")  # the program is in memory
        _evict_unreadable_programs(cache_directory)


def _evict_unreadable_programs(cache_directory: Path) -> None:
    """Deletes an entry of the compilation cache when JAX warns that it cannot read it, so that JAX writes it again.

    JAX never overwrites an entry, so it would otherwise compile that program in every process. Its warning names the
    function and not the entry, so all entries of that function are deleted.
    """
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if not (match := re.match(_READ_WARNING_PATTERN, str(message))):
            show_other_warning(message, *args, **kwargs)
            return
        for entry in cache_directory.glob(f"{glob.escape(match[1])}-*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _READ_WARNING_PATTERN)
    warnings.showwarning = show_warning


def configure_allocator() -> None:
    """Makes glibc's allocator reuse freed memory instead of returning it to the kernel.

    XLA frees its scratch memory after each step, and faulting it in again takes a third of a large CPU step.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
        libc.mallopt(option, value)
    # Grow the heap once and request huge pages for it. Nothing is written, so it costs no memory until it is used.
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(_HUGE_PAGE_HEAP_BYTES)):
        first_page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(first_page, ctypes.c_size_t(_HUGE_PAGE_HEAP_BYTES), _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


def initialize_distributed() -> None:
    """Connects this process to the other hosts of a multi-host run.

    JAX detects them on a Cloud TPU pod and under Slurm. Elsewhere, `JAX_COORDINATOR_ADDRESS`, `JAX_NUM_PROCESSES` and
    `JAX_PROCESS_ID` must be set.

    Raises:
      SslrError: if JAX cannot initialise its distributed runtime.
    """
    flags = (f"--{name}={value}" for name, value in GPU_OPTIONS.items())
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    process_count, process_id = os.environ.get("JAX_NUM_PROCESSES"), os.environ.get("JAX_PROCESS_ID")
    try:
        if process_count and process_id:
            jax.distributed.initialize(None, int(process_count), int(process_id), cluster_detection_method="deactivate")
        else:
            jax.distributed.initialize()
    except (ValueError, RuntimeError) as error:
        raise SslrError(
            f"Could not join the other hosts ({error}). Outside a TPU pod or Slurm, set JAX_COORDINATOR_ADDRESS, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        ) from error
