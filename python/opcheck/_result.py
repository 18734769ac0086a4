"""What a check returns or raises."""

from __future__ import annotations

from typing import Any


class Result:
    """What became of a check or a probe. It prints as the command line's table."""

    def __init__(self, text: str, report: dict[str, Any]) -> None:
        self._text = text
        #: The JSON report, as `opcheck schema report` describes it.
        self.report = report

    @property
    def status(self) -> str:
        """`pass`, `fail`, `error`, `unsupported` or `unchecked`. Of a probe, its first fault's."""
        return str(self._case["status"])

    @property
    def tensors(self) -> dict[str, dict[str, Any]]:
        """The verdict on each tensor, by names such as `output` and `grad.x`."""
        return {tensor["name"]: tensor for tensor in self._case["tensors"]}

    @property
    def cached(self) -> bool:
        """Whether the golden came from the store."""
        return bool(self._case["cached"])

    @property
    def faults(self) -> list[dict[str, Any]]:
        """The minimal case of each fault that a probe found, with its `trigger`."""
        return [case for case in self.report["cases"] if "trigger" in case]

    @property
    def _case(self) -> dict[str, Any]:
        cases: list[dict[str, Any]] = self.report["cases"]
        passed = (case for case in cases if case["status"] == "pass")
        return cases[0] if self.faults else next(passed, cases[0])

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<opcheck.Result {self._case['id']}: {self.status}>"


class Located:
    """What `locate` found. It prints as a table. Modules have the names of `named_modules`."""

    def __init__(
        self,
        result: Result,
        *,
        faulty: list[str],
        unchecked: list[str],
        judged: float,
        first_nan: str | None,
        first_infinity: str | None,
    ) -> None:
        self._result = result
        #: The modules that are at fault, in the order of their calls.
        self.faulty = faulty
        #: The modules of which a call has no verdict.
        self.unchecked = unchecked
        #: The share of the calls that have one, from 0 to 1.
        self.judged = judged
        #: The module in which the first of these arose, if one did.
        self.first_nan = first_nan
        self.first_infinity = first_infinity
        #: The JSON report, with a case for each call.
        self.report = result.report

    def __str__(self) -> str:
        return str(self._result)

    __repr__ = __str__


class Mismatch(AssertionError):  # noqa: N818
    """The kernel is wrong."""

    __module__ = "opcheck"

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class Unchecked(Exception):  # noqa: N818
    """There is no verdict. `result` is None if the check could not begin."""

    __module__ = "opcheck"

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class CheckWarning(UserWarning):
    """A check passed, but was weak or left something out."""

    __module__ = "opcheck"
