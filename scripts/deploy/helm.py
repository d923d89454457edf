"""The Helm release."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import yaml
from scripts.deploy.api import Api

from tabiya.core.cluster import Object
from tabiya.core.errors import UserError
from tabiya.core.files import user_path
from tabiya.core.programs import Program, from_conda_forge

CHART = Path(__file__).resolve().parents[2] / "deploy/chart"
RELEASE = "tabiya"
OLDEST_HELM = 4


def is_recent_helm(path: str) -> bool:
    printed = subprocess.run([path, "version", "--short"], capture_output=True, text=True).stdout
    version = re.match(r"v(\d+)", printed)
    return bool(version and int(version[1]) >= OLDEST_HELM)


HELM = Program(
    "helm",
    "TABIYA_HELM",
    from_conda_forge(f"kubernetes-helm>={OLDEST_HELM}"),
    "",
    "helm",
    is_recent_helm,
)


class Values(NamedTuple):
    text: str
    name_an_image: bool


def read_values(file: str | None) -> Values:
    try:
        text = user_path(file).read_text("utf-8") if file else ""
        values = yaml.safe_load(text) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f'Cannot read the VALUES file "{file}": {error}') from None
    if not isinstance(values, dict) or not isinstance(values.get("image", {}), dict):
        raise UserError(f'"{file}" is not laid out as {CHART / "values.yaml"} is. Mend it.')
    return Values(text, bool(values.get("image", {}).get("name")))


def upgrade(api: Api, values: Values, image: Object, dry_run: bool = False) -> None:
    """The values are the whole truth: they undo earlier ones, and changes made with kubectl."""
    options = ["--install", "--reset-values", "--server-side=true", "--force-conflicts"]
    options += ["--values=-", *(f"--set-literal=image.{key}={image[key]}" for key in image)]
    options += ["--dry-run=server"] if dry_run else []
    _helm(api, "upgrade", RELEASE, str(CHART), *options, stdin=values.text)


def uninstall(api: Api) -> bool:
    """Whether there was a release."""
    releases = json.loads(_helm(api, "list", f"--filter=^{RELEASE}$", "--output=json"))
    if releases:
        _helm(api, "uninstall", RELEASE)
    return bool(releases)


def _helm(api: Api, *arguments: str, stdin: str = "") -> str:
    # With these variables, helm could go to another cluster than the one that was announced.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HELM_KUBE")}
    place = [f"--namespace={api.namespace}", f"--kube-context={api.context}", "--qps=100"]
    done = subprocess.run(
        [HELM.require(), *arguments, *place],
        input=stdin,
        env=environment,
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        cause = done.stderr.partition("Error: ")[2] or done.stderr
        cause = re.sub(r"UPGRADE FAILED: |execution error at \(.*?\): ", "", cause).strip()
        raise UserError(f"helm: {cause}{_cure(cause)}")
    return done.stdout


def _cure(cause: str) -> str:
    if "specifications of the schema" in cause:
        return f"\n{CHART / 'values.yaml'} shows every key. One left empty counts as missing."
    if re.search(r"cannot \w+ resource|attempting to grant", cause):
        return '\nCheck NAMESPACE, or ask for the rights in docs/chart.md, "Who may deploy".'
    if "another operation" in cause:
        return "\nIf an earlier deploy was interrupted, run `make undeploy`, and deploy again."
    return ""
