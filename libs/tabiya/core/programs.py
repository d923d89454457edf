"""Finds the programs that tabiya runs, or gets them into the user's cache without root."""

import asyncio
import fcntl
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tabiya.core.errors import UserError
from tabiya.core.files import user_path

log = logging.getLogger(__name__)

OLDEST_REDIS = 7


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tabiya"


def install_command(extra: str) -> str:
    """This Python's pip sees tabiya installed, from wherever it came, and adds only the extra."""
    return f'{shlex.quote(sys.executable)} -m pip install --only-binary=:all: "tabiya[{extra}]"'


@dataclass(frozen=True)
class Program:
    name: str  # of its executable
    variable: str  # the environment variable that overrides the search
    fetch: Callable[[Path], None]  # puts bin/NAME into the folder given
    debian_package: str
    brew_package: str
    is_recent: Callable[[str], bool] = lambda path: True

    @property
    def cure(self) -> str:
        if sys.platform == "darwin":
            return f"brew install {self.brew_package}"
        if not self.debian_package:
            return f"export {self.variable}=FILE, with a build from its makers"
        return f"sudo apt-get install {self.debian_package}"

    def find(self) -> str | None:
        if chosen := os.environ.get(self.variable):
            if found := shutil.which(user_path(chosen)):
                return str(Path(found).absolute())
            raise UserError(
                f'{self.variable} is "{chosen}", which is no program. Mend or unset it.'
            )
        folder = cache_folder() / self.name
        places = [*os.get_exec_path(), "/usr/games"]
        if (folder / "complete").exists():
            places.append(str(folder / "bin"))
        candidates = (shutil.which(self.name, path=place) for place in places)
        return next((path for path in candidates if path and self.is_recent(path)), None)

    def require(self) -> str:
        if found := self.find():
            return found
        folder = cache_folder() / self.name
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with folder.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.find():  # unless another process fetched it meanwhile
                    log.info("Getting %s into %s", self.name, folder)
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir()
                    self.fetch(folder)
                    (folder / "complete").touch()
        except Exception as error:  # each installer has its own kinds
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{self.name} is not installed, and could not be fetched ({cause}). "
                f"Run: {self.cure}"
            ) from None
        return str(folder / "bin" / self.name)


def from_conda_forge(package: str) -> Callable[[Path], None]:
    async def install(folder: Path) -> None:
        import rattler

        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=virtual)
        await rattler.install(records, folder, show_progress=False)

    return lambda folder: asyncio.run(install(folder))


def from_debian(name: str, package: str | None = None) -> Callable[[Path], None]:
    """For a program that needs no other package."""

    def install(folder: Path) -> None:
        if not shutil.which("apt-get"):
            raise OSError("there is no build for this system")
        with tempfile.TemporaryDirectory() as work:
            (Path(work) / "lists/partial").mkdir(parents=True)
            # With lists of its own, apt needs neither root nor an earlier update.
            apt = ["apt-get", "-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}"]
            unpack = ["sh", "-c", "dpkg-deb -x *.deb ."]
            for command in ([*apt, "update"], [*apt, "download", package or name], unpack):
                subprocess.run(command, cwd=work, check=True, capture_output=True, timeout=600)
            [program] = filter(Path.is_file, Path(work).glob(f"usr/*/{name}"))
            write_program(folder, name, program.read_bytes())

    return install


def write_program(folder: Path, name: str, executable: bytes) -> None:
    path = folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(executable)
    path.chmod(0o755)


def is_recent_redis(path: str) -> bool:
    printed = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    version = re.search(r" v=(\d+)", printed)
    return bool(version and int(version[1]) >= OLDEST_REDIS)


REDIS = Program(
    "redis-server",
    "TABIYA_REDIS_SERVER",
    from_conda_forge(f"redis-server>={OLDEST_REDIS}"),
    "redis-server",
    "redis",
    is_recent_redis,
)
MINIO = Program("minio", "TABIYA_MINIO", from_conda_forge("minio-server"), "", "minio")
PROMETHEUS = Program(
    "prometheus", "TABIYA_PROMETHEUS", from_conda_forge("prometheus"), "prometheus", "prometheus"
)
