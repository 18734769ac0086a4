"""The programs that only the tests need: the machine's if they work, or else our copies."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import needs
from needs import Need
from private_apt import PrivateApt
from provision import SetupError, output, say, works, writing

BFLOAT16_KERNEL = """\
_Static_assert(__clang_major__ >= 19, "older releases cannot compile tinygrad's bfloat16");
__bf16 narrow(float x) { return x; }
"""
#: `innerText` lays the text out, which takes a font.
PAGE = "<body>sum<script>document.body.textContent = `${document.body.innerText} 42`</script>"
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
BROWSER_TIMEOUT_SECONDS = 120

#: Chromium crashes without a font, and fontconfig looks for the unpacked ones in XDG_DATA_HOME.
LAUNCHER = """\
#!/bin/sh
export LD_LIBRARY_PATH={libraries}
export XDG_DATA_HOME={data}
exec {command} "$@"
"""


@dataclass(frozen=True)
class Tool:
    need: Need
    #: Its names on PATH. The copy in the cache has the first.
    names: tuple[str, ...]
    #: Gives the program a small job like the tests', in an empty folder.
    does_its_job: Callable[[Path, Path], bool]
    #: The Debian package to unpack, the program's path in it, and the flags that this copy needs.
    package: str
    program: str
    flags: tuple[str, ...] = ()

    def folder(self, cache: Path) -> Path:
        return cache / self.package

    def launcher(self, cache: Path) -> Path:
        return self.folder(cache) / "bin" / self.names[0]

    def is_usable(self, program: Path) -> bool:
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            return self.does_its_job(program, Path(scratch))


def compiles_bfloat16(clang: Path, scratch: Path) -> bool:
    source = scratch / "kernel.c"
    source.write_text(BFLOAT16_KERNEL)
    return works(clang, "-c", "-O2", source, "-o", scratch / "kernel.o")


def runs_a_page(browser: Path, scratch: Path) -> bool:
    page = scratch / "page.html"
    page.write_text(PAGE)
    flags = [*BROWSER_FLAGS, f"--user-data-dir={scratch / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    dom = output(browser, *flags, "--dump-dom", page, timeout=BROWSER_TIMEOUT_SECONDS)
    return dom is not None and "sum 42" in dom


CLANG = Tool(
    need=needs.CLANG,
    # Repro scripts look for these two.
    names=("clang-19", "clang"),
    does_its_job=compiles_bfloat16,
    package="clang-19",
    program="usr/lib/llvm-19/bin/clang",
)
CHROMIUM = Tool(
    need=needs.BROWSER,
    names=("chromium", "chromium-browser", "google-chrome"),
    does_its_job=runs_a_page,
    package="chromium-headless-shell",
    program="usr/lib/chromium/chromium-headless-shell",
    # The sandbox's helper has to be installed by root. This copy opens only the tests' own pages.
    flags=("--no-sandbox",),
)


def find(tools: list[Tool], cache: Path) -> dict[Tool, Path]:
    """Return a working program for each of the tools that has one."""
    found = {}
    for tool in tools:
        on_path = [Path(path).absolute() for name in tool.names if (path := shutil.which(name))]
        for program in [*on_path, tool.launcher(cache)]:
            if tool.is_usable(program):
                found[tool] = program
                break
    return found


def unpack(tool: Tool, cache: Path, apt: PrivateApt) -> Path:
    """Put a fresh copy of the tool in the cache, and return its launcher.

    The launcher is written last, so a copy that was cut off is never found.
    """
    folder = tool.folder(cache)
    launcher = tool.launcher(cache)
    root = folder / "root"
    say(f"Unpacking {tool.package} for the tests in {folder}")
    shutil.rmtree(folder, ignore_errors=True)
    with writing(folder):
        launcher.parent.mkdir(parents=True)
        apt.unpack(tool.package, root)
        launcher.write_text(launcher_script(tool, root))
        launcher.chmod(0o755)
    if not tool.is_usable(launcher):
        raise SetupError(f"{launcher} does not work on this machine")
    return launcher


def launcher_script(tool: Tool, root: Path) -> str:
    libraries = sorted({str(library.parent) for library in root.rglob("lib*.so*")})
    return LAUNCHER.format(
        libraries=shlex.quote(os.pathsep.join(libraries)),
        data=shlex.quote(str(root / "usr/share")),
        command=shlex.join([str(root / tool.program), *tool.flags]),
    )
