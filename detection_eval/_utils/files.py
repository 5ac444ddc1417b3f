"""Read files and list directories in a platform-independent order, with errors that name them."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detection_eval.exceptions import InputError

from . import limits

type PathLike = str | os.PathLike[str]


@contextmanager
def translate_os_errors(path: PathLike) -> Iterator[None]:
    """Convert `OSError` to an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from None


def check_size(path: PathLike, size: int, limit: int = limits.MAX_FILE_BYTES) -> int:
    if size > limit:
        raise InputError(f"{path}: the file is past the limit of {limit >> 20:,} MiB")
    return size


def read_bytes(path: PathLike, limit: int = limits.MAX_FILE_BYTES) -> bytes:
    """Read a file of at most `limit` bytes.

    `Path.read_bytes` has no size limit, and takes 1.6 times as long on 5,000 small files.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            size = check_size(path, os.fstat(descriptor).st_size, limit)
            if len(data := os.read(descriptor, size + 1)) == size:
                return data
            with open(descriptor, "rb", closefd=False) as file:  # A pipe, or a partial read.
                data += file.read(limit)
            check_size(path, len(data), limit)
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_buffer(path: PathLike) -> memoryview:
    """Read one large file. NumPy requests huge pages, which is several times faster."""
    with translate_os_errors(path):
        check_size(path, os.path.getsize(path))
        return np.fromfile(path, np.uint8).data


def decode_text(data: bytes, path: PathLike) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise InputError(
            f"{path}: the file contains NUL bytes, so it is not UTF-8 text; save it as UTF-8"
        )
    return text


def read_text(path: PathLike, limit: int = limits.MAX_FILE_BYTES) -> str:
    return decode_text(read_bytes(path, limit), path)


def read_lines(path: PathLike) -> list[str]:
    """Read a file's stripped lines, with any line ending."""
    return [line.strip() for line in re.split(r"\r\n|\r|\n", read_text(path))]


class DirectoryListing(NamedTuple):
    """The sorted entries of a directory, excluding hidden files and editors' lock files."""

    directories: list[str]
    files: dict[str, list[str]]
    """File names by lower-case suffix, including its dot."""


_listings: ContextVar[dict[Path, DirectoryListing] | None] = ContextVar("listings", default=None)


@contextmanager
def cache_listings() -> Iterator[None]:
    """Cache the results of `list_directory` within this block."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def list_directory(directory: Path) -> DirectoryListing:
    cache = _listings.get()
    if cache is not None and directory in cache:
        return cache[directory]
    directories, files = [], defaultdict(list)
    with translate_os_errors(directory), os.scandir(directory) as entries:
        for entry in entries:
            if (name := entry.name).startswith((".", "~$")) or name == "__MACOSX":
                continue
            if entry.is_dir():
                directories.append(name)
            else:
                files[name[name.rfind(".") :].lower() if "." in name else ""].append(name)
    listing = DirectoryListing(
        sorted(directories), {suffix: sorted(names) for suffix, names in files.items()}
    )
    if cache is not None:
        cache[directory] = listing
    return listing


def find_subdirectory(directory: Path, *names: str) -> Path | None:
    """Find the subdirectory whose path components are `names`, ignoring case."""
    for name in names:
        existing = list_directory(directory).directories if directory.is_dir() else []
        matches = [other for other in existing if other.lower() == name.lower()]
        if not matches:
            return None
        directory = directory / (name if name in matches else matches[0])
    return directory


def walk_directories(source: Path) -> Iterator[tuple[str, DirectoryListing]]:
    """Yield the relative prefix and listing of each directory from `source`, breadth first."""
    seen, queue = {source.resolve()}, deque([""])
    while queue:
        prefix = queue.popleft()
        listing = list_directory(source / prefix)
        yield prefix, listing
        for name in listing.directories:
            if (resolved := (source / prefix / name).resolve()) not in seen:
                seen.add(resolved)
                queue.append(f"{prefix}{name}/")


def list_files(source: Path, suffixes: Collection[str], *, recursive: bool = True) -> list[str]:
    """List the paths, relative to `source`, of the files with one of `suffixes`."""
    listings = walk_directories(source) if recursive else [("", list_directory(source))]
    return [
        prefix + name
        for prefix, listing in listings
        for name in sorted(chain.from_iterable(listing.files.get(key, ()) for key in suffixes))
    ]


def list_files_by_stem(
    source: Path, suffixes: Collection[str], *, recursive: bool = True
) -> dict[str, str]:
    """Map the relative path without suffix of each file with one of `suffixes` to its full path.

    If `source` is a file, it is the only entry.
    """
    if not source.is_dir():
        return {source.stem: str(source)}
    root, names = os.path.join(source, ""), list_files(source, suffixes, recursive=recursive)
    paths: dict[str, str] = {}
    for name in names:
        if (other := paths.setdefault(name.rpartition(".")[0], path := root + name)) != path:
            raise InputError(f"{other} and {path} have the same stem; remove one")
    return paths


def read_head(path: str | Path, size: int = 1 << 16) -> str:
    """Read the start of a file for format detection. Its reader reports encoding errors."""
    with translate_os_errors(path), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(size)
