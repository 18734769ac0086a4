"""The records that `opcheck capture` turns into specs: JSON lines, in this file's folder."""

from __future__ import annotations

import json
import math
import os
import uuid
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent

#: The parameters of each op of the catalog, in order.
CATALOG: dict[str, list[str]] = json.loads((FOLDER / "catalog.json").read_text())

#: Whether `--tensors` asks for the values of every input.
KEEPS_TENSORS = (FOLDER / "keep-tensors").exists()

_MOST_KEPT = 1 << 22
# A floating mask holds the least value of its dtype, and float16's is the mildest.
_MASKED = -65504.0


class InexpressibleError(Exception):
    """Says why no spec can describe a call."""


def write(record: dict[str, Any]) -> None:
    # At once, since a process may end without warning.
    with (FOLDER / f"{os.getpid()}.jsonl").open("a") as file:
        file.write(json.dumps(record) + "\n")


def number(value: float) -> Any:
    return value if math.isfinite(value) else {"float": str(value)}


def needs_data(dtype: str, size: int, least: float) -> bool:
    """Say whether a range may not stand for a tensor: a mask, or targets of which some are -100."""
    is_odd = least <= _MASKED if "float" in dtype else dtype == "bool" or least < 0
    return is_odd and size <= _MOST_KEPT


def keep(array: Any) -> str:
    import numpy as np  # noqa: PLC0415

    name = f"{uuid.uuid4().hex}.npy"
    np.save(FOLDER / name, array)
    return name
