"""Tells the user's files from those of installed packages, of the system and of caches."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

# What these load from outside their own folders is code that they generated.
GENERATORS = ("torch", "triton", "tinygrad", "jax")

_DEVICES = ("/proc/", "/sys/", "/dev/")
_SYSTEM = ("/etc", "/lib", "/lib64", "/usr", "/var/cache", "/var/lib", "/System")
_CACHE_NAMES = (".cache", ".triton", ".nv", "Caches", "torch_extensions", "torchinductor_")
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
)


class Folders:
    def __init__(self) -> None:
        standard = [sysconfig.get_path("stdlib"), str(Path(os.__file__).parent)]
        frameworks: list[str] = []
        for name in ("numpy", *GENERATORS):
            frameworks += getattr(sys.modules.get(name), "__path__", [])
        self._standard = _prefixes(standard)
        self._frameworks = _prefixes(frameworks)
        libraries = [os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
        caches = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
        self._shared = _prefixes([*_SYSTEM, *libraries, *caches])
        self._homes = [os.getcwd()]

    def add_home(self, folder: str) -> None:
        """Note a folder of the user's, which may well lie under /usr or in a cache."""
        self._homes.append(os.path.realpath(folder))

    def is_package(self, path: str) -> bool:
        parts = {*Path(path).parts, *Path(os.path.realpath(path)).parts}
        return bool({"site-packages", "dist-packages"} & parts)

    def is_standard(self, path: str) -> bool:
        return os.path.realpath(path).startswith(self._standard) and not self.is_package(path)

    def is_installed(self, path: str) -> bool:
        known = self._standard + self._frameworks
        return self.is_package(path) or os.path.realpath(path).startswith(known)

    def is_data(self, path: str) -> bool:
        """Whether a file's content can be an input of the user's code."""
        if path.startswith(_DEVICES) or self.is_installed(path):
            return False
        return not Path(path).parent.name.endswith(("__pycache__", ".dist-info", ".egg-info"))

    def is_shared(self, path: str) -> bool:
        """Whether a file belongs to the system or to a cache, and not to the user's project."""
        real = Path(os.path.realpath(path))
        common = max((os.path.commonpath([real, home]) for home in self._homes), key=len)
        if any(part.startswith(_CACHE_NAMES) for part in real.parent.relative_to(common).parts):
            return True
        around = [prefix for prefix in self._shared if str(real).startswith(prefix)]
        return any(len(prefix) > len(common) for prefix in around)


def _prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)
