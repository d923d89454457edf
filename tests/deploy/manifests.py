"""Values for the chart, and how to read the objects that it makes."""

NAME, COMPONENT = "app.kubernetes.io/name", "app.kubernetes.io/component"
WORKERS = {"labeller", "actor", "evaluator", "arena"}
SERVICES = WORKERS | {"inference", "serving", "runner", "trainer"}
SERVING = {"serving": {"enabled": True, "models": ["chess-mini"], "hosts": ["chess.example.com"]}}
TOLERATIONS = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
ODD_TEXT = 'a: "b" {{ c }} #\n♞ 🙂'
CUSTOM_KINDS = {
    "keda.sh/v1alpha1": ["ScaledObject", "TriggerAuthentication"],
    "monitoring.coreos.com/v1": ["ServiceMonitor", "PrometheusRule"],
}


def in_namespace(name):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


EVERY_OPTION = {
    "image": {"pullSecrets": ["registry"]},
    "everyPod": {"nodeSelector": {"pool": "cpu"}},
    "env": [{"name": "NOTE", "value": ODD_TEXT}],
    "actor": {"env": [{"name": "NOTE", "value": "own"}, {"name": "OMP_NUM_THREADS", "value": "3"}]},
    "inference": {"gpus": 1, "models": ["chess-mini"], "tolerations": TOLERATIONS},
    "serving": {"enabled": True, "models": ["chess-mini", "run@5"], "tlsSecret": "our-tls"},
    "trainer": {"nodes": 2, "gpus": 8, "tolerations": TOLERATIONS, "nodeSelector": {"pool": "gpu"}}
    | {"schedulerName": "gang", "podLabels": {"queue": "1"}, "podAnnotations": {"note": ODD_TEXT}},
    "submitters": [{"kind": "Group", "name": "research"}],
    "store": {"url": "s3://ours/runs/", "secret": "our-s3", "region": "eu-west-1"},
    "redis": {"secret": "our-redis"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "ours"}},
    "prometheusRule": {"enabled": True},
    "dashboardConfigMaps": {"enabled": True},
    "autoscaling": {"enabled": True, "redis": {"address": "redis.data:6379", "databaseIndex": 2}},
    "networkPolicy": {"admit": {"metrics": [in_namespace("monitoring")]}},
}


def pods_of(plane, namespace):
    """One of each component, with the templates of a run's."""
    templates = [each["template"] for each in plane.objects(namespace, "podtemplates").values()]
    pods = [*plane.objects(namespace, "pods").values(), *templates]
    return {pod["metadata"]["labels"][COMPONENT]: pod for pod in pods}


def container(pod):
    [only] = pod["spec"]["containers"]
    return only


def secrets_used(pod):
    references = [each.get("valueFrom", {}).get("secretKeyRef") for each in container(pod)["env"]]
    return {(each["name"], each["key"]) for each in references if each}


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "In" for each in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in expressions
    )


def mount_files(plane, pod, root):
    namespace = pod["metadata"]["namespace"]
    folders = {each["name"]: each["mountPath"] for each in container(pod)["volumeMounts"]}
    for volume in pod["spec"]["volumes"]:
        files = {}
        if "secret" in volume:
            files = plane.secret(namespace, volume["secret"]["secretName"])
        elif "configMap" in volume:
            files = plane.objects(namespace, "configmaps")[volume["configMap"]["name"]]["data"]
        (folder := root / folders[volume["name"]].lstrip("/")).mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)
