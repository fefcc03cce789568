"""The `.cfrf` file: one msgpack map around the image, its checksum and its metadata."""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import msgpack

from cfrf_runtime.columns import Column, Label, unnamed_columns
from cfrf_runtime.errors import ModelError
from cfrf_runtime.layout import MAX_COLUMNS, MAX_FILE_BYTES
from cfrf_runtime.schema import Schema

FORMAT_VERSION = 1

# The start of the map is spelled out, so that firmware needs no msgpack parser and finds the
# image at a fixed, word-aligned offset.
_MAP_OF_FIVE = b"\x85"
_SIGNATURE = b"\xa6format\xa4cfrf\xa7version"
_CHECKSUM_KEY = b"\xa5crc32\xce"
_IMAGE_KEY = b"\xa5image\xc6"
_META_KEY = b"\xa4meta"
_VERSION_AT = 21
_CHECKSUM_AT = 29
_CHECKED_FROM = 33
IMAGE_AT = 44

_COLUMN_OPTIONS: dict[str, tuple[object, ...]] = {
    "allows_missing": (True, False),
    "unknown": ("own", "missing", "error"),
    "rounding": ("none", "floor", "truncate"),
    "ignored": (False, True),
}


class Contents(NamedTuple):
    image: bytes
    #: Its columns carry no `missing_range`: that is the engine's business, and in the image.
    schema: Schema
    classes: tuple[Label, ...] | None


def is_cfrf(start: bytes) -> bool:
    """Tell from its first 32 bytes whether a file is a `.cfrf` of any version."""
    return start[1:_VERSION_AT] == _SIGNATURE and len(start) > _VERSION_AT


def pack(contents: Contents) -> bytes:
    image, schema, classes = contents
    columns = [_pack_column(column) for column in schema.columns]
    are_bare = columns == [column.name for column in unnamed_columns(len(columns))]
    meta: dict[str, object] = {"columns": len(columns) if are_bare else columns}
    if not schema.named:
        meta["named"] = False
    if classes is not None:
        meta["classes"] = classes
    checked = _IMAGE_KEY + len(image).to_bytes(4, "big") + image + _META_KEY + msgpack.packb(meta)
    opening = _MAP_OF_FIVE + _SIGNATURE + bytes([FORMAT_VERSION]) + _CHECKSUM_KEY
    return opening + zlib.crc32(checked).to_bytes(4, "big") + checked


def unpack(data: bytes) -> Contents:
    _check_opening(data)
    view = memoryview(data)
    if zlib.crc32(view[_CHECKED_FROM:]) != int.from_bytes(view[_CHECKSUM_AT:_CHECKED_FROM], "big"):
        raise damaged("its checksum is wrong")
    image_end = IMAGE_AT + int.from_bytes(view[IMAGE_AT - 4 : IMAGE_AT], "big")
    if not (data.startswith(_IMAGE_KEY, _CHECKED_FROM) and data.startswith(_META_KEY, image_end)):
        raise damaged("its parts are out of place")
    try:
        meta = _unpack_map(view[image_end + len(_META_KEY) :])
        image = data[IMAGE_AT:image_end]
        schema = Schema(_unpack_columns(meta["columns"]), meta.get("named") is not False, image)
        classes = _labels(meta["classes"]) if "classes" in meta else None
    except (ValueError, TypeError, KeyError, msgpack.OutOfData):
        raise damaged("its metadata cannot be read") from None
    return Contents(image, schema, classes)


def damaged(cause: str) -> ModelError:
    return ModelError(f"the model is damaged: {cause}. Copy it again, or export it again.")


def _check_opening(data: bytes) -> None:
    if not is_cfrf(data):
        found = "this is not a .cfrf model" if data else "the file is empty"
        raise ModelError(f"{found}. `cfrf-export MODEL` makes a .cfrf from a fitted model.")
    if len(data) > MAX_FILE_BYTES:
        raise ModelError(f"the model is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    if data[_VERSION_AT] > FORMAT_VERSION:
        raise ModelError(
            f"the model has format version {data[_VERSION_AT]}, and this runtime reads up to "
            f"version {FORMAT_VERSION}. Install a newer cfrf."
        )
    opening = _MAP_OF_FIVE + _SIGNATURE + bytes([FORMAT_VERSION]) + _CHECKSUM_KEY
    if not data.startswith(opening):
        raise damaged("its first bytes are wrong")


def _pack_column(column: Column) -> str | dict[str, object]:
    options = {
        key: value
        for key in ("categories", *_COLUMN_OPTIONS)
        if (value := getattr(column, key)) != Column._field_defaults[key]
    }
    return {"name": column.name, **options} if options else column.name


def _unpack_map(packed: memoryview) -> Any:
    # msgpack makes room for each list at the length that it claims, so first see that all is there.
    walker = msgpack.Unpacker(max_buffer_size=len(packed))
    walker.feed(packed)
    walker.skip()
    return msgpack.unpackb(packed, use_list=False)


def _unpack_columns(stored: Any) -> tuple[Column, ...]:
    if not isinstance(stored, int | tuple):
        raise TypeError(stored)
    if (stored if isinstance(stored, int) else len(stored)) > MAX_COLUMNS:
        raise ValueError("too many columns")
    if isinstance(stored, int):
        return unnamed_columns(stored)
    return tuple(_unpack_column(column) for column in stored)


def _unpack_column(stored: Any) -> Column:
    if isinstance(stored, str):
        return Column(stored)
    name = stored["name"]
    options = {key: stored[key] for key in _COLUMN_OPTIONS if key in stored}
    if not isinstance(name, str) or any(options[k] not in _COLUMN_OPTIONS[k] for k in options):
        raise ValueError(stored)
    categories = _labels(stored["categories"]) if "categories" in stored else None
    return Column(name, categories, **options)


def _labels(stored: Any) -> tuple[Label, ...]:
    if not isinstance(stored, tuple) or not all(isinstance(label, Label) for label in stored):
        raise TypeError(stored)
    return stored
