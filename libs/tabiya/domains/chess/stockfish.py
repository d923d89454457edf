"""Finds Stockfish, or gets it: from the system's package, or else from its makers' release."""

import hashlib
import io
import platform
import subprocess
import tarfile
import urllib.request
from pathlib import Path

from tabiya.core.errors import UserError
from tabiya.core.programs import Program, from_debian, write_program
from tabiya.domains.chess.engine import Engine, EngineError

_RELEASE = "https://github.com/official-stockfish/Stockfish/releases/download/sf_17.1"
_BUILDS = {
    ("Linux", "x86_64"): (
        "stockfish-ubuntu-x86-64-sse41-popcnt",
        "bbbbcfed2b398ebda8139b37d5a7373d0d724aa9237814cb74a21643c4b63e9e",
    ),
    ("Darwin", "arm64"): (
        "stockfish-macos-m1-apple-silicon",
        "4e23165eb8f353c221ff7ab6716f0a160c3993dadf90d0c0ad982a7ade4091c9",
    ),
}


def from_release(release_url: str, build: str, sha256: str) -> bytes:
    with urllib.request.urlopen(f"{release_url}/{build}.tar", timeout=60) as response:
        archive = response.read()
    if hashlib.sha256(archive).hexdigest() != sha256:
        raise OSError(f"{build}.tar has the wrong checksum")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        member = tar.extractfile(f"stockfish/{build}")
        assert member
        return member.read()


def _fetch(folder: Path) -> None:
    try:
        from_debian("stockfish")(folder)
    except OSError, subprocess.SubprocessError:
        if (system := (platform.system(), platform.machine())) not in _BUILDS:
            raise
        write_program(folder, "stockfish", from_release(_RELEASE, *_BUILDS[system]))


STOCKFISH = Program("stockfish", "TABIYA_STOCKFISH", _fetch, "stockfish", "stockfish")


def engine_name(path: str) -> str:
    try:
        with Engine(path) as engine:
            return engine.name()
    except (EngineError, OSError) as error:
        raise UserError(
            f"{path} does not answer as a UCI engine ({error}). "
            f"Set TABIYA_STOCKFISH to one that does, or run: {STOCKFISH.cure}"
        ) from None
