"""Reads and writes snaketune's own JSON files. Each write is atomic."""

import errno
import json
import os
from collections.abc import Mapping
from typing import Any

from snaketune.errors import SnaketuneError

FORMAT = 1

Record = dict[str, Any]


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


def read(path: str, *required: str) -> Record | None:
    """None if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            record = json.loads(file.read())
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise Damaged(path) from None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise Damaged(path)
    if record["format"] > FORMAT:
        raise SnaketuneError(f"{path} has format {record['format']}. Upgrade snaketune to read it.")
    if not all(key in record for key in required):
        raise Damaged(path)
    return record


def write(path: str, record: Mapping[str, Any], *, replace: bool = True, sync: bool = True) -> bool:
    data = json.dumps({**record, "format": FORMAT}).encode()
    return write_file(path, data, replace=replace, sync=sync)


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
