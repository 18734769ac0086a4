"""The life of a worker: one handshake, then calls until the runner hangs up."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import sys
import traceback
from typing import TYPE_CHECKING

from . import errors, framework, handshake, onnx_start, template, watchdog
from .channel import Channel, Message
from .handshake import PROTOCOL
from .inline import Inline
from .kernels import UserKernels

if TYPE_CHECKING:
    from .executor import Executor
    from .onnx_executor import ModelExecutor


def main() -> None:
    channel = Channel()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable(2)
    faulthandler.register(signal.SIGUSR1, 2)
    try:
        status = _serve(channel)
    except BrokenPipeError:
        status = 0
    except SystemExit as request:
        status = _exit_status(request.code)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        status = 1
    # An orderly exit would wait for a kernel's threads, and spend a while unloading libraries.
    os._exit(status)


def _serve(channel: Channel) -> int:
    hello = channel.receive()
    if hello and hello["type"] == "template":
        memory = template.serve(hello, channel)
        if memory is None:
            return 0
        channel = Channel()
        hello = channel.receive()
        hello = hello and hello | {"memory": memory}
    if hello is None:
        return 0
    if hello["type"] == "problem":
        channel.send(_describe_problem(hello))
        return 0
    return _serve_calls(hello, channel)


def _serve_calls(hello: Message, channel: Channel) -> int:
    inline = None if hello.get("memory") else Inline(channel)
    if inline:
        hello["memory"] = inline.memory
    # A framework's import makes a million objects that live for good, and need no collecting.
    gc.disable()
    try:
        executor, ready = _start(hello, channel)
    except Exception as error:  # noqa: BLE001
        channel.send(errors.failure(error))
        return 1
    gc.freeze()
    gc.enable()
    channel.send(ready)
    while (call := channel.receive()) is not None:
        if inline and call["type"] == "data":
            inline.receive(call)
            continue
        reply = executor.answer(call)
        if inline:
            inline.send_for(reply)
        channel.send(reply)
        if reply.get("fatal"):
            return 1
    return 0


def _start(hello: Message, channel: Channel) -> tuple[Executor | ModelExecutor, Message]:
    if hello.get("protocol") != PROTOCOL:
        raise errors.WorkerError(f"expected protocol {PROTOCOL}, got {hello.get('protocol')}")
    return _start_for_models(hello) if hello.get("models") else _start_for_calls(hello, channel)


def _start_for_models(hello: Message) -> tuple[ModelExecutor, Message]:
    if hello.get("context"):
        raise errors.WorkerError("a `context` is held around ops, and not around ONNX models")
    runtime = onnx_start.runtime(hello)
    # Not at the top: it imports numpy, whose absence has been explained by now.
    from .onnx_executor import ModelExecutor  # noqa: PLC0415

    abilities = {"gradients": False, "models": True}
    return ModelExecutor(runtime, hello["memory"]), handshake.ready(hello, runtime) | abilities


def _start_for_calls(hello: Message, channel: Channel) -> tuple[Executor, Message]:
    name = hello["framework"]
    lowers = name in onnx_start.GRAPH_ONLY
    library = onnx_start.lowering(hello) if lowers else framework.start(name, hello.get("device"))
    from .executor import Executor  # noqa: PLC0415

    has_kernels = not lowers and (hello.get("file") or hello.get("module"))
    if not has_kernels and not library.ops:
        raise errors.WorkerError(f"{name} has no operators of its own; use {name}@FILE:FUNCTION")
    user = None
    with watchdog.importing(channel, hello.get("import_seconds")):
        if has_kernels:
            user = UserKernels(hello.get("file"), hello.get("module"), hello.get("function"))
        context = UserKernels(**hello["context"]) if hello.get("context") else None
    ready = handshake.ready_for_calls(hello, library, has_kernels=user is not None)
    if context:
        ready["notes"].append(f"within {hello['context']['function']}")
    return Executor(library, user, context, hello["memory"]), ready


def _describe_problem(request: Message) -> Message:
    try:
        framework.require("torch")
        from .problem_spec import describe  # noqa: PLC0415

        return {"type": "spec", "text": describe(request)}
    except Exception as error:  # noqa: BLE001
        return errors.failure(error)


def _exit_status(code: object) -> int:
    """Read the argument of `sys.exit` as the interpreter would."""
    if code is None or isinstance(code, int):
        return (code or 0) & 0xFF
    print(code, file=sys.stderr)
    return 1
