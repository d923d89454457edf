"""Builds the container image with docker, podman or buildah. docs/image.md has the options."""

import hashlib
import json
import logging
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.programs import Program, cache_folder, from_conda_forge

ROOT = Path(__file__).resolve().parent.parent
DOCKERFILE = "deploy/Dockerfile"
BUILDERS = ("docker", "podman", "buildah")
PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "no-index")
POLICIES = ("/etc/containers/policy.json", "~/.config/containers/policy.json")


def _fetch_buildah(folder: Path) -> None:
    from_conda_forge("buildah")(folder)
    # buildah does not start without netavark, and conda-forge's package leaves that out.
    from_conda_forge("netavark")(folder / "netavark")
    helpers = json.dumps([str(folder / "netavark/lib/podman")], ensure_ascii=False)
    (folder / "containers.conf").write_text(f"[engine]\nhelper_binaries_dir = {helpers}\n")


BUILDAH = Program("buildah", "TABIYA_BUILDAH", _fetch_buildah, "buildah", "podman")


def context() -> list[Path]:
    """The files that .dockerignore lets into a build, relative to the repository."""
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    allowed = [ROOT / rule[1:] for rule in rules if rule.startswith("!")]
    ignored = [rule[3:] for rule in rules if rule.startswith("**/")]
    found = (path for top in allowed for path in (top, *top.rglob("*")) if path.is_file())
    return sorted(
        path
        for path in (path.relative_to(ROOT) for path in found)
        if not any(fnmatchcase(part, name) for part in path.parts for name in ignored)
    )


def default_image(cuda: bool) -> str:
    """A name that changes with the source, so that no node goes on with an older image."""
    digest = hashlib.sha256(os.environ.get("BASE", "").encode())
    for path in (Path(DOCKERFILE), *context()):
        digest.update(os.fsencode(path) + hashlib.sha256((ROOT / path).read_bytes()).digest())
    # All three builders keep this name as it is. They would each complete a bare one differently.
    return f"localhost/tabiya:{'cuda' if cuda else 'cpu'}-{digest.hexdigest()[:12]}"


def find_builder() -> str:
    """The first of docker, podman and buildah that works, or the one that BUILDER names."""
    chosen = os.environ.get("BUILDER")
    if chosen and chosen not in BUILDERS:
        raise UserError(f'BUILDER is "{chosen}". Choose from: {", ".join(BUILDERS)}.')
    faults = []
    for name in [chosen] if chosen else BUILDERS:
        if not (fault := _fault(name)):
            return name
        faults.append(f"  {name}: {fault}")
    raise UserError(
        "\n".join(["No image builder works. Start Docker, or install podman or buildah.", *faults])
    )


def build(image: str, cuda: bool) -> None:
    builder = find_builder()
    options = ["--file", DOCKERFILE, f"--tag={image}", f"--build-arg=CUDA={'1' if cuda else ''}"]
    if builder == "buildah":
        options.append("--layers")
        # As root it would raise these limits, and fail where root may not, as in a container.
        for name, kind in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
            _, most = resource.getrlimit(kind)
            options.append(f"--ulimit={name}={most}:{most}")
    if base := os.environ.get("BASE"):
        options.append(f"--build-arg=BASE={base}")
    if wheels := os.environ.get("WHEELS"):
        if not (folder := user_path(wheels).absolute()).is_dir():
            raise UserError(f'WHEELS is "{wheels}", which is no folder. Mend or unset it.')
        options.append(f"--build-context=wheels={folder}")
    with tempfile.TemporaryDirectory() as private:
        options += _pip_secrets(Path(private))
        cure = "On a closed network, see docs/image.md."
        _run(builder, ["build", *options, "."], f"build {image}", cure)


def has_image(image: str) -> bool:
    inspect = ["inspect", "--type=image", "--", image]
    return _call(find_builder(), inspect, capture_output=True).returncode == 0


