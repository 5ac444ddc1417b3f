"""Decode JSON into typed records, with errors that name the line or the record."""

import codecs
import re
from collections.abc import Iterator, Sequence
from types import GenericAlias
from typing import Any

import msgspec

from detection_eval._utils.files import PathLike, decode_text, read_buffer
from detection_eval.exceptions import InputError, format_value

# A slice of this size is decoded and freed while its records are still in the CPU cache.
_SLICE_BYTES = 1 << 17
_SLICE_RECORDS = 2_000
_RECORD_SEPARATOR = re.compile(rb"\}\s*(,)\s*\{")
# An error message looks this far back for a value's key, and quotes this much on either side.
_KEY_SEARCH_BYTES, _EXCERPT_BYTES = 4096, 30


class JsonFile:
    """The bytes of a JSON file, without a byte order mark."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        data = read_buffer(path)
        self.data = data[3:] if bytes(data[:3]) == codecs.BOM_UTF8 else data

    @property
    def is_list(self) -> bool:
        return re.match(rb"\s*\[", self.data) is not None

    def decode[Record](self, record_type: type[Record]) -> Record:
        try:
            return msgspec.json.decode(self.data, type=record_type, strict=False)
        except msgspec.ValidationError as error:
            raise _build_validation_error(
                error, str(self.path), _decode_untyped(self.data)
            ) from None
        except RecursionError:
            raise InputError(f"{self.path}: the JSON is nested too deeply to read") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._build_syntax_error(error) from None

    def iterate_records[Record](
        self, record_type: type[Record], list_name: str, part: msgspec.Raw | None = None
    ) -> Iterator[list[Record]]:
        """Decode the file's top-level list, or the nested list `part`, one slice at a time.

        A slice ends at a separator between two objects. If that separator is inside a string or a
        nested list, the slice is invalid JSON, and is extended until it decodes.
        """
        list_type: Any = GenericAlias(list, record_type)
        decoder = msgspec.json.Decoder(list_type, strict=False)
        location = f"{self.path}, {list_name}"
        text = memoryview(self.data if part is None else part)
        start, length, record_count = 0, _SLICE_BYTES, 0
        while start < len(text):
            separator = _RECORD_SEPARATOR.search(text, start + length)
            stop = separator.start(1) if separator else len(text)
            chunk = b"".join((b"[" if start else b"", text[start:stop], b"]" if separator else b""))
            try:
                records = decoder.decode(chunk)
            except msgspec.ValidationError as error:
                if (values := _decode_untyped(chunk)) is not None:
                    convert_records(values, list_type, location, record_count)
                raise _build_validation_error(error, location, values, record_count) from None
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                if not separator:
                    self.decode(msgspec.Raw)  # Raises, with the line and column in the file.
                    raise self._build_syntax_error(error) from None
                length *= 4
                continue
            yield records
            start, length, record_count = stop + 1, _SLICE_BYTES, record_count + len(records)

    def _build_syntax_error(self, error: Exception) -> InputError:
        data = bytes(self.data)
        decode_text(data, self.path)  # Raises if the encoding is the cause.
        if not data.strip():
            return InputError(f"{self.path}: the file is empty. An empty list is written []")
        offset_match = re.search(r"\(byte (\d+)\)", str(error))
        offset = int(offset_match[1]) if offset_match else len(data)
        line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
        location = f"{self.path}, line {line}, column {column}"
        # Python's json module writes NaN and Infinity, which JSON does not have.
        if value := re.match(rb"NaN|-?Infinity", data[offset : offset + 9]):
            keys = re.findall(rb'"([^"]*)"\s*:', data[max(offset - _KEY_SEARCH_BYTES, 0) : offset])
            field = keys[-1].decode(errors="replace") if keys else "a value"
            return InputError(
                f"{location}: {field} is {value[0].decode()}, not a finite number; "
                "correct or remove the record"
            )
        excerpt = data[max(offset - _EXCERPT_BYTES, 0) : offset + _EXCERPT_BYTES]
        text = excerpt.decode(errors="replace")
        reason = re.sub(r"JSON is malformed: | \(byte \d+\)", "", str(error))
        return InputError(f"{location}: not valid JSON ({reason}) near {format_value(text)}")


def _decode_untyped(data: bytes | memoryview) -> Any:
    """Decode `data` without a schema, for an error message. Return None if it is invalid JSON."""
    try:
        return msgspec.json.Decoder(float_hook=float).decode(data)
    except ValueError, msgspec.MsgspecError, RecursionError:
        return None


def convert_records[Record](
    value: Any, record_type: type[Record], location: str, first_index: int = 0
) -> Record:
    """Convert loaded data, which may hold NumPy or torch values, to `record_type`."""
    try:
        return msgspec.convert(value, record_type, strict=False)
    except msgspec.ValidationError:
        value = msgspec.to_builtins(value, enc_hook=_to_python, builtin_types=(bytes,))
    try:
        return msgspec.convert(value, record_type, strict=False)
    except msgspec.ValidationError as error:
        raise _build_validation_error(error, location, value, first_index) from None


def iterate_loaded_records[Record](
    values: Sequence[Any], record_type: type[Record], location: str
) -> Iterator[list[Record]]:
    list_type: Any = GenericAlias(list, record_type)
    for start in range(0, len(values), _SLICE_RECORDS):
        yield convert_records(values[start : start + _SLICE_RECORDS], list_type, location, start)


def _to_python(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _build_validation_error(
    error: msgspec.ValidationError, location: str, document: Any, first_index: int = 0
) -> InputError:
    """Build an error that names the invalid record and value.

    `first_index` is the index of `document[0]` in the complete list, if `document` is a slice.
    """
    reason, _, path = str(error).partition(" - at `$")
    path, value = path.rstrip("`"), document
    try:
        for index, key in re.findall(r"\[(\d+)\]|\.([^.\[]+)", path):
            value = value[int(index)] if index else value[key]
    except LookupError, TypeError:
        value = document
    path = re.sub(r"^\[(\d+)\]", lambda match: f"[{int(match[1]) + first_index}]", path)
    value_location = location + (f", {path[1:]}" if path.startswith(".") else path)
    excerpt = "" if document is None else f", in {format_value(value, 160)}"
    return InputError(
        f"{value_location}: {reason[0].lower()}{reason[1:]}{excerpt}; correct or remove it"
    )
