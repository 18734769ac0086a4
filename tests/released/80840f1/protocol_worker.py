"""A worker for version 1 of the protocol, written from its documentation alone.

It has float32 `relu` and `square`, with gradients, and an `abs` that is wrong on purpose.
"""

import array
import json
import os
import statistics
import sys
import tempfile
import time

#: The value and the slope of each op at x.
OPS = {
    "relu": lambda x: (max(x, 0.0), float(x > 0)),
    "square": lambda x: (x * x, 2 * x),
    "abs": lambda x: (x, 1.0),
}

requests = os.fdopen(os.dup(0), "rb")
replies = os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)


class UnsupportedError(Exception):
    pass


def send(reply, payload=None):
    replies.write(json.dumps(reply).encode() + b"\n")
    if payload is not None:
        replies.write(payload + b"\n")
    replies.flush()


class Memory:
    """The inputs file and the outputs file, either shared or carried on the pipe."""

    def __init__(self, shared):
        self.shared = shared is not None
        if self.shared:
            self.inputs = shared["inputs"]
            self.outputs = shared["outputs"]
        else:
            self.copy = tempfile.TemporaryFile()
            self.inputs = self.copy.fileno()

    def receive(self, data):
        os.pwrite(self.inputs, requests.read(data["bytes"]), data["offset"])
        requests.readline()

    def read(self, value):
        tensor = value["tensor"]
        if tensor["dtype"] != "float32":
            raise UnsupportedError(f"this worker has no {tensor['dtype']}")
        return array.array("f", os.pread(self.inputs, tensor["bytes"], tensor["offset"]))

    def write(self, shape, results):
        """Store float32 results of one shape, and return their values for the reply."""
        content = b""
        values = []
        for result in results:
            content += bytes(-len(content) % 64)
            raw = array.array("f", result).tobytes()
            place = {"dtype": "float32", "shape": shape, "offset": len(content), "bytes": len(raw)}
            values.append({"tensor": place})
            content += raw
        if self.shared:
            os.pwrite(self.outputs, content, 0)
        else:
            send({"type": "data", "file": "outputs", "offset": 0, "bytes": len(content)}, content)
        return values


def forward(functions, values):
    """Return the output of the last function, and its slope with respect to the first's input."""
    slopes = [1.0] * len(values)
    for function in functions:
        pairs = [function(x) for x in values]
        values = array.array("f", [value for value, _ in pairs])
        slopes = [before * slope for before, (_, slope) in zip(slopes, pairs)]
    return values, slopes


def timed(timing, function):
    """Return the function's result, and its time in milliseconds."""
    timing = timing or {"warmup": 0, "runs": 1}
    times = []
    for _ in range(timing["warmup"] + timing["runs"]):
        started = time.perf_counter()
        result = function()
        times.append(1e3 * (time.perf_counter() - started))
    return result, statistics.median(times[timing["warmup"] :])


def answer(call, memory):
    names = [step["name"] for step in [call["op"], *call["then"]]]
    for name in names:
        if name not in OPS:
            raise UnsupportedError(f"this worker has no {name}")
    reply = {"type": "done", "outputs": [], "forward_ms": 0, "backward_ms": None}
    if call.get("spell"):
        return reply

    [given] = [arg["value"] for arg in call["op"]["args"] if arg["name"] == "input"]
    values = memory.read(given)
    functions = [OPS[name] for name in names]
    (output, slopes), reply["forward_ms"] = timed(
        call["timing"], lambda: forward(functions, values)
    )
    results = [output]
    if call["wrt"] == ["input"]:
        upstream = memory.read(call["upstream"][0])
        grad, reply["backward_ms"] = timed(
            call["timing"], lambda: [g * slope for g, slope in zip(upstream, slopes)]
        )
        results.append(grad)
    stored = memory.write(given["tensor"]["shape"], results)
    return reply | {"outputs": stored[:1], "grads": stored[1:]}


def main():
    hello = json.loads(requests.readline())
    if hello["type"] != "hello" or hello["protocol"] != 1:
        send({"type": "error", "message": "this worker speaks only version 1"})
        sys.exit(1)
    memory = Memory(hello["memory"])
    about = {"framework": "plain", "version": "1", "device": "cpu", "gradients": True}
    send({"type": "ready", "protocol": 1, **about})
    for line in requests:
        request = json.loads(line)
        if request["type"] == "data":
            memory.receive(request)
        elif request["type"] == "call":
            try:
                send(answer(request, memory))
            except UnsupportedError as refusal:
                send({"type": "unsupported", "message": str(refusal)})
        else:
            send({"type": "error", "message": f"version 1 has no `{request['type']}` here"})


main()
