"""Takes the numbers out of a pickle without importing or running anything that it names."""

import io
import pickle
import struct
import sys
from typing import Any

_STRUCT_CODES = {
    **{"f2": "e", "f4": "f", "f8": "d", "b1": "?"},
    **{"i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B", "u2": "H", "u4": "I", "u8": "Q"},
}
"""The `struct` format of each of NumPy's types."""
_DEEPEST = 8
"""How far nested mappings are followed. One may even hold itself."""


class Foreign:
    """Stands in for an object of any class, and keeps what it would have been built from."""

    origin = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> "Foreign":
        self = super().__new__(cls)
        self.arguments = arguments
        self.entries = {}
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def __call__(self, *arguments: Any, **_: Any) -> "Foreign":
        return Foreign(*arguments)

    def extend(self, _: Any) -> None:
        """Pickles of lists and sets of other classes call these."""

    append = add = extend


class ForeignUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how old protocols spell bytes
            return lambda text, _: text.encode("latin-1")
        return type("Foreign", (Foreign,), {"origin": f"{module}.{name}"})

    def persistent_load(self, _: Any) -> Foreign:
        return Foreign()


def load(data: bytes) -> Any:
    """Return mappings and scalars as plain values, and all else as a `Foreign` or as it is."""
    if data.startswith(b"PK"):  # torch.save
        import zipfile

        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data = archive.read(next(n for n in archive.namelist() if n.endswith("data.pkl")))
    return _plain(ForeignUnpickler(io.BytesIO(data), encoding="latin-1").load(), 0)


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, Foreign):
        number = _number(value)
        if number is not None:
            return number
        if not value.entries:
            return value
        value = value.entries
    if isinstance(value, dict):
        items = value.items() if depth < _DEEPEST else ()
        return {_plain(key, _DEEPEST): _plain(item, depth + 1) for key, item in items}
    return value


def _number(value: Foreign) -> Any:
    """Return the one value of a Decimal, a NumPy scalar or a NumPy array, or else None."""
    try:
        if value.origin == "decimal.Decimal":
            return float(value.arguments[0])
        if not value.origin.startswith("numpy."):
            return None
        if value.origin.endswith(".scalar"):
            dtype, raw = value.arguments
        elif value.origin.endswith("._frombuffer"):
            raw, dtype = value.arguments[:2]
        else:
            dtype = value.state[2]
            raw = value.state[4]
        raw = raw.encode("latin-1") if isinstance(raw, str) else bytes(raw)
        kind = dtype.arguments[0]
        order = dtype.state[1].replace("|", "=")
        if kind.startswith("U") and value.origin.endswith(".scalar"):
            return raw.decode("utf-32-be" if order == ">" else "utf-32-le").rstrip("\0")
        native_order = ">" if sys.byteorder == "big" else "<"
        if kind == "f16" and len(raw) == 16 and order == native_order:
            import ctypes

            return ctypes.c_longdouble.from_buffer_copy(raw).value
        return struct.unpack(order + _STRUCT_CODES[kind], raw)[0]
    except (AttributeError, LookupError, TypeError, ValueError, struct.error):
        return None  # an array of several values, or of another type
