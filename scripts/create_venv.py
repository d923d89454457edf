"""Create a virtual environment with the Python version that `.python-version` names.

Usage: python3 scripts/create_venv.py DIRECTORY

The interpreter is the one in the variable PYTHON, or else the first suitable one on PATH, or else
a copy from conda-forge in the user's cache. Any `python3` from 3.9 on can run this script, so it
imports only the standard library and uses no newer syntax.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

VERSION = (Path(__file__).resolve().parent.parent / ".python-version").read_text().strip()
EXECUTABLE_NAME = f"python{VERSION}"
INSTALL_HINT = (
    f"Install Python {VERSION} with its venv module, for example with "
    f"`uv python install {VERSION}`. Then put {EXECUTABLE_NAME} on PATH, or set PYTHON to its path."
)
# Debian packages ensurepip separately, and free-threaded builds lack several wheels.
PRINT_VERSION_PROGRAM = """
import ensurepip, sysconfig
print(sysconfig.get_python_version() + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED")))
"""
INSTALL_PYTHON_PROGRAM = """
import asyncio, sys, rattler
async def install(version, prefix):
    specs = [f"python {version}.*", "python-gil"]
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual_packages)
    await rattler.install(records, prefix, show_progress=False)
asyncio.run(install(*sys.argv[1:]))
"""


class InterpreterError(Exception):
    """No suitable interpreter is available."""


def run_command(*arguments: str | Path) -> str:
    """Return the command's stdout, or raise InterpreterError with its last line of output."""
    try:
        result = subprocess.run(arguments, capture_output=True, text=True)
    except OSError as error:
        raise InterpreterError(str(error)) from None
    if result.returncode:
        output = result.stderr.strip() or result.stdout.strip()
        raise InterpreterError(output.splitlines()[-1] if output else f"{arguments[0]} failed")
    return result.stdout.strip()


def is_suitable(interpreter: str | Path) -> bool:
    """Return whether `interpreter` has the required version and can create an environment."""
    try:
        return run_command(interpreter, "-I", "-c", PRINT_VERSION_PROGRAM) == VERSION
    except InterpreterError:
        return False


def fetch_interpreter() -> Path:
    """Return the cached interpreter, after installing it from conda-forge if it is missing."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tabiya"
    prefix = cache_directory / EXECUTABLE_NAME
    cache_directory.mkdir(parents=True, exist_ok=True)
    with (cache_directory / f"{EXECUTABLE_NAME}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Installing Python {VERSION} from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            with tempfile.TemporaryDirectory() as installer_directory:
                installer = Path(installer_directory, "bin", "python")
                run_command(sys.executable, "-m", "venv", "--without-pip", installer_directory)
                run_command(installer, "-m", "ensurepip")
                run_command(installer, "-m", "pip", "install", "--only-binary=:all:", "py-rattler")
                run_command(installer, "-c", INSTALL_PYTHON_PROGRAM, VERSION, prefix)
            (prefix / "complete").touch()
    return prefix / "bin" / EXECUTABLE_NAME


def find_interpreter() -> str | Path:
    """Return a suitable interpreter, or raise InterpreterError with the cause."""
    if requested := os.environ.get("PYTHON"):
        if not is_suitable(requested):
            raise InterpreterError(f"PYTHON={requested} is not Python {VERSION} with ensurepip")
        return requested
    # Every directory is searched, because an inactive pyenv shim can precede a working copy.
    for directory in os.get_exec_path():
        for name in (EXECUTABLE_NAME, "python3"):
            if is_suitable(candidate := Path(directory, name).absolute()):
                return candidate
    try:
        return fetch_interpreter()
    except (InterpreterError, OSError) as error:
        cause = f"Python {VERSION} is not on PATH, and conda-forge's could not be installed"
        raise InterpreterError(f"{cause} ({error})") from None


def create_venv(directory: Path) -> None:
    """Keep the environment in `directory` if it is suitable, and otherwise replace it."""
    if (directory / "bin" / "pip").exists() and is_suitable(directory / "bin" / "python"):
        return
    interpreter = find_interpreter()
    run_command(interpreter, "-m", "venv", "--clear", directory)


if __name__ == "__main__":
    try:
        create_venv(Path(sys.argv[1]))
    except InterpreterError as error:
        print(f"error: {error}. {INSTALL_HINT}", file=sys.stderr)
        sys.exit(2)
