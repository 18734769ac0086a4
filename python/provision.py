"""Installs the per-user Python environment, which holds the pinned packages and libtorch.

`opcheck setup` embeds this file and runs it with two arguments: the environment's folder, and the
text of a requirements file. It prints libtorch's folder, or else prints why not and exits with 2.
Progress goes to stderr. xtask imports it. It needs Python 3.11, and only the standard library.
"""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

UV_VERSION = "0.13.15"
#: Empty while an installation is under way, and a list of its pins after it.
STAMP = "opcheck-installed.txt"
#: The status with which opcheck, too, says that nothing was checked.
TROUBLE = 2


class SetupError(Exception):
    """Its message is for the user."""


def read_pins(requirements: str) -> list[str]:
    return [line for line in requirements.splitlines() if line and not line.startswith("#")]


def provide(folder: Path, pins: list[str]) -> Path:
    """Return libtorch's folder, after installing or repairing the environment if need be."""
    if libtorch := find_libtorch(folder, pins):
        return libtorch
    with locked(folder.parent):
        # Another setup may have done the work while this one waited.
        if libtorch := find_libtorch(folder, pins):
            return libtorch
        _install(folder, pins)
        if libtorch := find_libtorch(folder, pins):
            return libtorch
    raise SetupError(f"{folder} is damaged: delete it and try again")


def find_libtorch(folder: Path, pins: list[str]) -> Path | None:
    """Return libtorch's folder, if the environment is whole and has all these pins."""
    stamped = _read_stamp(folder)
    if stamped is None or not set(pins).issubset(stamped):
        return None
    packages = _site_packages(folder)
    if packages is None or not (packages / "torch/lib").is_dir():
        return None
    return packages / "torch"


def find_uv(cache: Path) -> str | Path | None:
    """Return the user's uv, or else our copy."""
    for uv in ("uv", _uv_folder(cache) / "bin/uv"):
        if works(uv, "--version"):
            return uv
    return None


def has_venv_module() -> bool:
    """Debian and Ubuntu package the part of `venv` that installs pip separately."""
    return works(sys.executable, "-I", "-c", "import ensurepip, venv")


def _install(folder: Path, pins: list[str]) -> None:
    uv = find_uv(folder.parent) or _install_uv(folder.parent)
    say(f"Installing PyTorch and other Python packages (about 6 GB) in {folder}")
    if _site_packages(folder) is None:
        flags = ["--quiet", "--no-project", "--allow-existing"]
        run(uv, "venv", *flags, "--python", sys.executable, folder)

    # Without bytecode, every start of a worker would compile torch's sources again.
    flags = ["--compile-bytecode", "--python", str(folder / "bin/python")]
    was_interrupted = _read_stamp(folder) == []
    if was_interrupted:
        # A package that was cut off halfway can look installed.
        flags.append("--reinstall")
    _write_stamp(folder, [])
    run(uv, "pip", "install", *flags, *pins)
    _write_stamp(folder, pins)


def _install_uv(cache: Path) -> Path:
    """uv installs the pinned packages many times faster than pip."""
    if not has_venv_module():
        raise SetupError(
            "Python's venv module was not found\n"
            "  on Debian or Ubuntu: sudo apt-get install python3-venv"
        )
    folder = _uv_folder(cache)
    say(f"Installing uv {UV_VERSION} in {folder}")
    run(sys.executable, "-I", "-m", "venv", "--clear", folder)
    pip_install = ["-I", "-m", "pip", "install", "--disable-pip-version-check"]
    run(folder / "bin/python", *pip_install, f"uv=={UV_VERSION}")
    return folder / "bin/uv"


def _uv_folder(cache: Path) -> Path:
    return cache / f"uv-{UV_VERSION}"


def _read_stamp(folder: Path) -> list[str] | None:
    try:
        return (folder / STAMP).read_text(errors="replace").splitlines()
    except OSError:
        return None


def _write_stamp(folder: Path, pins: list[str]) -> None:
    with writing(folder / STAMP):
        (folder / STAMP).write_text("\n".join(pins))


def _site_packages(folder: Path) -> Path | None:
    """Return None if the environment's Python does not run."""
    script = "import sysconfig; print(sysconfig.get_path('purelib'))"
    printed = output(folder / "bin/python", "-I", "-c", script)
    return None if printed is None else Path(printed)


@contextmanager
def locked(cache: Path) -> Iterator[None]:
    """Keep other setups out of the cache, until the block ends or this process dies."""
    path = cache / "setup.lock"
    with writing(cache):
        cache.mkdir(parents=True, exist_ok=True)
    with writing(path):
        file = path.open("w")
    with file:
        with writing(path):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("Waiting for another setup to finish")
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report an OSError in the block as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot write {path}: {_explain(error)}") from error


def run(program: str | Path, *args: str | Path) -> None:
    """Run a program on the user's terminal, and require it to succeed."""
    typed = " ".join([Path(program).name, *map(str, args)])
    try:
        status = subprocess.run([program, *args], stdout=sys.stderr, check=False).returncode
    except OSError as error:
        raise SetupError(f"cannot start `{typed}`: {_explain(error)}") from error
    if status > 0:
        raise SetupError(f"`{typed}` failed (exit status: {status})")
    if status < 0:
        raise SetupError(f"`{typed}` failed (signal: {-status} ({signal.Signals(-status).name}))")


def output(*command: str | Path, timeout: float | None = None) -> str | None:
    """Return what a command prints, if it exists and succeeds."""
    try:
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(ran.stdout).strip()


def works(*command: str | Path) -> bool:
    return output(*command) is not None


def say(message: str) -> None:
    print(message, file=sys.stderr)


def _explain(error: OSError) -> str:
    """Word an error as the rest of opcheck does."""
    return f"{error.strerror} (os error {error.errno})"


def main() -> int:
    # Ctrl-C needs no traceback and no cleaning up: the stamp tells the next setup to repair.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    folder, requirements = sys.argv[1:]
    try:
        libtorch = provide(Path(folder), read_pins(requirements))
    except SetupError as error:
        print(error)
        return TROUBLE
    print(libtorch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
