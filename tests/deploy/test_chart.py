"""`make deploy` against a real control plane. No Pod runs, so the tests set their statuses."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import grpc
import pytest
import urllib3
import yaml
from control_plane import IMAGE, control_plane
from helpers import make, readme_command, wait_for
from monitoring import ALERTS, dashboards
from tests.deploy.manifests import (
    COMPONENT,
    CUSTOM_KINDS,
    EVERY_OPTION,
    NAME,
    ODD_TEXT,
    SERVICES,
    SERVING,
    TOLERATIONS,
    WORKERS,
    container,
    mount_files,
    pods_of,
    secrets_used,
    selects,
)

from tabiya.core.processes import ProcessGroup, free_port
from tabiya.core.programs import PROMETHEUS

RBAC = "apis/rbac.authorization.k8s.io/v1"
# Debian's build cannot discover Pods.
DISCOVERING_PROMETHEUS = replace(
    PROMETHEUS, is_recent=lambda path: not path.startswith(("/usr/bin/", "/bin/"))
)


@pytest.fixture(scope="module")
def plane():
    with control_plane() as plane:
        yield plane


@pytest.fixture(scope="module")
def default(plane):
    """The namespace "tabiya", which the deploy makes, and what it printed."""
    done = make(readme_command("make deploy"), environment=plane.environment() | {"IMAGE": IMAGE})
    return done.stderr + done.stdout


@pytest.fixture(scope="module")
def full(plane):
    """Deployed by somebody with rights in one namespace alone, as docs/chart.md lists them."""
    namespace = plane.namespace()
    for group, kinds in CUSTOM_KINDS.items():
        for kind in kinds:
            define(plane, group, kind)
    rules = [
        {"apiGroups": [""], "resources": ["podtemplates"], "verbs": ["*"]},
        {"apiGroups": ["keda.sh", "monitoring.coreos.com"], "resources": ["*"], "verbs": ["*"]},
    ]
    roles = f"/{RBAC}/namespaces/{namespace}"
    plane.call("POST", f"{roles}/roles", {"metadata": {"name": "more"}, "rules": rules})
    for kind, name in ("ClusterRole", "admin"), ("Role", "more"):
        binding = {"metadata": {"name": name}, "roleRef": {"kind": kind, "name": name}}
        binding["subjects"] = [{"kind": "ServiceAccount", "name": "default"}]
        plane.call("POST", f"{roles}/rolebindings", binding)
    wait_for(lambda: plane.call("GET", f"/{RBAC}/clusterroles/admin")["rules"], "admin's rules")
    kubeconfig = plane.kubeconfig_for(namespace, "default")

    def deploy(**options):
        return plane.deploy("", EVERY_OPTION, kubeconfig=kubeconfig, **options)

    deploy(WAIT=0)
    return SimpleNamespace(namespace=namespace, deploy=deploy)


def define(plane, group_version, kind):
    """Takes any fields: the real definitions come with the controllers."""
    (group, version), plural = group_version.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    body = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body)
    plane.wait_until_found(f"/apis/{group_version}/{plural}")


def test_deploy_creates_every_pod_in_a_restricted_namespace(plane, default):
    labels = plane.call("GET", "/api/v1/namespaces/tabiya")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    pods = plane.objects("tabiya", "pods").values()
    once = ["evaluator", "arena", "inference", "redis", "store", "prometheus", "grafana"]
    created = sorted(pod["metadata"]["labels"][COMPONENT] for pod in pods)
    assert created == sorted(["labeller", "actor"] * 2 + once)
    for pod in pods:
        assert container(pod)["securityContext"]["readOnlyRootFilesystem"]
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container(pod).keys()
        assert pod["spec"]["enableServiceLinks"] is False
    assert f'Context "test" ({plane.server}), namespace "tabiya"' in default
    assert "has no nodes, so nothing can run them" in default
    assert ".venv/bin/tabiya submit chess-demo -n tabiya" in default


def test_the_defaults_and_a_run_fit_a_small_cluster(plane, default):
    templates = [each["template"] for each in plane.objects("tabiya", "podtemplates").values()]
    pods = [*plane.objects("tabiya", "pods").values(), *templates]
    requests = [container(pod)["resources"]["requests"] for pod in pods]
    # Of 4 cores and 8 GiB, Kubernetes' own Pods take about one of each.
    assert sum(int(each["cpu"].removesuffix("m")) for each in requests) <= 3000
    assert sum(int(each["memory"].removesuffix("Mi")) for each in requests) <= 7 * 1024


def test_pods_refer_to_secrets_that_exist_and_show_none(plane, default):
    secrets = {
        name: plane.secret("tabiya", name)
        for name, each in plane.objects("tabiya", "secrets").items()
        if NAME in each["metadata"]["labels"]
    }
    pods = pods_of(plane, "tabiya")
    for pod in pods.values():
        assert all(secrets[name][key] for name, key in secrets_used(pod))
    hidden = [text for each in secrets.values() for key, text in each.items() if key != "username"]
    assert len(set(hidden)) == len(hidden) and min(map(len, hidden)) >= 20
    public = json.dumps([pods, plane.objects("tabiya", "configmaps"), default])
    assert not [text for text in hidden if text in public]
    redis = secrets["tabiya-redis"]
    assert redis["TABIYA_REDIS_URL"] == f"redis://:{redis['password']}@tabiya-redis:6379/0"


def test_each_workload_gets_only_the_credentials_that_it_needs(plane, full):
    pods = pods_of(plane, full.namespace)

    def holders(secret):
        return {name for name, pod in pods.items() if secret in dict(secrets_used(pod))}

    assert holders("our-s3") == SERVICES
    assert holders("our-redis") == SERVICES - {"serving"}
    assert holders("tabiya-inference") == {"inference", "actor", "evaluator", "arena", "runner"}
    assert holders("tabiya-serving") == {"serving"}
    with_tokens = {
        name for name, pod in pods.items() if pod["spec"]["automountServiceAccountToken"]
    }
    assert with_tokens == {"runner", "prometheus"}


def test_every_option_reaches_its_pods(plane, full):
    pods = pods_of(plane, full.namespace)
    assert pods.keys() == SERVICES | {"prometheus", "grafana"}
    for name, pod in pods.items():
        assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
        assert pod["spec"]["nodeSelector"] == {"pool": "gpu" if name == "trainer" else "cpu"}
        gpus = container(pod)["resources"].get("limits")
        assert gpus == ({"nvidia.com/gpu": "1"} if name == "inference" else None)
    assert TOLERATIONS[0] in pods["inference"]["spec"]["tolerations"]
    assert pods["trainer"]["spec"]["tolerations"] == TOLERATIONS
    assert pods["trainer"]["spec"]["schedulerName"] == "gang"
    assert pods["trainer"]["metadata"]["labels"]["queue"] == "1"
    assert pods["trainer"]["metadata"]["annotations"] == {"note": ODD_TEXT}
    shared_memory = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}
    assert shared_memory in pods["trainer"]["spec"]["volumes"]
    notes = plane.objects(full.namespace, "podtemplates")["tabiya-trainer"]["metadata"][
        "annotations"
    ]
    assert (notes["tabiya/nodes"], notes["tabiya/gpus"]) == ("2", "8")
    actor, arena = (
        {each["name"]: each.get("value") for each in container(pods[name])["env"]}
        for name in ("actor", "arena")
    )
    assert (actor["NOTE"], actor["OMP_NUM_THREADS"]) == ("own", "3")
    assert (arena["NOTE"], arena["OMP_NUM_THREADS"]) == (ODD_TEXT, "1")
    command = container(pods["serving"])["command"]
    assert command[-2:] == ["chess-mini", "run@5"] and "--whole-store" not in command
    assert pods["serving"]["spec"]["volumes"][-1]["secret"]["secretName"] == "our-tls"
    outside = plane.objects(full.namespace, "services")["tabiya-serving"]["spec"]
    assert (outside["type"], outside["selector"][COMPONENT]) == ("LoadBalancer", "serving")
    settings = plane.objects(full.namespace, "configmaps")["tabiya"]["data"]
    assert (settings["TABIYA_STORE"], settings["TABIYA_STORE_SECRET"]) == (
        "s3://ours/runs",
        "our-s3",
    )
    assert settings["AWS_REGION"] == "eu-west-1"
    assert not {"TABIYA_S3_ENDPOINT", "TABIYA_S3_CREATE_BUCKET"} & settings.keys()


def test_secrets_and_volumes_outlive_an_upgrade_and_an_undeploy(plane):
    namespace = plane.namespace()

    def kept():
        return {
            (kind, name): (each["metadata"]["uid"], each.get("data"))
            for kind in ("secrets", "persistentvolumeclaims")
            for name, each in plane.objects(namespace, kind).items()
            if NAME in each["metadata"]["labels"] and "deletionTimestamp" not in each["metadata"]
        }

    def actors():
        return {name for name in plane.objects(namespace, "pods") if "actor" in name}

    plane.deploy(namespace, SERVING)
    first, first_actors = kept(), actors()
    assert ("secrets", "tabiya-serving-tls") in first
    assert_certificate_serves(plane.secret(namespace, "tabiya-serving-tls"), "chess.example.com")

    plane.deploy(namespace, SERVING | {"store": {"region": "elsewhere"}})
    assert kept() == first
    assert len(actors() - first_actors) == 2  # the settings changed

    for template in plane.objects(namespace, "podtemplates").values():
        about = {key: template["metadata"][key] for key in ("name", "labels")}
        job = {"metadata": about, "spec": {"template": template["template"]}}
        plane.call("POST", f"/apis/batch/v1/namespaces/{namespace}/jobs", job)
    wait_for(
        lambda: "tabiya-trainer" in str(list(plane.objects(namespace, "pods"))), "a run's Pods"
    )
    printed = plane.undeploy(namespace)
    assert "Kept: 3 volumes and 8 secrets" in printed and "kubectl delete pvc,secret" in printed
    wait_for(lambda: not plane.objects(namespace, "pods"), "the Pods to go")
    assert not plane.objects(namespace, "jobs", "apis/batch/v1")
    assert kept() == first

    plane.deploy(namespace, SERVING)
    assert kept() == first


def assert_certificate_serves(secret, host):
    certificate, key = secret["tls.crt"].encode(), secret["tls.key"].encode()
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)]))
    server.start()
    options = [("grpc.ssl_target_name_override", host), ("grpc.enable_http_proxy", 0)]
    trust = grpc.ssl_channel_credentials(certificate)
    with grpc.secure_channel(f"127.0.0.1:{port}", trust, options) as channel:
        grpc.channel_ready_future(channel).result(timeout=10)
    server.stop(0)


@pytest.mark.parametrize("name", ["labeller", "redis"])  # a Deployment, and a StatefulSet
def test_deploy_fails_when_admission_refuses_the_pods(plane, name):
    printed = plane.deploy(plane.namespace(), {name: {"runtimeClassName": "gone"}}, status=2)
    assert f"Kubernetes did not create these Pods.\n  tabiya-{name}: " in printed
    assert 'RuntimeClass "gone" not found' in printed


def test_deploy_fails_when_admission_would_refuse_a_run(plane):
    printed = plane.deploy(plane.namespace(), {"podSecurityContext": {"runAsUser": 0}}, status=2)
    assert (
        "would refuse a run's runner" in printed and 'violates PodSecurity "restricted' in printed
    )


def test_deploy_explains_stuck_pods_and_succeeds_once_they_are_ready(plane, full):
    def set_status(pod, **status):
        path = f"/api/v1/namespaces/{full.namespace}/pods/{pod['metadata']['name']}/status"
        plane.call("PATCH", path, {"status": status})

    def unschedulable(pod, message):
        set_status(
            pod, conditions=[{"type": "PodScheduled", "status": "False", "message": message}]
        )

    def waiting(pod, reason, **more):
        state = {"name": container(pod)["name"], "state": {"waiting": {"reason": reason}}}
        set_status(pod, containerStatuses=[state | more])

    pods = pods_of(plane, full.namespace)
    unschedulable(pods["inference"], "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.")
    unschedulable(pods["prometheus"], "pod has unbound immediate PersistentVolumeClaims.")
    waiting(pods["grafana"], "ImagePullBackOff")
    ended = {"terminated": {"exitCode": 2, "message": 'Starting\nerror: There is no run "run".\n'}}
    waiting(pods["serving"], "CrashLoopBackOff", lastState=ended, restartCount=4)
    explained = full.deploy(WAIT=1, status=2).partition("error: After")[2].splitlines()
    expected = {
        "inference": "Insufficient nvidia.com/gpu",
        "prometheus": "set prometheus.volume.storageClass",
        "grafana": "image.pullSecrets",
        "serving": 'status 2: error: There is no run "run".',
    }
    for name, text in expected.items():
        assert any(line.startswith(f"  tabiya-{name}-") and text in line for line in explained)

    for pod in plane.objects(full.namespace, "pods").values():
        set_status(pod, phase="Running", conditions=[{"type": "Ready", "status": "True"}])
    assert "tabiya is ready." in full.deploy(WAIT=30)


def test_deploy_stops_at_once_when_no_cluster_answers(plane):
    server = f"https://127.0.0.1:{free_port()}"
    kubeconfig = plane.write_kubeconfig("token", server=server)
    printed = plane.deploy("tabiya", kubeconfig=kubeconfig, status=1, IMAGE="")
    assert f"error: No cluster answers at {server}" in printed


def allowed(plane, namespace, account):
    """All that an account may do beyond what any may, as (verb, resource, name)."""

    def rules(name):
        user = f"system:serviceaccount:{namespace}:{name}"
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        review = plane.call("POST", path, {"spec": {"namespace": namespace}}, as_user=user)
        return {
            each
            for rule in review["status"]["resourceRules"]
            for each in itertools.product(
                rule["verbs"], rule["resources"], rule.get("resourceNames", ["any"])
            )
        }

    return rules(account) - rules("nobody")


def test_the_accounts_may_do_what_they_need_and_no_more(plane, default):
    jobs = {(verb, "jobs", "any") for verb in ("create", "get", "list", "delete")}
    runner = jobs | {("list", "pods", "any"), ("get", "podtemplates", "tabiya-trainer")}
    runner.add(("get", "pods/log", "any"))
    assert allowed(plane, "tabiya", "tabiya-runner") == runner
    assert allowed(plane, "tabiya", "tabiya-submitter") == runner | {
        ("get", "pods/portforward", "tabiya-store-0"),
        ("create", "pods/portforward", "tabiya-store-0"),
        ("get", "podtemplates", "tabiya-runner"),
        ("get", "configmaps", "tabiya"),
        ("get", "secrets", "tabiya-store"),
    }
    watching = {("list", "pods", "any"), ("watch", "pods", "any")}
    assert allowed(plane, "tabiya", "tabiya-prometheus") == watching
    assert allowed(plane, "tabiya", "tabiya") == set()


def test_the_users_own_subjects_may_submit_in_that_namespace_alone(plane, full):
    def may(namespace, **action):
        spec = {"user": "ada", "groups": ["research"]}
        spec["resourceAttributes"] = {"namespace": namespace, **action}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return plane.call("POST", path, {"spec": spec})["status"]["allowed"]

    assert may(full.namespace, verb="create", group="batch", resource="jobs")
    assert may(full.namespace, verb="get", resource="secrets", name="our-s3")
    assert not may(full.namespace, verb="get", resource="secrets", name="our-redis")
    assert not may("default", verb="create", group="batch", resource="jobs")


def test_the_autoscaler_watches_the_queues_that_the_workers_read(plane, full):
    scaled = plane.objects(full.namespace, "scaledobjects", "apis/keda.sh/v1alpha1")
    deployments = plane.objects(full.namespace, "deployments", "apis/apps/v1")
    targets = {each["spec"]["scaleTargetRef"]["name"] for each in scaled.values()}
    assert targets == deployments.keys() - {"tabiya-grafana"}
    for role in WORKERS:
        [trigger] = scaled[f"tabiya-{role}"]["spec"]["triggers"]
        assert trigger["metadata"] == {
            "serverAddress": f"http://tabiya-prometheus.{full.namespace}.svc:9090",
            "authModes": "basic",
            "query": f'max(tabiya_queue_depth{{namespace="{full.namespace}",role="{role}"}})',
            "threshold": "4",
        }
    known = plane.objects(full.namespace, "triggerauthentications", "apis/keda.sh/v1alpha1")
    assert {
        each["spec"]["triggers"][0]["authenticationRef"]["name"] for each in scaled.values()
    } == known.keys()


def test_prometheus_finds_the_services_and_asks_for_its_password(plane, default, tmp_path):
    """With the chart's arguments, files and account. Every scrape is turned to a server here."""
    tokens = []

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            self.send_error(404)

    pods = plane.objects("tabiya", "pods")
    for name in pods:
        status = {"phase": "Pending" if "arena" in name else "Running", "podIP": "127.0.0.1"}
        plane.call("PATCH", f"/api/v1/namespaces/tabiya/pods/{name}/status", {"status": status})
    pod, port = pods["tabiya-prometheus-0"], free_port()
    mount_files(plane, pod, tmp_path)
    arguments = [each.replace("=/", f"={tmp_path}/") for each in container(pod)["args"]]
    arguments = [each.replace("0.0.0.0:9090", f"127.0.0.1:{port}") for each in arguments]
    password = plane.secret("tabiya", "tabiya-prometheus")["password"]
    login = urllib3.make_headers(basic_auth=f"admin:{password}")

    def ask(path, headers=login):
        return urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/{path}", headers=headers)

    with HTTPServer(("127.0.0.1", 0), Metrics) as server, ProcessGroup() as group:
        config = yaml.safe_load((file := tmp_path / "config/prometheus.yml").read_text())
        [job] = config["scrape_configs"]
        job |= {"scrape_interval": "1s", "scrape_timeout": "1s"}
        bearer = job["authorization"]
        bearer["credentials_file"] = f"{tmp_path}{bearer['credentials_file']}"
        account = plane.kubeconfig_for("tabiya", pod["spec"]["serviceAccountName"])
        job["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(account)
        here = f"127.0.0.1:{server.server_port}"
        job["relabel_configs"].append({"target_label": "__address__", "replacement": here})
        file.write_text(json.dumps(config))
        group.start("prometheus", [DISCOVERING_PROMETHEUS.require(), *arguments])
        server.timeout = 0.1
        wait_for(lambda: group.supervise() or server.handle_request() or tokens, "a scrape")
        targets = ask("targets").json()["data"]["activeTargets"]
        groups = ask("rules").json()["data"]["groups"]
        assert ask("targets", headers={}).status == 401

    assert tokens[0] == f"Bearer {plane.secret('tabiya', 'tabiya-metrics')['TABIYA_METRICS_TOKEN']}"
    assert len(groups) == len(yaml.safe_load(ALERTS.read_text())["groups"])
    found = sorted(each["labels"]["component"] for each in targets)
    assert found == ["actor", "actor", "evaluator", "inference", "labeller", "labeller"]
    for target in targets:
        assert target["discoveredLabels"]["__address__"] == "127.0.0.1:9100"
        assert (target["labels"]["job"], target["labels"]["namespace"]) == ("tabiya", "tabiya")
        assert target["labels"]["pod"] in pods


def test_the_users_own_monitoring_gets_the_same_rules_and_dashboards(plane, full):
    operator = "apis/monitoring.coreos.com/v1"
    [rule] = plane.objects(full.namespace, "prometheusrules", operator).values()
    assert rule["spec"] == yaml.safe_load(ALERTS.read_text())
    shown = plane.objects(full.namespace, "configmaps")["tabiya-dashboards"]
    assert shown["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert list(map(json.loads, shown["data"].values())) == list(dashboards().values())
    [monitor] = plane.objects(full.namespace, "servicemonitors", operator).values()
    assert monitor["metadata"]["labels"]["release"] == "ours"
    services = plane.objects(full.namespace, "services").values()
    [service] = [
        it for it in services if selects(monitor["spec"]["selector"], it["metadata"]["labels"])
    ]
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "tabiya"
    token = monitor["spec"]["endpoints"][0]["authorization"]["credentials"]
    assert (token["name"], token["key"]) in secrets_used(pods_of(plane, full.namespace)["trainer"])
