"""Disables this process's network access permanently. MediaPipe sends telemetry to Google, and has no opt-out."""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys
from importlib import metadata

from sslr_jax.errors import SslrError

_TELEMETRY_FREE_VERSION = "0.10.33"  # the MediaPipe release whose libraries hold no telemetry code
# A custom profile, since the named ones kill a process that was built with macOS SDK 27 or later.
_MACOS_PROFILE = b"(version 1) (allow default) (deny network*)"

# By machine: its AUDIT_ARCH value from linux/audit.h, and the number of its socket syscall.
_LINUX_ARCHITECTURES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_IO_URING_SETUP_SYSCALL = 425  # on both machines; a ring can open sockets without the socket syscall
_FIRST_X32_SYSCALL = 0x40000000  # the x32 ABI has x86_64's AUDIT_ARCH, and other syscall numbers

# From linux/prctl.h and linux/seccomp.h.
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_SECCOMP_RET_ALLOW = 0x7FFF0000
_SECCOMP_RET_ERRNO = 0x50000

# BPF opcodes.
_BPF_LOAD = 0x20
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_JUMP_IF_GREATER_OR_EQUAL = 0x35
_BPF_RETURN = 0x06

# Byte offsets in struct seccomp_data.
_SYSCALL_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_FIRST_ARGUMENT_OFFSET = 16


def disable_network() -> None:
    """Blocks network access. Call it before MediaPipe is imported, so that MediaPipe's threads inherit the block.

    Raises:
      SslrError: if the network cannot be blocked here and the installed MediaPipe sends telemetry.
    """
    is_blocked = False
    if sys.platform == "linux":
        # On Linux, MediaPipe uses libcurl, which rejects a proxy with an unknown scheme before any DNS lookup.
        os.environ.update(https_proxy="off://off", no_proxy="", NO_PROXY="")
        is_blocked = _install_seccomp_filter()
    elif sys.platform == "darwin":
        error_message = ctypes.c_char_p()
        is_blocked = not ctypes.CDLL(None).sandbox_init(_MACOS_PROFILE, ctypes.c_uint64(0), ctypes.byref(error_message))
    if not is_blocked:
        _require_telemetry_free_version()


def _require_telemetry_free_version() -> None:
    if (version := metadata.version("mediapipe")) != _TELEMETRY_FREE_VERSION:
        raise SslrError(
            f"MediaPipe {version} would report its use to Google, and cannot be kept off the network here. "
            f"Run: pip install mediapipe=={_TELEMETRY_FREE_VERSION}"
        )


def _install_seccomp_filter() -> bool:
    """Lets this thread and its children open only Unix sockets. Returns whether the kernel accepted the filter."""
    if platform.machine() not in _LINUX_ARCHITECTURES:
        return False
    architecture, socket_syscall = _LINUX_ARCHITECTURES[platform.machine()]
    instructions = [  # the opcode, the numbers of instructions to skip if true and if false, and the operand
        (_BPF_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_BPF_JUMP_IF_EQUAL, 0, 6, architecture),
        (_BPF_LOAD, 0, 0, _SYSCALL_OFFSET),
        (_BPF_JUMP_IF_GREATER_OR_EQUAL, 4, 0, _FIRST_X32_SYSCALL),
        (_BPF_JUMP_IF_EQUAL, 3, 0, _IO_URING_SETUP_SYSCALL),
        (_BPF_JUMP_IF_EQUAL, 0, 3, socket_syscall),
        (_BPF_LOAD, 0, 0, _FIRST_ARGUMENT_OFFSET),
        (_BPF_JUMP_IF_EQUAL, 1, 0, socket.AF_UNIX),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_ERRNO | errno.EACCES),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    prctl, c_ulong = ctypes.CDLL(None).prctl, ctypes.c_ulong
    return bool(
        prctl(_PR_SET_NO_NEW_PRIVS, c_ulong(1), c_ulong(0), c_ulong(0), c_ulong(0)) == 0
        and prctl(_PR_SET_SECCOMP, c_ulong(_SECCOMP_MODE_FILTER), program) == 0
    )
