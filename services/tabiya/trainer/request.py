"""What a run is asked to be, and whether the store lets it start, resume or be shared."""

import logging
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from tabiya.core.errors import UserError
from tabiya.core.objects import Manifest, list_objects, read_manifest
from tabiya.core.registry import find
from tabiya.core.runs import (
    find_checkpoint,
    keeps_sessions,
    newest_checkpoint,
    open_run,
    run_prefix,
)
from tabiya.core.settings import OneOrMore, Settings, differences, fingerprint
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, find_dataset, open_dataset
from tabiya.data.feed import DatasetFeed
from tabiya.data.pools import WindowSpec
from tabiya.data.replay import OnlineSettings
from tabiya.data.selection import Selection, select_episodes
from tabiya.data.sharing import Sharing
from tabiya.data.windows import FeedPlan, StepFeed, WindowFeed
from tabiya.learn.build import window_of, with_defaults
from tabiya.learn.hardware import rank_and_world
from tabiya.learn.settings import ModelSpec, RunSettings, TrainSettings
from tabiya.trainer.parents import describe_parent, hash_language_model, list_parent_changes

log = logging.getLogger(__name__)

# These say how a step is computed, or how many there are, so they may change.
_FREE_SETTINGS = {"steps", "epochs", "micro_batch"}
_PARENT_KEYS = {"from", "from_sha256", "earlier_data"}
_MOST_INCOMPLETE = 0.9  # of the boards, for cloning


class TrainRequest(Settings):
    run: str
    settings: RunSettings
    data: OneOrMore = Field(default_factory=list)
    start_from: str | None = None  # a MODEL to fine-tune
    pretrain: TrainSettings | None = None  # if that model is the recipe's own pretraining
    first_stage: dict[str, Any] | None = None  # its origin, if [finetune] follows it
    from_actors: bool = False  # else an online run plays its own episodes
    spare_every: int | None = None  # these steps are not pruned until they are evaluated

    @property
    def title(self) -> str:
        return (
            "train" if find("objective", self.settings.spec.objective["name"]).acts else "pretrain"
        )

    @property
    def dataset_names(self) -> list[str]:
        """The names in `data`, without their selections."""
        return [source.partition(":")[0].strip() for source in self.data]

    @property
    def has_earlier_stage(self) -> bool:
        """Whether `start_from` is the output of the same recipe, which may not exist yet."""
        return bool(self.pretrain or self.first_stage)

    @property
    def last_checkpoint(self) -> str:
        return f"{self.run}@{self.settings.train.steps}"


def plan_training(
    store: Store, request: TrainRequest, pretraining: RunSettings | None = None
) -> list[TrainRequest]:
    """The runs to train in turn, with their steps counted. Mistakes are refused here."""
    check_data(store, request)
    request = count_steps(store, request)
    if not pretraining or request.start_from:
        describe(store, request)
        return [request]
    first = _earlier_request(store, pretraining_name(request.run), pretraining, request.data)
    return _in_turn(store, first, request.model_copy(update={"pretrain": first.settings.train}))


def plan_finetuning(
    store: Store, request: TrainRequest, first_settings: RunSettings, first_data: list[str]
) -> list[TrainRequest]:
    """The run that it starts from, which any other may share, and then the run itself."""
    first = _earlier_request(store, first_stage_name(request.run), first_settings, first_data)
    request = request.model_copy(update={"first_stage": _own_origin(store, first)})
    return _in_turn(store, first, count_steps(store, request))


def _in_turn(store: Store, first: TrainRequest, request: TrainRequest) -> list[TrainRequest]:
    request = request.model_copy(update={"start_from": first.last_checkpoint})
    check_resumable(store, request.run, _own_origin(store, request))
    at_hand = find_checkpoint(store, first.run, first.settings.train.steps)
    # A run that has begun no longer needs its pretraining, which may have been deleted.
    return [request] if newest_checkpoint(store, request.run) and not at_hand else [first, request]


def pretraining_name(run: str) -> str:
    """Return the name of the run that trains the [pretrain] stage of `run`."""
    return f"{run[:110]}-states"


def first_stage_name(run: str) -> str:
    return f"{run[:105]}-pretrained"


