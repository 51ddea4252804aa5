"""One single-threaded worker for each core of this machine.

A second thread gives a narrow network a fifth more steps, and a second process nearly twice as
many. The workers talk through pipes, so nothing listens on a network.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import joblib
import psutil
import torch
from joblib.externals.loky.backend import get_context
from threadpoolctl import threadpool_limits
from torch import Tensor

from dctoolkit.errors import DCToolkitError
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.checks import require_whole
from dctoolkit.utils.hardware import choose_device

T = TypeVar("T")

_SMALL_WORKER, _LARGE_WORKER = 0.7e9, 2e9  # bytes, for images of up to 64 px and above
_ERROR = b"!"  # no pickle starts with this


def count_workers(asked: int | None, device: torch.device, size: tuple[int, int]) -> int:
    """As many as asked for, or else one for each core that torch would use; as memory allows."""
    require_whole(workers=asked)
    if device.type != "cpu" or multiprocessing.current_process().daemon:
        return 1
    each = _SMALL_WORKER if size[0] * size[1] <= 64 * 64 else _LARGE_WORKER
    room = int(psutil.virtual_memory().available / each)
    return max(1, min(asked or min(torch.get_num_threads(), joblib.cpu_count()), room))


def run_on_workers(count: int, work: Callable[[Workers], T], device: torch.device) -> T:
    """Call `work` in `count` processes, of which this is rank 0, and return this one's result.

    An error in any of them is raised here. On an accelerator there is just this process.
    """
    if device.type != "cpu":
        return work(Workers())
    with threads(1):
        return work(Workers()) if count == 1 else _run_together(count, work)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Rounding follows the number of threads, so results that must not vary take one."""
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class LocalWorkers(Workers):
    pipes: Sequence[Connection] = ()
    """Rank 0 has one to each other worker, and they have the one to it."""
    processes: Sequence[Any] = ()

    def sum_(self, tensor: Tensor) -> Tensor:
        """Added in the order of the ranks, so that every run rounds alike."""
        values = tensor.detach().numpy()
        if self.is_rank_zero:
            for pipe in self.pipes:
                values += _receive(pipe)
        else:
            _send(self.pipes, values)
        self.broadcast_(tensor)
        return tensor

    def broadcast_(self, tensor: Tensor) -> None:
        values = tensor.detach().numpy()
        values[...] = self.broadcast(values)

    def broadcast(self, value: T, sender: int = 0) -> T:
        if self.rank != sender:
            value = _receive(self.pipes[sender - 1 if self.is_rank_zero else 0])
        if self.is_rank_zero:
            _send([pipe for rank, pipe in enumerate(self.pipes, 1) if rank != sender], value)
        elif self.rank == sender:
            _send(self.pipes, value)
        return value

    def raise_if_failed(self) -> None:
        for pipe, process in zip(self.pipes, self.processes, strict=False):
            while process.exitcode:
                _receive(pipe)


def _run_together(count: int, work: Callable[[Workers], T]) -> T:
    context, pipes, processes = _context(), [], []
    try:
        for rank in range(1, count):
            ours, theirs = multiprocessing.Pipe()
            arguments = (work, LocalWorkers(rank, count, [theirs]), os.getpid())
            process = context.Process(target=_serve, args=arguments, daemon=True)
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                process.start()  # Python warns of other threads, which a worker never uses
            theirs.close()
            pipes.append(ours)
            processes.append(process)
        return work(LocalWorkers(0, count, pipes, processes))
    finally:
        for process in processes:
            process.terminate()
            process.join()


def _context() -> Any:
    """A fork starts at once and shares the data. It is unsafe on macOS, or beside a GPU."""
    if sys.platform == "linux" and not torch.cuda.is_available():
        return multiprocessing.get_context("fork")
    return get_context("loky")  # unlike `spawn`, it does not run the user's script again


def _serve(work: Callable[[Workers], object], workers: LocalWorkers, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # rank 0 answers Ctrl-C, and ends the others
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    warnings.simplefilter("ignore")  # rank 0 gives the same ones
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    choose_device("cpu")
    try:
        work(workers)
    except BaseException as error:
        trace = traceback.format_exc()
        report = pickle.dumps((RuntimeError(repr(error)), trace))
        with suppress(Exception):  # not every error can be pickled, or built again
            report = pickle.dumps(pickle.loads(pickle.dumps((error, trace))))
        workers.pipes[0].send_bytes(_ERROR + report)
        os._exit(1)
    os._exit(0)


def _die_with(parent: int) -> None:
    """After `kill -9` of rank 0, no worker may go on writing into the run's checkpoint."""
    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    os._exit(1)


def _send(pipes: Sequence[Connection], value: object) -> None:
    data = pickle.dumps(value) if pipes else b""
    for pipe in pipes:
        try:
            pipe.send_bytes(data)
        except OSError:
            while True:  # until its last words, which say why it has gone
                _receive(pipe)


def _receive(pipe: Connection) -> Any:
    try:
        data = pipe.recv_bytes()
    except (EOFError, OSError):
        message = "a worker was killed, perhaps for lack of memory; try fewer with --workers"
        raise DCToolkitError(message) from None
    if data.startswith(_ERROR):
        error, trace = pickle.loads(data[1:])
        error.add_note(f"It was raised in another worker:\n{trace}")
        raise error
    return pickle.loads(data)
