"""Executors on this machine's GPUs."""

import logging
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from snaketune.backends.backend import exited
from snaketune.devices.gate import RETRY_SECONDS
from snaketune.devices.gpus import visible_gpus
from snaketune.devices.leases import Lease
from snaketune.devices.nesting import lease_environment, take_gpus
from snaketune.errors import SnaketuneError
from snaketune.launchers._futures.base import Call, ProcessExecutor, T, check_chunksize

IDLE_SECONDS = 60.0
"""After this long without work, a worker ends and frees its GPU."""

_log = logging.getLogger("snaketune.launchers")


class _Worker:
    """A process that has one GPU for as long as it lives."""

    def __init__(self, lease: Lease) -> None:
        self._connection, theirs = Pipe()
        self._function = b""
        module = f"{__package__}.worker"
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                env={**os.environ, **lease_environment(lease)},
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *lease.descriptors),
                start_new_session=True,
            )
        finally:
            theirs.close()
            lease.release()

    def serve(self, call: Call) -> bool:
        """Run the call in the worker, and return whether the worker can take another."""
        try:
            self._connection.send_bytes(call.arguments)
            # The worker keeps the last function, so that one is not sent again.
            self._connection.send_bytes(b"" if call.function is self._function else call.function)
            self._function = call.function
            # A child of the worker can keep the connection open after the worker has died.
            while not self._connection.poll(0.1):
                if call.cancelled() or self._process.poll() is not None:
                    raise EOFError
            call.finish(self._connection.recv_bytes())
            return True
        except (EOFError, OSError):
            if not call.cancelled():
                self._wait(1)
            self._kill()
            reason = exited(self._process.returncode).reason
            call.fail(SnaketuneError(f"The worker process died during this call: {reason}."))
            return False

    def close(self) -> None:
        """Ask the worker to end, with an empty message, and kill it if it does not."""
        with suppress(OSError):
            self._connection.send_bytes(b"")
        self._wait(10)
        self._kill()
        self._connection.close()

    def _wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def _kill(self) -> None:
        # The whole group, since the children have the lease too.
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class LocalGpuExecutor(ProcessExecutor):
    """Runs calls in a worker process for each free GPU. Each worker sees only its own."""

    def __init__(self, max_workers: int | None = None) -> None:
        super().__init__(max_workers)
        self._gpus = visible_gpus()
        self._size = min(max_workers or len(self._gpus), len(self._gpus))
        self._workers = 0
        self._warned = False
        self._check_gpus()

    def _check_gpus(self) -> None:
        if not self._gpus:
            raise SnaketuneError(
                "No GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
                "or use LocalExecutor, which also runs without one."
            )

    def _start_missing_threads(self) -> None:
        while len(self._threads) < min(self._size, len(self._unfinished)):
            self._start_thread(self._run_worker)

    def _run_worker(self) -> None:
        try:
            if lease := self._await_gpu():
                self._feed(_Worker(lease))
        except Exception as error:
            with self._changed:
                calls = self._waiting
                self._waiting = deque()
            for call in calls:
                call.fail(error)
        finally:
            self._retire_thread()

    def _await_gpu(self) -> Lease | None:
        """Wait for a GPU and return its lease, or None once no call is waiting."""
        with self._changed:
            while self._next_waiting():
                if lease := take_gpus(self._gpus, 1):
                    self._workers += 1
                    return lease
                if not self._workers and not self._warned:
                    self._warned = True
                    _log.warning("snaketune: waiting for a GPU: all are leased or half full")
                self._changed.wait(RETRY_SECONDS)
        return None

    def _feed(self, worker: _Worker) -> None:
        try:
            while (call := self._take()) and worker.serve(call):
                pass
        finally:
            worker.close()
            with self._changed:
                self._workers -= 1

    def _take(self) -> Call | None:
        """Take the next call, or return None after a shutdown or a long wait for one."""
        with self._changed:
            self._changed.wait_for(lambda: self._next_waiting() or self._closed, IDLE_SECONDS)
            if call := self._next_waiting():
                self._waiting.popleft()
                call.has_started = lambda: True
            return call


class LocalExecutor(LocalGpuExecutor):
    """Runs calls as LocalGpuExecutor does where that can help, and otherwise in this process.

    A call runs here, when it is submitted, if there is one worker or at most one GPU, and in a
    distributed job (WORLD_SIZE is set).
    """

    def __init__(self, max_workers: int | None = None) -> None:
        super().__init__(max_workers)
        self._serial = self._size <= 1 or "WORLD_SIZE" in os.environ

    def _check_gpus(self) -> None:
        pass

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._closed or not self._serial:
            return super().submit(fn, *args, **kwargs)
        future: Future[T] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except (Exception, SystemExit) as error:
            future.set_exception(error)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        if not self._serial:
            return super().map(fn, *iterables, timeout=timeout, chunksize=chunksize)
        check_chunksize(chunksize)
        return Executor.map(self, fn, *iterables, timeout=timeout)
