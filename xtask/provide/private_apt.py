"""Unpacks the distribution's packages into a folder, without root and without installing them."""

from __future__ import annotations

import shutil
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from provision import SetupError, run, say, works, writing

CONFIG = """\
Dir::State::Lists "{folder}/lists";
Dir::Cache "{folder}";
APT::Install-Recommends "false";
Acquire::Languages "none";
// The locks and the hooks are those of the system's packages, which stay as they are.
Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


class PrivateApt:
    """apt with the system's sources and keys, and with its lists and downloads in `folder`.

    The folder is emptied on the way in and on the way out, so the caller must hold a lock on it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = folder / "apt.conf"

    def __enter__(self) -> PrivateApt:
        shutil.rmtree(self.folder, ignore_errors=True)
        with writing(self.folder):
            (self.folder / "lists/partial").mkdir(parents=True)
            (self.folder / "archives/partial").mkdir(parents=True)
            self.config.write_text(CONFIG.format(folder=self.folder))
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def offers(self, package: str) -> bool:
        return self._has_lists and works(*self._apt_get("install", "--simulate", package))

    def unpack(self, package: str, root: Path) -> None:
        """Unpack a package under `root`, with those of its dependencies that the system lacks."""
        run(*self._apt_get("install", "--download-only", "--reinstall", "--yes", package))
        for deb in sorted(self.folder.glob("archives/*.deb")):
            run("dpkg-deb", "--extract", deb, root)
            deb.unlink()

    @cached_property
    def _has_lists(self) -> bool:
        if not shutil.which("apt-get"):
            return False
        say("Reading the distribution's package lists")
        # apt prints its errors. One broken source fails it, yet the others may be enough.
        with suppress(SetupError):
            run(*self._apt_get("update"))
        return any(self.folder.glob("lists/*_Packages*"))

    def _apt_get(self, *args: str) -> list[str]:
        return ["apt-get", "-qq", "--config-file", str(self.config), *args]
