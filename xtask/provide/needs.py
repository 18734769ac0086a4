"""What the user may have to install, and the one command that does it."""

from __future__ import annotations

import platform
from dataclasses import dataclass

from provision import SetupError


@dataclass(frozen=True)
class Need:
    what: str
    #: The Debian package that supplies it.
    package: str


CXX = Need("a C++ compiler", "g++")
VENV = Need("Python's venv module", "python3-venv")
CLANG = Need("clang 19 or later, which compiles tinygrad's kernels", "clang-19")
BROWSER = Need("Chromium or Chrome, which opens the HTML report", "chromium")

CHROME_DEB = "google-chrome-stable_current_amd64.deb"


class MissingError(SetupError):
    def __init__(self, needs: list[Need]) -> None:
        lines = ["this machine lacks what xtask cannot provide:"]
        lines += [f"  - {need.what}" for need in needs]
        lines += ["On Debian or Ubuntu, run:", f"  {install_command(needs)}"]
        super().__init__("\n".join(lines))


def install_command(needs: list[Need]) -> str:
    steps = ["sudo apt-get update"]
    packages = [need.package for need in needs]
    if BROWSER in needs and is_ubuntu():
        # Ubuntu's Chromium is a snap, which cannot read the tests' files in /tmp.
        steps.append(f"curl -fLO https://dl.google.com/linux/direct/{CHROME_DEB}")
        packages[needs.index(BROWSER)] = f"./{CHROME_DEB}"
    steps.append(f"sudo apt-get install {' '.join(packages)}")
    return " && ".join(steps)


def is_ubuntu() -> bool:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return False
    return "ubuntu" in [release["ID"], *release.get("ID_LIKE", "").split()]
