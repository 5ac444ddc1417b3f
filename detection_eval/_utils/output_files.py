"""Write output files: one overwrite guard, one atomic write and one file name sanitizer."""

import os
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
lazy import mmap
lazy import tempfile

from detection_eval.exceptions import InputError

from .files import PathLike

# `Path` collapses the two slashes of a URL. A scheme of one letter is a Windows drive.
_URL_PREFIX = re.compile(r"[A-Za-z][\w+.-]+:/")
# What some file system rejects, or the readers skip as hidden, in any component of a path.
_UNSAFE_PATH = re.compile(
    r'[\x00-\x1f<>:"|?*\\]|(?:^|/)(?:$|[./]|~\$|(?i:con|prn|aux|nul|com\d|lpt\d)(?:$|[./]))'
)
# File systems allow 255 bytes, which must also hold a prefix and a suffix.
_MAX_NAME_BYTES = 230


class OutputType(NamedTuple):
    """A type of output, which may replace only an earlier output of the same type."""

    description: str
    is_earlier_output: Callable[[Path], bool]

    @classmethod
    def from_signature(cls, description: str, signature: str) -> OutputType:
        """Create a type whose files match the regular expression `signature`."""
        return cls(description, lambda path: matches_signature(path, signature))


def matches_signature(path: Path, signature: str) -> bool:
    """Match a regular expression against a file's bytes from offset 0, without loading them."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.match(signature.encode(), content) is not None


def check_output(path: PathLike, output_type: OutputType, inputs: Iterable[object] = ()) -> None:
    """Raise `InputError` unless an output may be written to `path`. Call it before long work.

    `path` must be absent, empty or an earlier output of `output_type`. It must not be or contain
    one of `inputs`, of which values that are not paths are skipped.
    """
    if _URL_PREFIX.match(os.fspath(path)):
        raise InputError(f"cannot write {path}: URLs are not supported; use a local path")
    with _translate_write_errors(path):
        target = resolve_path(path)
        parent = _find_existing_parent(target)
        if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
            raise InputError(f"cannot write {path}: {parent} is not a writable directory")
        if not target.exists():
            return
        for source in select_paths(inputs):
            if resolve_path(source).is_relative_to(target):
                raise InputError(
                    f"{path}: this would overwrite the input {source}; choose another path"
                )
        if not _is_empty(target) and not output_type.is_earlier_output(target):
            raise InputError(
                f"{path} exists and is not {output_type.description} from detection-eval, so this "
                "would overwrite other data; remove it or choose another path"
            )


@contextmanager
def write_atomically(
    paths: Sequence[PathLike], output_type: OutputType, inputs: Sequence[object] = ()
) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, and move them into position on success.

    `paths` are sibling files or directories, and must pass `check_output`. After an error, Ctrl-C
    or SIGTERM, no temporary file and no new parent directory remains.
    """
    for path in paths:
        check_output(path, output_type, inputs)
    targets = list(map(resolve_path, paths))
    with (
        exit_on_sigterm(),
        _translate_write_errors(paths[0]),
        # Hidden, so that no reader takes it for input.
        tempfile.TemporaryDirectory(
            prefix=".detection-eval-", dir=_find_existing_parent(targets[0])
        ) as directory,
    ):
        temporary_paths = [Path(directory, Path(path).name) for path in paths]
        yield temporary_paths
        renames: list[tuple[Path, Path]] = []
        for temporary_path, target in zip(temporary_paths, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            # A rename cannot replace a directory with entries, and a replaced file is lost.
            if target.exists() and (temporary_path.is_dir() or len(paths) > 1):
                renames.append((target, temporary_path.with_name(f"replaced-{len(renames)}")))
            renames.append((temporary_path, target))
        _rename_all(renames)


def _rename_all(renames: Sequence[tuple[Path, Path]]) -> None:
    """Rename each source to its destination. After an error or a signal, undo every rename."""
    started = []
    try:
        for source, destination in renames:
            started.append((source, destination))
            source.replace(destination)
    except BaseException:
        # A single rename is atomic, and undoing it would remove the only remaining file.
        for source, destination in reversed(started) if len(renames) > 1 else ():
            if not source.exists():
                destination.replace(source)
        raise


def write_text(
    path: PathLike, text: str, output_type: OutputType, inputs: Sequence[object] = ()
) -> None:
    """Write `text` as UTF-8 through `write_atomically`."""
    with write_atomically([path], output_type, inputs) as (temporary_path,):
        temporary_path.write_bytes(text.encode(errors="backslashreplace"))


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit(143)`, so that cleanup runs. A caller's own handler stays."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def raise_exit(signal_number: int, frame: object) -> None:
        # `timeout` signals both the process and its group. The repeat must not abort the cleanup.
        signal.signal(signal_number, lambda *_: None)
        raise SystemExit(128 + signal_number)

    signal.signal(signal.SIGTERM, raise_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def sanitize_file_name(label: str, max_length: int) -> str:
    """Turn `label` into a part of a file name that is safe on every file system."""
    name = re.sub(r"[^\w.-]+", "_", label)[:max_length]
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def create_file_stems(labels: Iterable[Sequence[str]], max_label_length: int) -> list[str]:
    """Join each sequence of labels into a sanitized stem that is unique, ignoring case.

    >>> create_file_stems([("pr", "../a b"), ("pr", "Cat"), ("pr", "cat")], 28)
    ['pr-.._a_b', 'pr-Cat', 'pr-cat-2']
    """
    stems: dict[str, str] = {}
    for parts in labels:
        stem = base = "-".join(sanitize_file_name(part, max_label_length) for part in parts)
        occurrence = 1
        while stem.casefold() in stems:
            occurrence += 1
            stem = f"{base}-{occurrence}"
        stems[stem.casefold()] = stem
    return list(stems.values())


def find_unsafe_file_name(names: Iterable[str]) -> str | None:
    """Return the first relative path that is not safe and unique, for names that must not change.

    >>> find_unsafe_file_name(["day/a", "../b"])
    '../b'
    """
    seen = set()
    for name in names:
        is_too_long = len(name.encode(errors="replace")) > _MAX_NAME_BYTES
        if is_too_long or _UNSAFE_PATH.search(name) or name.casefold() in seen:
            return name
        seen.add(name.casefold())
    return None


def select_paths(values: Iterable[object]) -> list[PathLike]:
    """Select the values that are paths of existing files or directories."""
    paths = (value for value in values if isinstance(value, str | os.PathLike))
    return [path for path in paths if os.path.exists(os.path.expanduser(path))]


def resolve_path(path: PathLike) -> Path:
    """Return the absolute path, with `~` and symbolic links resolved."""
    return Path(os.path.expanduser(path)).resolve()


def _find_existing_parent(path: Path) -> Path:
    return next((parent for parent in path.parents if parent.exists()), path)


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.is_file() and not path.stat().st_size


@contextmanager
def _translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
