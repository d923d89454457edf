"""What helm renders from the chart, with no cluster."""

import itertools
import json
import os
import re
import subprocess

import pytest
import yaml
from control_plane import IMAGE
from scripts.deploy.helm import CHART, HELM
from tests.deploy.manifests import (
    COMPONENT,
    CUSTOM_KINDS,
    NAME,
    SERVICES,
    SERVING,
    in_namespace,
    selects,
)


@pytest.fixture
def render(tmp_path):
    """Gives the objects and helm's errors. It finds none of the developer's own helm files."""
    homes = ("HELM_CONFIG_HOME", "HELM_CACHE_HOME", "HELM_DATA_HOME")
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HELM_")}
    environment |= dict.fromkeys(homes, str(tmp_path))

    def render(values):
        command = [HELM.require(), "template", CHART, "--namespace=ours", "--values=-"]
        command += [f"--api-versions={each}" for each in values.pop("apis", CUSTOM_KINDS)]
        text = json.dumps({"image": {"name": IMAGE}} | values)
        done = subprocess.run(command, input=text, env=environment, capture_output=True, text=True)
        return list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))), done.stderr

    return render


def test_an_upgrade_leaves_the_number_of_replicas_to_the_autoscaler(render):
    objects, _ = render({"autoscaling": {"enabled": True}})
    deployments = [each for each in objects if each["kind"] == "Deployment"]
    fixed = [each["metadata"]["name"] for each in deployments if "replicas" in each["spec"]]
    assert fixed == ["tabiya-grafana"]


def admits(policies, source_namespace, source, target, port):
    """By the rules of NetworkPolicy, for Pods with these labels. The target is in "ours"."""

    def is_source(peer):
        place = peer.get("namespaceSelector", in_namespace("ours")["namespaceSelector"])
        is_there = selects(place, {"kubernetes.io/metadata.name": source_namespace})
        return is_there and selects(peer.get("podSelector", {}), source)

    applying = [policy for policy in policies if selects(policy["podSelector"], target)]
    return not applying or any(
        (not rule.get("from") or any(map(is_source, rule["from"])))
        and (not rule.get("ports") or port in [each["port"] for each in rule["ports"]])
        for policy in applying
        for rule in policy.get("ingress", [])
    )


@pytest.mark.parametrize("with_guests", [False, True])
def test_the_network_policies_admit_exactly_the_intended_flows(render, with_guests):
    admit = {"metrics": [in_namespace("monitoring")]}
    admit |= {name: [in_namespace("clients")] for name in ("inference", "grafana")}
    guests = {"autoscaling": {"enabled": True}, "networkPolicy": {"admit": admit}}
    objects, _ = render(SERVING | (guests if with_guests else {}))
    policies = [each["spec"] for each in objects if each["kind"] == "NetworkPolicy"]
    components = SERVICES | {"redis", "store", "prometheus", "grafana"}
    ours = {name: {NAME: "tabiya", COMPONENT: name} for name in components}
    sources = {name: ("ours", labels) for name, labels in ours.items()}
    sources |= {name: (name, {}) for name in ("keda", "monitoring", "clients")}
    sources |= {"neighbour": ("ours", {}), "another release": ("theirs", ours["trainer"])}
    ports = 3000, 6379, 9000, 9090, 9100, 29500, 41234, 50051
    intended = [
        (SERVICES - {"serving"}, ["redis"], [6379]),
        (SERVICES, ["store"], [9000]),
        (["actor", "evaluator", "arena", "runner"], ["inference"], [50051]),
        (sources, ["serving"], [50051]),
        (["trainer"], ["trainer"], ports),
        (["prometheus"], SERVICES, [9100]),
        (["grafana"], ["prometheus"], [9090]),
    ]
    if with_guests:
        intended += [
            (["keda"], ["prometheus"], [9090]),
            (["monitoring"], SERVICES, [9100]),
            (["clients"], ["inference"], [50051]),
            (["clients"], ["grafana"], [3000]),
        ]
    assert {
        (source, target, port)
        for source, target, port in itertools.product(sources, ours, ports)
        if admits(policies, *sources[source], ours[target], port)
    } == {flow for each in intended for flow in itertools.product(*each)}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"trainer": {"gpu": 1}}, "'gpu' not allowed"),
        ({"actor": {"replicas": "two"}}, "/actor/replicas"),
        ({"store": None}, "missing property 'store'"),
        ({"inference": {"models": ["--port=1"]}}, "/inference/models/0"),
        ({"store": {"url": "s3://ours"}}, "store.url needs store.secret"),
        ({"store": {"endpoint": "https://s3.example.com"}}, "Set store.url too"),
        ({"serving": {"enabled": True}}, "needs serving.models"),
        ({"trainer": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}, "Use trainer.gpus"),
        ({"trainer": {"gpus": 1}, "image": {"name": "tabiya:cpu-1"}}, "make deploy CUDA=1"),
        ({"prometheus": {"enabled": False}}, "Set grafana.enabled to false too"),
        ({"serviceMonitor": {"enabled": True}}, "networkPolicy.admit.metrics"),
        ({"autoscaling": {"enabled": True}, "apis": []}, "needs KEDA"),
        ({"autoscaling": {"enabled": True}, "arena": {"replicas": 9}}, "arena.maxReplicas"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(render, values, message):
    objects, error = render(values)
    assert message in error and not objects


@pytest.mark.parametrize(("values", "expected_s"), [({}, 120), ({"graceSeconds": 900}, 900)])
def test_a_trainer_pod_has_a_grace_period_for_its_checkpoint(render, values, expected_s):
    objects, _ = render({"trainer": values})
    templates = {
        item["metadata"]["name"]: item for item in objects if item["kind"] == "PodTemplate"
    }
    pod_spec = templates["tabiya-trainer"]["template"]["spec"]
    assert pod_spec["terminationGracePeriodSeconds"] == expected_s


def test_the_values_in_the_docs_are_accepted(render):
    page = (CHART.parents[1] / "docs/chart.md").read_text()
    examples = re.findall(r"```yaml\n(\w.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        values = yaml.safe_load(example)
        objects, error = render(values | {"image": values.get("image", {}) | {"name": IMAGE}})
        assert objects, error
