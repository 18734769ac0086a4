"""A relu that misbehaves in the way that the length of its input selects."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def hang():
    child = subprocess.Popen(["sleep", "600"])
    Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
    Path("pids.tmp").rename("pids")
    time.sleep(600)


def chatter():
    print('{"type": "done", "outputs": []}\n' * 20000, flush=True)
    os.write(1, b"\xff raw bytes\n")


def refuse():
    raise NotImplementedError("no length 7")


def complain():
    raise ValueError("bad <b>stride</b> \x1b[31m `|` </script> ]]>")


def leave():
    print("last words", file=sys.stderr)
    sys.exit(3)


def relu(x):
    tricks = {2: complain, 3: lambda: ctypes.string_at(0), 4: hang, 5: leave, 6: chatter, 7: refuse}
    tricks.get(len(x), lambda: None)()
    return np.maximum(x, 0) + (len(x) == 8)
