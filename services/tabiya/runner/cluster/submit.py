"""Starts a run on Kubernetes."""

import logging
from functools import cache

from tabiya.core.cluster import Cluster, ConflictError, Object
from tabiya.core.errors import NotFoundError, TabiyaError, UserError
from tabiya.core.files import user_path
from tabiya.core.runs import open_model
from tabiya.core.stack import STANDING
from tabiya.core.store import ON_CLUSTER, Store
from tabiya.core.uploads import upload
from tabiya.data.datasets import open_dataset
from tabiya.runner.cluster.jobs import (
    JOB_NAME,
    JOB_UID,
    container_of,
    has_ended,
    new_job,
    slug,
)
from tabiya.runner.cluster.runs import store_of
from tabiya.runner.cluster.submission import Submission, pack
from tabiya.runner.recipe import Recipe
from tabiya.runner.services import SUBMISSION
from tabiya.runner.sweep import Study

log = logging.getLogger(__name__)

# A runner that says why it failed is not started again. One that is killed or evicted is, but not
# for ever: it may be what runs its node out of memory.
_OWN_FAILURES = {"operator": "In", "values": [TabiyaError.exit_code, UserError.exit_code]}
_RETRIES = {
    "backoffLimit": 20,
    "podReplacementPolicy": "Failed",  # never two runners at once
    "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": _OWN_FAILURES}]},
}


def submit(
    cluster: Cluster,
    work: Recipe | Study,
    run: str,
    image: str | None,
    nodes: int | None,
    gpus: int | None,
) -> dict[str, object]:
    """The Job needs nothing more from this machine. A run that has ended or failed resumes."""
    trainer = cluster.installed("podtemplates", "tabiya-trainer")
    usual = trainer["metadata"]["annotations"]
    asked_for_ranks = max(nodes or 1, gpus or 1) > 1
    nodes = nodes or int(usual["tabiya/nodes"])
    gpus = int(usual["tabiya/gpus"]) if gpus is None else gpus
    if gpus and ":cpu-" in (image or trainer["template"]["spec"]["containers"][0]["image"]):
        raise UserError("The image has no CUDA. Run `make deploy CUDA=1`, or give --gpus 0.")
    earlier = cluster.get("jobs", _runner_name(run))
    if earlier and not has_ended(earlier):
        raise _under_way(run, cluster)
    if not image:  # else it may have parts that this machine lacks
        recipes = [work] if isinstance(work, Recipe) else [each.recipe for each in work.variants]
        for recipe in recipes:
            _check(recipe, nodes * max(gpus, 1))
        if asked_for_ranks and all(recipe.run_settings().online for recipe in recipes):
            raise UserError("An online run trains on one rank. Leave out --nodes and --gpus.")
    store = cache(lambda: store_of(cluster))
    try:
        store()
    except TabiyaError as error:  # a run with no files needs no way to it from here
        log.warning("The recipe is not checked against the store. %s", error)
    else:
        if isinstance(work, Recipe):
            _check_against(store(), work, run, deeply=not image)
    packed, files = pack(work, lambda file: upload(store(), file))
    submission = Submission(run=run, work=packed, files=files, image=image, nodes=nodes, gpus=gpus)
    job = _runner_job(cluster, submission)
    if earlier:
        cluster.delete("jobs", _runner_name(run))
    try:
        cluster.create("jobs", job)
    except ConflictError:
        raise _under_way(run, cluster) from None
    where = {"run": run, "namespace": cluster.namespace, "job": _runner_name(run)}
    return where | {"nodes": nodes, "gpus": gpus, "files": files}


def _check(recipe: Recipe, ranks: int) -> None:
    if (folder := recipe.model.get("language_model")) and user_path(str(folder)).is_dir():
        raise UserError(
            f"The cluster cannot see {folder}. Name a model on the hub, or one in your --image."
        )
    settings = recipe.run_settings()
    if not settings.online and settings.train.batch_size < ranks:
        raise UserError(f"train.batch_size must be at least the number of ranks, {ranks}.")
    if recipe.first_stage:
        _check(recipe.first_stage, ranks)


def _check_against(store: Store, recipe: Recipe, run: str, deeply: bool) -> None:
    opponents = recipe.arena.opponents if recipe.arena else []
    models = [name for name in opponents if ":" not in name and name not in ("random", "stockfish")]
    try:
        for source in [*recipe.data, *(recipe.first_stage.data if recipe.first_stage else [])]:
            open_dataset(store, source.partition(":")[0].strip())
        for model in filter(None, [recipe.start_from, *models]):
            open_model(store, model)
    except NotFoundError as error:
        raise UserError(
            f"{error} The cluster has only its own datasets and runs. Give a model as an exported "
            f"file, and `import` or `label` data with TABIYA_STORE={store.url}."
        ) from None
    if deeply:
        from tabiya.trainer.request import check_resumable  # imports torch

        check_resumable(store, run, recipe.run_settings().model_dump())


def _under_way(run: str, cluster: Cluster) -> UserError:
    return UserError(
        f'The run "{run}" is under way. Wait for it, use another --name, '
        f"or run `tabiya cancel {run} -n {cluster.namespace}`."
    )


def _runner_name(run: str) -> str:
    return f"{slug(run)}-run"


def _runner_job(cluster: Cluster, submission: Submission) -> Object:
    template, run = cluster.installed("podtemplates", "tabiya-runner"), submission.run
    args = ["tabiya", "submitted"]
    job = new_job(template, _runner_name(run), run, submission.image, args, **_RETRIES)
    values = {SUBMISSION: submission.encode(), STANDING: "1"}
    values |= dict.fromkeys(["TABIYA_NAMESPACE", ON_CLUSTER], cluster.namespace)
    environment = container_of(job).setdefault("env", [])
    environment += [{"name": name, "value": value} for name, value in values.items()]
    for name, label in {"TABIYA_JOB": JOB_NAME, "TABIYA_JOB_UID": JOB_UID}.items():
        source = {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}
        environment.append({"name": name, "valueFrom": source})
    return job
