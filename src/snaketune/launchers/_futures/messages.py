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


class _ToWorker(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the names of source files, which a traceback needs and cloudpickle would drop."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)  # workers run this same interpreter
        return super().reducer_override(value)


class _ToWorkerWithoutSession(_ToWorker):
    """Takes the code among the main script's globals, and leaves the data behind."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and value.__globals__ is vars(sys.modules["__main__"]):
            _, function_slots = reduced[2]  # the function's state, as cloudpickle lays it out
            used = function_slots["__globals__"]
            for name, item in list(used.items()):
                if not (callable(item) or isinstance(item, ModuleType)):
                    del used[name]
        return reduced


class _FromWorker(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the main script's classes by name. By value, they would overwrite the originals."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _names_in_main:
            return _from_main, (_names_in_main[value],)
        return super().reducer_override(value)


_names_in_main: dict[type, str] = {}
"""In a worker: the classes that came from the main script, and their names there."""


def _from_main(name: str) -> Any:
    return getattr(sys.modules["__main__"], name)


def _classes_of_main() -> dict[type, str]:
    """Return the classes that the main script defines, with their names there."""
    return {
        value: name
        for name, value in vars(sys.modules["__main__"]).copy().items()
        if isinstance(value, type) and value.__module__ == "__main__"
    }


def pack(value: Any, clone_session: bool = True) -> bytes:
    """Pickle a value for a worker, followed by the names of the main script's classes in it."""
    file = io.BytesIO()
    pickler = (_ToWorker if clone_session else _ToWorkerWithoutSession)(file)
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
    _names_in_main.update(unpickler.load())
    return value


def pack_function(function: Callable[..., Any], clone_session: bool) -> bytes:
    """Pickle a function, with the module search path that a worker needs to unpickle it."""
    return pickle.dumps((sys.path, pack(function, clone_session)))


class Evaluator:
    """Runs calls in a worker. It keeps the last function, with whatever that has cached."""

    def __init__(self) -> None:
        self._packed = b""
        self._function: Any = None

    def outcome(self, function: bytes, arguments: bytes) -> bytes:
        """Run a chunk of calls, and return their values or error for `read_outcome`.

        An empty `function` stands for the last one.
        """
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
    _FromWorker(file).dump(value)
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
    """Pickle an error in a form that reads the same when unpickled, or else in any that works."""
    packed = b""
    for candidate in (error, _Rebuilt(error)):
        with suppress(Exception):
            copy = pickle.loads(cloudpickle.dumps(candidate))
            if str(copy) == str(error):
                return _dumps(candidate)
            packed = packed or _dumps(candidate)
    return packed


def read_outcome(outcome: bytes) -> list[Any]:
    """Return a chunk's values, or raise what it raised."""
    data, remote_traceback = pickle.loads(outcome)
    if remote_traceback is None:
        return list(pickle.loads(data))
    try:
        error = pickle.loads(data)
    except Exception:
        said = remote_traceback.splitlines()[-1]
        error = SnaketuneError(f"The call raised an exception that cannot be pickled: {said}")
    raise error from RemoteTraceback(f"\n{remote_traceback}")