def _earlier_request(
    store: Store, name: str, settings: RunSettings, data: list[str]
) -> TrainRequest:
    request = count_steps(store, TrainRequest(run=name, settings=settings, data=data))
    if read_manifest(store, run_prefix(name)) and not _runs_like(store, request):
        mark = fingerprint(_own_origin(store, request))[:8]
        return request.model_copy(update={"run": f"{name}-{mark}"})
    return shared(store, request)


def count_steps(store: Store, request: TrainRequest) -> TrainRequest:
    if not request.settings.train.epochs:
        return request
    train = request.settings.train.for_samples(open_feed(store, request).epoch_rows)
    settings = request.settings.model_copy(update={"train": train})
    return request.model_copy(update={"settings": settings})


def open_feed(
    store: Store, request: TrainRequest, sharing: Sharing | None = None
) -> DatasetFeed | WindowFeed | StepFeed:
    spec, seed, train = request.settings.spec, request.settings.seed, request.settings.train
    if find("domain", spec.domain).decode_shard:
        dataset = one_dataset(store, request.data, spec.domain)
        samples = train.steps * train.batch_size
        return DatasetFeed(dataset, seed, train.window_shards, train.sample, sharing, samples)
    windows = window_of(spec)
    sampling = train.model_dump(include={"discount", "top_share", "shift", "rotate"})
    rank, world = rank_and_world()
    plan = FeedPlan(
        seed, train.steps, train.window_shards, **sampling, rank=rank, world=world, sharing=sharing
    )
    feed = WindowFeed(_selection(store, request), windows or WindowSpec(), plan)
    return feed if windows else StepFeed(feed)


def one_dataset(store: Store, sources: Sequence[str], domain: str) -> Dataset:
    if len(sources) > 1:  # one's test positions could be among another's training positions
        raise UserError(f"A {domain} model trains on one dataset. Label or import them together.")
    return open_dataset(store, sources[0], domain)


def _selection(store: Store, request: TrainRequest) -> Selection:
    spec = request.settings.spec
    selection = select_episodes(store, request.data, spec.domain)
    for dataset in selection.datasets.values():
        played = dataset.manifest.origin.get("environment", {})
        if spec.environment and played["options"] != spec.environment.options:
            raise UserError(
                f'"{dataset.name}" was recorded in {played["title"]}, and the recipe has another '
                "[environment]. Match it with --set."
            )
    return selection


def shared(store: Store, request: TrainRequest) -> TrainRequest:
    """The request under the name of a run that was asked to be the same, if there is one."""
    alike = _runs_like(store, request)
    if not alike or request.run in alike:
        return request
    log.info('Using the run "%s", which has the same settings and data', alike[0])
    return request.model_copy(update={"run": alike[0]})


def _runs_like(store: Store, request: TrainRequest) -> list[str]:
    origin, steps = _own_origin(store, request), request.settings.train.steps
    return [
        name
        for name, claim in list_objects(store, "runs").items()
        if _parts(claim.origin) == _parts(origin)  # another run's may not be installed
        and _locked(claim.origin) == _locked(origin)
        and _has_same_parent(store, name, claim, origin, request.run)
        and claim.origin["train"]["steps"] == _steps_asked(store, name) == steps
    ]


def _has_same_parent(
    store: Store, name: str, run_manifest: Manifest, origin: dict[str, Any], requested_name: str
) -> bool:
    """Return whether the run `name` starts from the weights that `origin` describes.

    A run that stores no hash of its parent is never shared under another name.
    """
    is_verifiable = "from_sha256" in run_manifest.origin or "from_sha256" not in origin
    if not is_verifiable and name != requested_name:
        return False
    return not list_parent_changes(store, name, run_manifest, origin)


def _parts(origin: dict[str, Any]) -> list[str]:
    return [origin["spec"][part]["name"] for part in ("model", "objective")]


