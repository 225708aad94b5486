"""Reads and writes snaketune's own JSON files. Each write is atomic."""

import errno
import json
import os
from typing import Any, NamedTuple, TypeVar

from snaketune.errors import SnaketuneError
from snaketune.model.records import End, FlowCounts, JobRecord, Values
from snaketune.model.resources import Resources

FORMAT = 1

R = TypeVar("R", bound=NamedTuple)
_NESTED: dict[Any, dict[str, Any]] = {
    JobRecord: {"resources": Resources, "flows": FlowCounts},
    End: {"progress": Values, "flows": FlowCounts},
}


class Damaged(SnaketuneError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is damaged")
        self.path = path


class CannotWrite(SnaketuneError):
    def __init__(self, path: str, error: OSError) -> None:
        fix = "Free some space" if is_disk_full(error) else "Check the folder and its permissions"
        super().__init__(f"Cannot write {path}: {error.strerror}. {fix}, then run the same again.")


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def listing(folder: str) -> list[str]:
    """Listing a folder, unlike asking for one name, makes NFS look again."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def read(path: str, kind: type[R]) -> R | None:
    """None if there is no such file. Any other OSError says nothing of it, and is raised."""
    try:
        with open(path, "rb", buffering=0) as file:
            stored = json.loads(file.read())
        if stored["format"] > FORMAT:
            newer = f"{path} has format {stored['format']}. Upgrade snaketune to read it."
            raise SnaketuneError(newer)
        return _decode(stored, kind)  # type: ignore[no-any-return]
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError, IsADirectoryError):
        raise Damaged(path) from None


def read_if_whole(path: str, kind: type[R]) -> R | None:
    try:
        return read(path, kind)
    except Damaged:
        return None


def write(path: str, record: NamedTuple, *, replace: bool = True, sync: bool = True) -> bool:
    data = json.dumps({**_encode(record), "format": FORMAT}).encode()
    return write_file(path, data, replace=replace, sync=sync)


def _decode(stored: dict[str, Any], kind: Any) -> Any:
    values = {key: value for key, value in stored.items() if key in kind._fields}
    for key, inner in _NESTED.get(kind, {}).items():
        if values.get(key):
            values[key] = _decode(values[key], inner)
    return kind(**values)


def _encode(record: Any) -> dict[str, Any]:
    """Without the fields that hold an empty default. Numbers are always written."""
    defaults = record._field_defaults
    return {
        key: _encode(value) if hasattr(value, "_fields") else value
        for key, value in zip(record._fields, record, strict=True)
        if value or type(value) in (int, float) or value != defaults.get(key, ...)
    }


def write_file(path: str, data: bytes, *, replace: bool = True, sync: bool = True) -> bool:
    """Without `replace` the first writer wins, and the others get False.

    Without `sync` a power cut may leave the file empty, so that is for what nothing would miss.
    """
    folder, name = os.path.split(path)
    scratch = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")
    try:
        with open(scratch, "wb") as file:
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        if not replace:
            try:
                os.link(scratch, path)
                return True
            except OSError:  # it exists, or this file system has no hard links
                if os.path.exists(path):
                    return os.path.samefile(scratch, path)
        os.replace(scratch, path)
        return True
    except OSError as error:
        raise CannotWrite(path, error) from None
    finally:
        if os.path.exists(scratch):
            os.unlink(scratch)


def make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise CannotWrite(path, error) from None