def push(image: str) -> None:
    builder = find_builder()
    cure = f"Check the name, and log in with: {_program(builder)} login REGISTRY"
    _run(builder, ["push", "--", image], f"push {image}", cure)


def save(image: str, archive: Path) -> None:
    """Writes a docker archive, which kind, k3d and minikube load."""
    builder = find_builder()
    archive = archive.absolute()
    archive.unlink(missing_ok=True)  # podman and buildah do not overwrite one
    if builder == "buildah":
        arguments = ["push", "--", image, f"docker-archive:{archive}:{image}"]
    else:
        arguments = ["save", f"--output={archive}", "--", image]
    _run(builder, arguments, f"save {image}", f"Check that {archive.parent} has room.")


def _program(builder: str) -> str:
    return BUILDAH.require() if builder == "buildah" else builder


def _fault(builder: str) -> str | None:
    """Why a builder cannot be used, if it cannot. `info` fails for a client with no engine."""
    if not (BUILDAH.find() if builder == "buildah" else shutil.which(builder)):
        if builder != "buildah" or sys.platform != "linux":
            return "not installed"
        # Without root, buildah needs this setuid program, which only root can install.
        if os.geteuid() and not shutil.which("newuidmap"):
            return f"not installed. Run: {BUILDAH.cure}"
    try:
        info = _call(builder, ["info"], capture_output=True, timeout=30)
    except subprocess.TimeoutExpired:
        return "no answer in 30 s"
    if info.returncode:
        return info.stderr.strip().partition("\n")[0] or f"exit code {info.returncode}"
    return None


def _pip_secrets(private: Path) -> Iterator[str]:
    """Options that lend pip's variables to the build, in files that no layer keeps."""
    given = {key: os.environ.get("PIP_" + key.upper().replace("-", "_")) for key in PIP_SETTINGS}
    if cert := os.environ.get("PIP_CERT"):
        if not user_path(cert).is_file():
            raise UserError(f'PIP_CERT is "{cert}", which is no file. Mend or unset it.')
        shutil.copyfile(user_path(cert), private / "cert")
        given["cert"] = "/run/secrets/cert"
    lines = [f"{key} = {' '.join(value.split())}\n" for key, value in given.items() if value]
    (private / "pip").write_text("".join(["[global]\n", *lines]))
    return (f"--secret=id={path.name},src={path}" for path in sorted(private.iterdir()))


def _call(builder: str, arguments: list[str], **options: Any) -> subprocess.CompletedProcess[str]:
    program = _program(builder)
    verb, *rest = arguments
    environment = {**os.environ, "DOCKER_BUILDKIT": "1"}  # secrets need it, before Docker 23
    # A fetched buildah looks for its parts where a system's package would have put them.
    if Path(program).is_relative_to(fetched := cache_folder() / BUILDAH.name):
        environment["PATH"] = os.pathsep.join([*os.get_exec_path(), str(fetched / "bin")])
        environment.setdefault("CONTAINERS_CONF_OVERRIDE", str(fetched / "containers.conf"))
        if verb in ("build", "push") and not any(user_path(path).exists() for path in POLICIES):
            rest.insert(0, f"--signature-policy={fetched / 'etc/containers/policy.json'}")
        if verb == "build":
            rest.insert(0, "--network=host")  # one of its own would need nftables or pasta
    return subprocess.run([program, verb, *rest], cwd=ROOT, env=environment, text=True, **options)


def _run(builder: str, arguments: list[str], aim: str, cure: str) -> None:
    # Progress goes to stderr, so that stdout holds the image's name alone.
    if _call(builder, arguments, stdout=2).returncode:
        raise UserError(f"{builder} could not {aim}; its own message is above. {cure}")


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    cuda = os.environ.get("CUDA", "") not in ("", "0")
    try:
        image = os.environ.get("IMAGE") or default_image(cuda)
        build(image, cuda)
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    print(image)


if __name__ == "__main__":
    main()
