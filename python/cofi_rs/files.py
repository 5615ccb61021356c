"""Atomic, durable file replacement, and temporary directories that do not outlive the process."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_TEMPORARY_PATTERN = ".cofi-*.tmp"
_LOCK_FILE_NAME = "lock"
_OUTPUT_FILE_NAME = "output"
_ACL_ATTRIBUTE = "system.posix_acl_access"

_active_directories: set[Path] = set()
"""The temporary directories that this process removes on a termination signal."""


def expand_home(path: PathLike) -> Path:
    """Like `Path.expanduser`, which raises RuntimeError for a file name such as "~backup.csv"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def validate_output_path(path: PathLike) -> None:
    """Raise the OSError that `write_atomically(path)` would, without changing the file."""
    with _prepare_output(path) as (target, temporary_path):
        _copy_permissions(target, temporary_path)


@contextmanager
def write_atomically(path: PathLike, *, is_private: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block ends without an exception.

    `~` is expanded and symbolic links are followed. An existing file keeps its owner, group, mode
    and ACL, and a read-only one is refused. A new file gets mode 0600 if `is_private`, and the
    umask's default otherwise. The file and its directory are synced before the block returns.
    """
    with _prepare_output(path) as (target, temporary_path):
        new_file_mode = 0o600 if is_private else stat.S_IMODE(temporary_path.stat().st_mode)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            temporary_path.chmod(new_file_mode)
            _copy_permissions(target, temporary_path)
            os.fsync(file.fileno())
        temporary_path.replace(target)
        _sync_directory(target.parent)


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a directory with mode 0700 in `parent`, and remove it with its contents afterwards.

    It is also removed on SIGTERM and SIGHUP. If the process dies without running that handler, the
    next call with the same `parent` removes it.
    """
    _remove_stale_directories(parent)
    with _handle_termination_signals():
        while True:
            directory = parent / _TEMPORARY_PATTERN.replace("*", secrets.token_hex(8))
            try:
                _active_directories.add(directory)
                directory.mkdir(0o700)
                with _lock_directory(directory, blocking=True):
                    # Until it is locked, another process can remove the directory as stale.
                    if (directory / _LOCK_FILE_NAME).exists():
                        yield directory
                        return
            finally:
                shutil.rmtree(directory, ignore_errors=True)
                _active_directories.discard(directory)


@contextmanager
def _prepare_output(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """Yield the resolved target and an empty temporary file. Any OSError names `path`."""
    try:
        target = Path(os.path.realpath(expand_home(path)))
        _validate_replaceable(target)
        # Writers such as safetensors create temporary files of their own beside their output.
        with create_temporary_directory(target.parent) as directory:
            temporary_path = directory / _OUTPUT_FILE_NAME
            temporary_path.touch()
            yield target, temporary_path
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _validate_replaceable(target: Path) -> None:
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    # A rename ignores the file's mode, and `os.access` is always true for root.
    if not (mode & 0o222 and os.access(target, os.W_OK)):
        raise OSError(errno.EACCES, "File is read-only")


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, ACL and mode of `source`, if it exists."""
    try:
        status = source.stat()
    except FileNotFoundError:
        return
    if sys.platform != "win32" and destination.stat().st_gid != status.st_gid:
        try:
            os.chown(destination, -1, status.st_gid)
        except PermissionError:
            # Another group changes who has access, unless the group's bits equal the others'.
            if status.st_mode >> 3 & 0o7 != status.st_mode & 0o7:
                message = f"Cannot keep the file's group {status.st_gid}"
                raise OSError(errno.EPERM, message) from None
    if sys.platform == "linux":
        if (acl := _read_acl(source)) is not None:
            os.setxattr(destination, _ACL_ATTRIBUTE, acl)
        elif _read_acl(destination) is not None:  # Inherited from the directory's default ACL.
            os.removexattr(destination, _ACL_ATTRIBUTE)
    destination.chmod(stat.S_IMODE(status.st_mode))
    if sys.platform != "win32" and destination.stat().st_uid != status.st_uid:
        # Only root can change the owner. Any other writer of a shared file becomes its owner.
        with suppress(PermissionError):
            os.chown(destination, status.st_uid, -1)


if sys.platform == "linux":

    def _read_acl(path: Path) -> bytes | None:
        try:
            return os.getxattr(path, _ACL_ATTRIBUTE)
        except OSError as error:
            if error.errno in (errno.ENODATA, errno.ENOTSUP):
                return None
            raise


def _sync_directory(directory: Path) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:  # Windows, or a directory without read permission.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # The file system cannot sync directories.
            raise
    finally:
        os.close(descriptor)


@contextmanager
def _lock_directory(directory: Path, *, blocking: bool) -> Iterator[bool]:
    """Yield whether the directory's lock was acquired. The kernel releases it on process exit."""
    try:
        lock_file = (directory / _LOCK_FILE_NAME).open("ab")
    except FileNotFoundError:
        yield False
        return
    with lock_file:
        is_locked = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # It is held, or the file system has no locks.
                fcntl.flock(lock_file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
                is_locked = True
        yield is_locked


def _remove_stale_directories(parent: Path) -> None:
    """Remove this user's temporary directories in `parent` that no process has locked."""
    if sys.platform == "win32":
        return
    for directory in set(parent.glob(_TEMPORARY_PATTERN)) - _active_directories:
        with suppress(OSError):
            status = directory.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                with _lock_directory(directory, blocking=False) as is_locked:
                    if is_locked:
                        shutil.rmtree(directory)


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Install `_clean_up_and_exit` for signals whose default action would skip `finally` blocks."""
    signal_numbers = []
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        candidates = (signal.SIGTERM, signal.SIGHUP)
        signal_numbers = [n for n in candidates if signal.getsignal(n) is signal.SIG_DFL]
    try:
        for signal_number in signal_numbers:
            signal.signal(signal_number, _clean_up_and_exit)
        yield
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)


def _clean_up_and_exit(signal_number: int, frame: object) -> None:
    for directory in _active_directories.copy():
        shutil.rmtree(directory, ignore_errors=True)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    sys.exit(128 + signal_number)  # PID 1 ignores a signal that has no handler.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_active_directories.clear)
