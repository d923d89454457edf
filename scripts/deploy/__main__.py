"""make deploy [IMAGE=name] [NAMESPACE=name] [VALUES=file] [CUDA=1] [WAIT=seconds]; make undeploy"""

import argparse
import logging
import os
import re
import sys

from scripts.deploy import helm, pods
from scripts.deploy.api import OURS, RUN_COMPONENTS, Api, RefusedError, component
from scripts.deploy.delivery import deliver
from scripts.image import default_image

from tabiya.core.cluster import Object
from tabiya.core.errors import TabiyaError, UserError, printable

log = logging.getLogger("tabiya.deploy")

_WAIT_S = 600
_NO_NODES = """\
The Pods are created, but this cluster has no nodes, so nothing can run them.
They will start if it gets some."""
_NEXT = """
Run a recipe:
  .venv/bin/tabiya submit chess-demo -n {namespace}
  .venv/bin/tabiya status -n {namespace}
  .venv/bin/tabiya logs chess-demo -n {namespace}
  .venv/bin/tabiya report chess-demo -n {namespace}"""
_GRAFANA = """
Watch it in Grafana, at http://127.0.0.1:3000, as "admin" with the password that this prints:
  kubectl get secret tabiya-grafana -n {namespace} -o jsonpath='{{.data.password}}' | base64 -d
  kubectl port-forward service/tabiya-grafana 3000 -n {namespace}"""
_SERVING = """
The outside server's address, and the token for its clients:
  kubectl get service tabiya-serving -n {namespace}
  kubectl get secret tabiya-serving -n {namespace} -o jsonpath='{{.data.TABIYA_TOKEN}}' \
| base64 -d"""
_KEPT = """\
Kept: {kept}.
`make deploy` uses them again. To delete them, and every run in the chart's store:
  kubectl delete pvc,secret -l {selector} -n {namespace}"""


def deploy(api: Api) -> None:
    image, file, cuda, wait = map(os.environ.get, ("IMAGE", "VALUES", "CUDA", "WAIT"))
    if wait and not wait.isdecimal():
        raise UserError(f'WAIT is "{wait}". Give a number of seconds, or 0 not to wait.')
    if image and not re.fullmatch(r"[a-zA-Z0-9][\w.:/@-]*", image):
        raise UserError(f'IMAGE is "{image}". Give a name such as registry.example.com/tabiya.')
    values, wait_s = helm.read_values(file), int(wait or _WAIT_S)
    log.info("Values: %s", file or "the chart's own")
    nodes = _nodes(api)
    chosen: Object = {}
    if image or not values.name_an_image:
        # A mistake in the values should not show only after a long build.
        with_cuda = cuda not in (None, "", "0")
        helm.upgrade(api, values, {"name": image or default_image(with_cuda)}, dry_run=True)
        chosen = deliver(image or None, with_cuda, api.context, nodes or [])
    _create_namespace(api)
    earlier = pods.refusals(api)
    log.info("Installing the chart")
    helm.upgrade(api, values, chosen)
    pods.await_creation(api, earlier)
    if nodes == [] or (wait_s and not pods.await_readiness(api, wait_s, bool(nodes))):
        print(_NO_NODES)
    else:
        print("tabiya is ready." if wait_s else "The Pods are created, and may not be ready yet.")
    deployed = set(map(component, api.find("deployments", labelSelector=OURS)))
    extras = [
        text for name, text in (("grafana", _GRAFANA), ("serving", _SERVING)) if name in deployed
    ]
    print("\n".join([_NEXT, *extras]).format(namespace=api.namespace))


def remove(api: Api) -> None:
    # Runners first, or one could start its trainer again.
    jobs = api.find("jobs", labelSelector=OURS)
    for name in [
        job["metadata"]["name"] for it in RUN_COMPONENTS for job in jobs if component(job) == it
    ]:
        log.info("Deleting the Job %s", name)
        try:
            api.call("DELETE", "jobs", name, propagationPolicy="Background")
        except RefusedError as error:
            if error.status != 404:  # a trainer goes with its runner
                raise
    print("tabiya is removed." if helm.uninstall(api) else "tabiya is not deployed there.")
    kinds = {"persistentvolumeclaims": "volumes", "secrets": "secrets"}
    kept = {word: api.find(kind, labelSelector=OURS) for kind, word in kinds.items()}
    if counts := [f"{len(found)} {word}" for word, found in kept.items() if found]:
        print(_KEPT.format(kept=" and ".join(counts), selector=OURS, namespace=api.namespace))


def _nodes(api: Api) -> list[Object] | None:
    """None for a user who may not see them."""
    try:
        return api.find("nodes", limit="1")
    except RefusedError:
        return None


def _create_namespace(api: Api) -> None:
    """One that exists is left as it is."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    try:
        api.call("POST", "namespaces", body={"metadata": {"name": api.namespace, "labels": labels}})
        log.info("Created the namespace, which enforces the restricted level")
    except RefusedError as error:
        if error.status == 409:
            return
        try:  # whoever may deploy to it may read its accounts
            if api.find("serviceaccounts", limit="1"):
                return
        except RefusedError:
            pass
        raise UserError(
            f'You can neither use nor create the namespace "{api.namespace}" ({error.cause}). '
            "Name one of yours: make deploy NAMESPACE=name"
        ) from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--remove", action="store_true", help="all but the volumes and secrets")
    action = remove if parser.parse_args().remove else deploy
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    logging.getLogger("tabiya").setLevel(logging.INFO)
    try:
        api = Api(os.environ.get("NAMESPACE"))
        log.info('Context "%s" (%s), namespace "%s"', api.context, api.server, api.namespace)
        api.check()
        action(api)
    except TabiyaError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
