"""What travels between an executor and its workers: functions, arguments and outcomes."""

import io
import marshal
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from snaketune.errors import SnaketuneError

Arguments = Sequence[tuple[tuple[Any, ...], dict[str, Any]]]
"""For one chunk: the positional and the keyword arguments of each call."""


class RemoteTraceback(Exception):
    """The cause of an exception that a worker raised. Its text is the traceback there."""


class _Outward(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle would drop the names of source files, which a traceback needs."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)  # workers run this same interpreter
        return super().reducer_override(value)


class _WithoutSession(_Outward):
    """Of the main script's globals, takes the code and leaves the data."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and value.__globals__ is vars(sys.modules["__main__"]):
            used = reduced[2][1]["__globals__"]
            for name, item in list(used.items()):
                if not (callable(item) or isinstance(item, ModuleType)):
                    del used[name]
        return reduced


class _Homeward(cloudpickle.Pickler):  # type: ignore[misc]
    """Sent back by value, a class of the main script would overwrite the original's methods."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _names:
            return _from_main, (_names[value],)
        return super().reducer_override(value)


_names: dict[type, str] = {}
"""In a worker: the classes that came from the main script, and their names there."""


def _from_main(name: str) -> Any:
    return getattr(sys.modules["__main__"], name)


def _classes_of_main() -> dict[type, str]:
    names = vars(sys.modules["__main__"]).copy().items()
    return {v: k for k, v in names if isinstance(v, type) and v.__module__ == "__main__"}


def pack(value: Any, clone_session: bool = True) -> bytes:
    file = io.BytesIO()
    pickler = (_Outward if clone_session else _WithoutSession)(file)
    pickler.dump(value)
    # The memo holds what was pickled, so this second pickle sends no class that is not needed.
    if classes := _classes_of_main():
        sent = pickler.memo.copy()
        classes = {kind: name for kind, name in classes.items() if id(kind) in sent}
    pickler.dump(classes)
    return file.getvalue()


def _unpack(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    _names.update(unpickler.load())
    return value


def pack_function(function: Callable[..., Any], clone_session: bool) -> bytes:
    """With the module search path, which a worker needs before it can unpickle the rest."""
    return pickle.dumps((sys.path, pack(function, clone_session)))


class Evaluator:
    """A worker's side. It keeps the last function, with whatever that has cached."""

    def __init__(self) -> None:
        self._packed = b""
        self._function: Any = None

    def outcome(self, function: bytes, arguments: bytes) -> bytes:
        """An empty `function` stands for the last one."""
        try:
            if function and function != self._packed:
                self._packed = function
                self._function = None
            if self._function is None:
                sys.path[:], packed = pickle.loads(self._packed)
                self._function = _unpack(packed)
            values = [self._function(*args, **kwargs) for args, kwargs in _unpack(arguments)]
            return pickle.dumps((_dumps(values), None))
        except BaseException as error:
            text = "".join(traceback.format_exception(error)).rstrip()
            return pickle.dumps((_pack_error(error), text))
        finally:
            sys.stdout.flush()
            sys.stderr.flush()


def _dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _Homeward(file).dump(value)
    return file.getvalue()


class _Rebuilt:
    """Pickles an exception without calling its __init__, which may want other arguments."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        return _new_error, (type(self._error), self._error.args), vars(self._error)


def _new_error(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *args)


def _pack_error(error: BaseException) -> bytes:
    """The first form of it that reads the same after the trip, or else any that makes the trip."""
    packed = b""
    for candidate in (error, _Rebuilt(error)):
        with suppress(Exception):
            copy = pickle.loads(cloudpickle.dumps(candidate))
            if str(copy) == str(error):
                return _dumps(candidate)
            packed = packed or _dumps(candidate)
    return packed


def read_outcome(outcome: bytes) -> list[Any]:
    """A chunk's values, or else raise what it raised."""
    data, remote = pickle.loads(outcome)
    if remote is None:
        return list(pickle.loads(data))
    try:
        error = pickle.loads(data)
    except Exception:
        said = remote.splitlines()[-1]
        error = SnaketuneError(f"The call raised an exception that cannot be pickled: {said}")
    raise error from RemoteTraceback(f"\n{remote}")