def check_data(store: Store, request: TrainRequest) -> dict[str, Any] | None:
    """What the run's origin says of it."""
    spec = request.settings.spec
    if bool(request.data) == bool(request.settings.online):
        cure = "plays its own episodes. Leave out --data" if request.data else "needs --data DATA"
        raise UserError(f"A {spec.domain} recipe {cure}.")
    if not request.data:
        return None
    if not find("domain", spec.domain).decode_shard:
        return _selection(store, request).describe()
    dataset, objective = one_dataset(store, request.data, spec.domain), spec.objective["name"]
    if (usable := find("objective", objective).learns_from) and dataset.labels not in usable:
        raise UserError(
            f'The objective "{objective}" learns from {" or ".join(usable)}, and the labels of '
            f'"{dataset.name}" are: {dataset.labels}. Use other data, or the recipe chess-states.'
        )
    incomplete = dataset.summary.get("boards_incomplete", 0)
    boards = dataset.rows("train") + dataset.rows("validation")
    if find("objective", objective).needs_oracle and incomplete > _MOST_INCOMPLETE * boards:
        raise UserError(
            f'"{objective}" learns the best move, which is unknown on the {incomplete:,} boards of '
            f'"{dataset.name}" that have moves missing. Import behavioral_cloning files for it.'
        )
    return {"name": dataset.name, "content": dataset.content_id}


def describe(store: Store, request: TrainRequest) -> dict[str, Any]:
    """The run's origin. Raises if its inputs are missing or do not go together."""
    if request.start_from == request.run:
        raise UserError(f'"{request.run}" cannot start from its own name. Give another --name.')
    origin = _own_origin(store, request)
    if request.start_from and request.has_earlier_stage:
        if begun := newest_checkpoint(store, request.run):
            stored = begun.manifest.origin
            origin |= {key: stored[key] for key in stored.keys() & _PARENT_KEYS}
        else:
            origin |= describe_parent(store, request.start_from)
    check_resumable(store, request.run, origin)
    return origin


def check_resumable(store: Store, run: str, origin: dict[str, Any]) -> None:
    """What `origin` leaves out, such as data that is not made yet, is not compared."""
    claim = read_manifest(store, run_prefix(run))
    if not claim:
        return
    changes = list(differences(_locked(claim.origin), _locked(claim.origin | origin)))
    changes += list_parent_changes(store, run, claim, origin)
    steps = _steps_asked(store, run)
    if not origin["train"]["epochs"] and origin["train"]["steps"] < steps:
        changes.append(f"train.steps was {steps}, and can only rise")
    refuse_changes(run, changes)


def refuse_changes(run: str, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f'The run "{run}" cannot resume with changes: {"; ".join(changes)}. '
            "Undo them, use another name (--name, or NAME= with make), "
            f"or run `tabiya delete {run}`."
        )


def _own_origin(store: Store, request: TrainRequest) -> dict[str, Any]:
    origin = request.settings.model_dump()
    origin |= {
        "data": check_data(store, request),
        "data_origin": _find_data_origin(store, request),
        "keeps_sessions": keeps_sessions(origin["spec"]),
        "language_model_hash": hash_language_model(request.settings.spec),
        "from": request.start_from,
        "pretrain": request.pretrain and request.pretrain.model_dump(exclude={"micro_batch"}),
        "first_stage": request.first_stage,
        "earlier_data": [],
    }
    if request.start_from and not request.has_earlier_stage:
        origin |= describe_parent(store, request.start_from)
    return origin


def _find_data_origin(store: Store, request: TrainRequest) -> dict[str, Any] | None:
    """Return the settings and inputs that made the run's first dataset."""
    dataset = request.data and find_dataset(store, request.dataset_names[0])
    return dataset.manifest.origin if dataset else None


def _steps_asked(store: Store, run: str) -> int:
    newest = newest_checkpoint(store, run)
    return (newest.manifest if newest else open_run(store, run)).origin["train"]["steps"]


def _locked(origin: dict[str, Any]) -> dict[str, Any]:
    """What may not change when a run resumes, under the names that a recipe uses."""
    # A setting that a stored run lacks has its default.
    compares = find("objective", origin["spec"]["objective"]["name"]).compares_samples
    free = _FREE_SETTINGS - {"micro_batch"} if compares else _FREE_SETTINGS
    train = TrainSettings.model_construct(**origin["train"]).model_dump(exclude=free)
    # Their settings count, whichever run had them.
    pretrain, first = origin.get("pretrain"), origin.get("first_stage")
    return {
        "seed": origin["seed"],
        **with_defaults(ModelSpec(**origin["spec"])).model_dump(),
        "train": train,
        "online": origin["online"]
        and OnlineSettings.model_construct(**origin["online"]).model_dump(),
        "data": origin["data"] and origin["data"]["content"],
        "pretrain": pretrain and TrainSettings.model_construct(**pretrain).model_dump(),
        "first_stage": first and _locked(first) | {"steps": first["train"]["steps"]},
    }
