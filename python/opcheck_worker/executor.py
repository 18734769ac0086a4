"""Carries out calls: forward, backward and timing."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import errors, prepare, reads, results, settings
from .arguments import Arguments
from .channel import Message
from .framework import Framework, Kernel
from .kernels import UserCode
from .memory import SharedFile
from .numpy_backend import Numpy
from .poison import Heap


@dataclass
class _Run:
    arguments: Arguments
    outputs: list[Any]
    #: The outputs' values in the reply, if they were written before the backward pass.
    exported: list[Any] | None
    grads: list[Any]
    forward_ms: float
    backward_ms: float


@dataclass
class _Bound:
    """A call whose tensors are loaded."""

    call: Message
    kernel: partial[Any]
    chain: list[partial[Any]]
    upstream: list[Any]
    leaves: list[Any]


class Executor:
    def __init__(
        self,
        framework: Framework,
        user: UserCode | None,
        context: UserCode | None,
        memory: Message,
    ) -> None:
        self._context = context
        #: Whether any code but the framework's own is under test.
        self._foreign = bool(user or context or framework.compiles)
        self._framework = framework
        self._user = user
        self._settings = framework.settings() if self._foreign else []
        self._inputs = SharedFile(memory["inputs"])
        self._outputs = SharedFile(memory["outputs"])
        self._heap = Heap(numpy_allocates=isinstance(framework, Numpy))
        #: What the kernel raised in the forward pass of this call, if anything.
        self._raised: BaseException | None = None

    def answer(
        self, call: Message, on_error: Callable[[BaseException], None] | None = None
    ) -> Message:
        """Reply to a call. No tensor outlives this, unless the kernel kept it."""
        try:
            with settings.restored(self._settings) if self._foreign else nullcontext():
                reply = self._serve(call)
        except SystemExit:
            raise
        except BaseException as error:  # noqa: BLE001
            if on_error:
                on_error(error)
            return self._refusal(error)
        finally:
            self._raised = None
            not_as_asked = self._framework.why_not_as_asked() if self._foreign else None
        if not_as_asked:
            reply["unchecked"] = not_as_asked
        if not call.get("wrt"):
            reply["backward_ms"] = None
        modules = [one for own in (self._user, self._context) if own for one in own.modules()]
        if self._foreign and (watcher := reads.watcher()):
            reply |= watcher.report()
        return {"type": "done", **reply, "modules": modules}

    def _serve(self, call: Message) -> Message:
        if call.get("spell"):
            return self._spell(call)
        if "prepare" in call and self._user:
            self._framework.begin(call, own_ops=False)
            function = self._user.function(call["op"]["name"])
            arguments = Arguments(self._framework, self._inputs, timed=False)
            return prepare.run(function, call, self._framework, arguments, self._outputs)
        if not call.get("timing"):
            return self._judged_run(call)
        before = self._inputs.snapshot() if call.get("in_place") else b""
        return self._judged_run(call) | self._time(call, before, **call["timing"])

    def _refusal(self, error: BaseException) -> Message:
        raised = error is self._raised and not isinstance(error, errors.WorkerError)
        try:
            self._framework.synchronize()
        except RuntimeError:
            return {**errors.failure(error), "raised": raised, "fatal": True}
        builtin_refusal = not (self._user or self._context) and self._framework.is_refusal(error)
        if builtin_refusal or isinstance(error, NotImplementedError):
            # Our own bindings refuse a case in this way too.
            return {**errors.unsupported(error), "raised": raised and bool(self._user)}
        return {**errors.failure(error), "raised": raised}

    def _spell(self, call: Message) -> Message:
        arguments = Arguments(self._framework, self._inputs, timed=False)
        steps = [self._bind_builtin(step, arguments) for step in (call["op"], *call["then"])]
        return {"outputs": [], "forward_ms": 0.0, **self._framework.spell(steps)}

    def _judged_run(self, call: Message) -> Message:
        run = self._run(call, self._inputs, timed=False)
        exported = run.exported or []
        remaining = run.outputs[len(exported) :] + run.grads
        values = exported + results.export(self._framework, remaining, self._outputs, exported)
        if self._foreign:
            self._heap.remember(value["tensor"]["bytes"] for value in values if value != "none")
        own = {argument["name"] for argument in call["op"]["args"]}
        changed = run.arguments.settle()
        user = self._user if call.get("poison") else None
        return {
            "delegated": bool(user and user.is_delegated(call["op"]["name"])),
            "outputs": values[: len(run.outputs)],
            "grads": values[len(run.outputs) :],
            "forward_ms": run.forward_ms,
            "backward_ms": run.backward_ms,
            "changed": [name for name in changed if name in own or name.split(".")[0] in own],
            **self._framework.followed(),
        }

    def _time(self, call: Message, before: bytes, warmup: int, runs: int) -> Message:
        """Measure further runs, each from the inputs `before`, if the kernel changes them.

        The judged run has served as the first of the warm-up.
        """
        if runs == 0:
            return {}
        # The runner must find the inputs as one run of an in-place kernel leaves them.
        inputs = self._inputs.scratch()
        times = []
        for _ in range(max(warmup - 1, 0) + runs):
            inputs.region(0, len(before))[:] = before
            run = self._run(call, inputs, timed=True)
            times.append((run.forward_ms, run.backward_ms))
            del run
        forward, backward = map(statistics.median, zip(*times[-runs:]))
        return {"forward_ms": forward, "backward_ms": backward}

    def _run(self, call: Message, inputs: SharedFile, *, timed: bool) -> _Run:
        framework = self._framework
        framework.begin(call, own_ops=self._user is None)
        sequence = None if timed else call.get("sequence", {}).get("kind")
        # Only a user's function may change an argument that autograd tracks.
        arguments = Arguments(framework, inputs, timed=timed, writable=bool(self._user))
        if sequence == "refilled":
            self._use_with_other_contents(call, arguments)
        bound = self._bind(call, arguments)
        leaves = bound.leaves
        framework.follow(call.get("trace"), arguments.tensors())

        poison = bool(call.get("poison") and self._foreign and not timed)
        if poison:
            framework.poison(arguments.bytes)
        with self._enter(), self._heap.poisoned() if poison else nullcontext():
            watch = framework.stopwatch(timed=timed)
            started = watch.mark()
            outputs = self._call(bound)
            called = watch.mark()
            exported = None
            if leaves and not timed and framework.backward_can_write:
                exported = results.export(framework, outputs, self._outputs)
                arguments.hold(call.get("in_place", []))
            pending = self._before_backward(sequence, bound, outputs)
            resumed = watch.mark()
            # A lazy library forgets how a tensor was made once it is computed, so the
            # gradients are set up first, and each side is charged for its own two parts.
            grads = self._backward(outputs, bound)
            differentiated = watch.mark()
            with self._in_kernel():
                outputs = framework.realize(outputs)
            realized = watch.mark()
            grads = framework.realize(grads)
            finished = watch.mark()
            del pending
            if sequence == "kept" and self._are_overwritten(call, outputs):
                exported = None
        forward_ms = watch.between(started, called) + watch.between(differentiated, realized)
        backward_ms = watch.between(resumed, differentiated) + watch.between(realized, finished)
        return _Run(arguments, outputs, exported, grads, forward_ms, backward_ms)

    def _bind(self, call: Message, arguments: Arguments) -> _Bound:
        wrt = call.get("wrt", [])
        bind = self._bind_user if self._user else self._bind_builtin
        kernel = bind(call["op"], arguments, wrt)
        chain = [
            self._bind_builtin(step, arguments, prefix=f"<then {index}>")
            for index, step in enumerate(call.get("then", []))
        ]
        upstream = [
            arguments.decode(value, f"<upstream {index}>")
            for index, value in enumerate(call.get("upstream", []))
        ]
        leaves = [arguments.leaf(name) for name in wrt]
        kernel, chain = self._framework.fuse(kernel, chain)
        return _Bound(call, kernel, chain, upstream, leaves)

    def _bind_other(self, call: Message) -> _Bound:
        """Bind a call to the other contents that its sequence comes with."""
        shift = call["sequence"]["shift"]
        writable = bool(self._user)
        other = Arguments(
            self._framework, self._inputs, timed=False, writable=writable, shift=shift
        )
        return self._bind(call, other)

    def _use_with_other_contents(self, call: Message, arguments: Arguments) -> None:
        """Make a whole call on the tensors that the judged one will get."""
        shift = call["sequence"]["shift"]
        region = self._inputs.region(0, shift)
        original = bytes(region)
        region[:] = self._inputs.region(shift, shift)
        bound = self._bind(call, arguments)
        with self._enter():
            self._backward(self._call(bound), bound)
        self._framework.synchronize()
        region[:] = original
        arguments.refill()

    def _before_backward(self, sequence: str | None, bound: _Bound, outputs: list[Any]) -> object:
        """Make the pass that a sequence has before the backward one. Return what has to last."""
        if sequence == "interleaved":
            return self._call(self._bind_other(bound.call))
        if sequence == "backward_twice":
            pairs = _pairs(outputs, self._bind_other(bound.call).upstream)
            self._framework.differentiate_and_retain(pairs, bound.leaves)
        return None

    def _are_overwritten(self, call: Message, outputs: list[Any]) -> bool:
        """Make a whole call on other tensors, and say whether it changes these."""
        before = results.contents(self._framework, outputs)
        other = self._bind_other(call)
        self._backward(self._call(other), other)
        return results.contents(self._framework, outputs) != before

    def _call(self, bound: _Bound) -> list[Any]:
        forward = partial(self._forward, chain=bound.chain, call=bound.call)
        return self._framework.trace(bound.kernel, forward, bound.leaves)

    def _enter(self) -> Any:
        return self._context.function("")() if self._context else nullcontext()

    @contextmanager
    def _in_kernel(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._raised = error
            raise

    def _forward(self, kernel: Kernel, chain: Sequence[Kernel], call: Message) -> list[Any]:
        try:
            with self._in_kernel():
                result = kernel()
        except TypeError:
            if self._user:
                self._user.check_arguments(call["op"])
            raise
        if result is None and call.get("in_place"):
            result = []
        elif call.get("outputs"):
            result = results.as_declared(result, call["outputs"])
        outputs = results.as_outputs(self._framework, result)
        for step in chain:
            if not outputs or outputs[0] is None:
                raise errors.WorkerError("the kernel returned no tensor to apply `then` to")
            outputs = results.as_outputs(self._framework, step(outputs[0]))
        return outputs

    def _backward(self, outputs: list[Any], bound: _Bound) -> list[Any]:
        if not bound.leaves:
            return []
        return self._framework.differentiate(_pairs(outputs, bound.upstream), bound.leaves)

    def _bind_user(self, step: Message, arguments: Arguments, wrt: Collection[str]) -> partial[Any]:
        assert self._user
        function = self._user.function(step["name"])
        positional, keywords = [], {}
        for argument in step["args"]:
            value = arguments.decode(argument["value"], argument["name"], wrt)
            if argument.get("positional"):
                positional.append(value)
            else:
                keywords[argument["name"]] = value
        return partial(function, *positional, **keywords)

    def _bind_builtin(
        self, step: Message, arguments: Arguments, wrt: Collection[str] = (), prefix: str = ""
    ) -> partial[Any]:
        if step["name"] not in self._framework.ops:
            raise NotImplementedError(f"this backend has no {step['name']}")
        keywords = {
            argument["name"]: arguments.decode(argument["value"], prefix + argument["name"], wrt)
            for argument in (*step.get("defaults", []), *step["args"])
        }
        return partial(self._framework.ops[step["name"]], **keywords)


def _pairs(outputs: list[Any], upstream: list[Any]) -> list[tuple[Any, Any]]:
    # An output of the wrong shape is for the runner to report, not for autograd to trip on.
    return [
        (output, gradient)
        for output, gradient in zip(outputs, upstream)
        if output is not None and gradient is not None and output.shape == gradient.shape
    ]
