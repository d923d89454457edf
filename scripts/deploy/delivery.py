"""Gets the image to where the cluster's nodes can find it."""

import logging
import platform
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from scripts import image as images

from tabiya.core.cluster import Object
from tabiya.core.errors import UserError

log = logging.getLogger("tabiya.deploy")

# Their nodes run on the Docker engine that builds.
_SHARING_DOCKER = ("docker-desktop", "rancher-desktop", "orbstack", "colima")
_USE_A_REGISTRY = "Name a registry that its nodes can pull from: make deploy IMAGE=REGISTRY/tabiya"


def deliver(given: str | None, cuda: bool, context: str, nodes: list[Object]) -> Object:
    """The chart's `image` values. What cannot work is refused before anything is built."""
    if given and "@" in given:
        return _as_it_is(given)
    tagged = given is not None and ":" in given.rpartition("/")[2]
    if given and tagged and not _is_here(given):
        return _as_it_is(given)
    name = given if given and tagged else _named_after_source(given, cuda)
    has_registry = "/" in name and not name.startswith("localhost/")
    loader = None if has_registry else _loader(context, nodes)
    if "/" not in name and images.find_builder() != "docker":
        name = f"localhost/{name}"  # as podman and buildah store it; a node would add docker.io
    if not tagged and not images.has_image(name):
        _check_architecture(nodes)
        log.info("Building %s", name)
        images.build(name, cuda)
    if has_registry:
        log.info("Pushing %s", name)
        images.push(name)
    elif loader:
        _load(name, loader)
    if not tagged:
        return {"name": name}
    # The user's own tag may have moved, and nothing else would tell the Pods.
    moved = {"name": name, "revision": uuid.uuid4().hex}
    return moved | {"pullPolicy": "Always" if has_registry else "IfNotPresent"}


def _check_architecture(nodes: list[Object]) -> None:
    own = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    theirs = {node["metadata"].get("labels", {}).get("kubernetes.io/arch") for node in nodes}
    if (theirs := theirs - {None}) and own not in theirs:
        raise UserError(
            f"This machine builds for {own}, and the nodes are {min(theirs)}. Build and push the "
            "image on one like them, and give its name with its tag."
        )


def _as_it_is(name: str) -> Object:
    log.info("The nodes will pull %s", name)
    return {"name": name}


def _is_here(name: str) -> bool:
    # Where there is no builder, asking would fetch one.
    if not (any(map(shutil.which, images.BUILDERS)) or images.BUILDAH.find()):
        return False
    try:
        return images.has_image(name)
    except UserError:  # none of them works
        return False


def _named_after_source(repository: str | None, cuda: bool) -> str:
    default, _, tag = images.default_image(cuda).rpartition(":")
    return f"{repository or default}:{tag}"


def _loader(context: str, nodes: list[Object]) -> list[str]:
    """The command that loads an archive into a local cluster; empty if it needs none."""
    labels = nodes[0]["metadata"].get("labels", {}) if nodes else {}
    if context.startswith("kind-"):
        command = ["kind", "load", "image-archive", f"--name={context.removeprefix('kind-')}"]
    elif context.startswith("k3d-"):
        command = ["k3d", "image", "import", f"--cluster={context.removeprefix('k3d-')}"]
    elif context == "minikube" or "minikube.k8s.io/name" in labels:
        profile = labels.get("minikube.k8s.io/name", context)
        command = ["minikube", "image", "load", f"--profile={profile}"]
    elif context in _SHARING_DOCKER:
        if (builder := images.find_builder()) != "docker":
            raise UserError(f'"{context}" does not see what {builder} builds. {_USE_A_REGISTRY}')
        return []
    else:
        raise UserError(
            f'"{context}" is not a local cluster that an image can be loaded into. '
            f"{_USE_A_REGISTRY}\nFor an image that is there already, add its tag."
        )
    if not shutil.which(command[0]):
        raise UserError(f'Loading an image into "{context}" needs {command[0]}. Install it.')
    return command


def _load(name: str, loader: list[str]) -> None:
    log.info("Loading %s with %s", name, loader[0])
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder) / "image.tar"
        images.save(name, archive)
        if subprocess.run([*loader, archive], stdout=2).returncode:
            raise UserError(f"{loader[0]} could not load the image; its own message is above.")
