"""Carries out `opcheck locate`. `src/cli/locate.rs` starts it, and describes the request."""

from __future__ import annotations

import json
import signal
import sys
from typing import Any

from opcheck_worker import errors, framework

from .._result import Unchecked

_TROUBLE = 2
_INTERRUPTED = 130


def main(text: str) -> None:
    request = json.loads(text)
    options = {key: request[key] for key in ("deny", "report", "repro")}
    options |= {key: request[key] for key in ("compute", "accumulate") if request[key]}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        found = (
            _of_problem(request, options) if request["solution"] else _of_graph(request, options)
        )
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except (Exception, SystemExit) as error:  # noqa: BLE001
        _fail(error)
    print(found, end="")
    sys.exit(found.report["summary"]["exit"])


def _fail(error: BaseException) -> None:
    if isinstance(error, Unchecked) or type(error) is ValueError:
        print(f"error: {error}", file=sys.stderr)
    else:
        failure = errors.failure(error)
        print(f"error: {failure['message']}\n{failure['detail']}".rstrip(), file=sys.stderr)
    sys.exit(_TROUBLE)


def _of_graph(request: dict[str, Any], options: dict[str, Any]) -> Any:
    framework.require("onnx")
    from .graphs import locate

    return locate(request, options)


def _of_problem(request: dict[str, Any], options: dict[str, Any]) -> Any:
    solution = request["solution"]
    framework.start("torch", solution["device"])
    from opcheck_worker.kernels import UserKernels
    from opcheck_worker.problem import Problem

    from .modules import locate
    from .problems import models_of

    name = solution["class"] or "ModelNew"
    model_class = UserKernels(solution["file"], solution["module"], name).function(name)
    model, reference, args = models_of(Problem(request["model"]), model_class, solution)
    return locate(model, reference, args, None, options | {"grad": False})
