"""A process that has imported a framework and touched no device, and that workers are forked from.

For each worker, the runner sends six descriptors on a socket: a pipe for its id and its exit
status, its three standard streams, and the two shared files.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
import threading

from . import framework, watched
from .channel import Channel, Message

_PR_SET_PDEATHSIG = 1
_DESCRIPTORS = 6


def serve(request: Message, channel: Channel) -> Message | None:
    """Fork until the runner hangs up. In a worker, return its shared files."""
    # The thread of the runner that started this process may end before the runner does.
    _on_parents_death(0)
    if not _import(request["framework"]):
        channel.send({"type": "unsupported", "message": "workers cannot be forked"})
        return None
    inherited = watched.inherited(request["framework"].partition(".")[0])
    channel.send({"type": "forking"})
    pipes: dict[int, int] = {}
    signal.signal(signal.SIGCHLD, lambda *_: _report_exits(pipes))
    with socket.socket(fileno=request["socket"]) as requests:
        while descriptors := socket.recv_fds(requests, 1, _DESCRIPTORS)[1]:
            status, *streams, inputs, outputs = descriptors
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            worker = os.fork()
            if worker == 0:
                _become_worker(streams, [status, *pipes.values()])
                watched.write(inherited)
                return {"inputs": inputs, "outputs": outputs}
            os.setpgid(worker, worker)
            pipes[worker] = status
            _write(status, worker)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            for descriptor in descriptors[1:]:
                os.close(descriptor)
    return None


def _import(name: str) -> bool:
    """Say whether forking is safe afterwards. If not, an ordinary worker explains any error."""
    gc.disable()
    try:
        framework.class_of(name)
        from . import executor  # noqa: F401, PLC0415
    except Exception:  # noqa: BLE001
        return False
    gc.freeze()
    torch = sys.modules.get("torch")
    return threading.active_count() == 1 and not (torch and torch.cuda.is_initialized())


def _become_worker(streams: list[int], others: list[int]) -> None:
    _on_parents_death(signal.SIGKILL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in (*streams, *others):
        os.close(descriptor)
    # A new process would not repeat the random numbers of the last.
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if random := sys.modules.get("numpy.random"):
        random.seed()


def _report_exits(pipes: dict[int, int]) -> None:
    for worker in list(pipes):
        with contextlib.suppress(ChildProcessError):
            ended, status = os.waitpid(worker, os.WNOHANG)
            if ended:
                pipe = pipes.pop(worker)
                _write(pipe, status)
                os.close(pipe)


def _write(pipe: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, number.to_bytes(4, "little"))


def _on_parents_death(signal_number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal_number))
