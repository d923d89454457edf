"""The evaluator: jobs that measure one checkpoint, with its moves from the inference server."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.metadata import version
from itertools import islice
from typing import Any

from prometheus_client import Counter
from pydantic import Field

from tabiya.core.code_hash import compute_code_hash
from tabiya.core.domain import Environment
from tabiya.core.errors import UserError
from tabiya.core.inputs import display_name
from tabiya.core.jobs import Job, new_job
from tabiya.core.policy import Policy
from tabiya.core.registry import find
from tabiya.core.remote import RemotePolicy, worker_client
from tabiya.core.runs import Checkpoint, curve_prefix, keeps_sessions, results_folder
from tabiya.core.sampling import SamplingSettings
from tabiya.core.settings import Names, Settings, parse
from tabiya.core.store import Store
from tabiya.core.streams import Broker
from tabiya.core.worker import Output, work
from tabiya.data.datasets import Dataset, Split, list_datasets, open_dataset
from tabiya.domains.chess.puzzles import Puzzle, read_puzzles
from tabiya.domains.chess.suites import Problem
from tabiya.evaluator.episodes import evaluate_episodes
from tabiya.evaluator.evaluate import evaluate_boards, evaluate_puzzles, evaluate_suite
from tabiya.evaluator.states import evaluate_states

ROLE = "evaluator"
MAX_PUZZLES = 200_000
MAX_EPISODES = 1_000_000
_MAIN_KEYS = ("action_accuracy", "puzzles", "puzzle_accuracy", "mean_return", "iqm")
_FOR_THE_REPORT = ("examples", "likelihoods", "limit", "picture", "on_curve")
POSITIONS = Counter("tabiya_evaluated", "Boards, puzzles and episodes evaluated")


class EvaluateSettings(Settings):
    validation_boards: int = Field(default=2000, ge=1)  # at each checkpoint, for the learning curve
    test_boards: int | None = Field(default=None, ge=1)  # at the end; all of them by default
    puzzles: str | None = None  # a Lichess CSV; its positions are kept out of the data
    max_puzzles: int | None = Field(default=None, ge=1, le=MAX_PUZZLES)
    episodes: int = Field(default=1000, ge=1, le=MAX_EPISODES)  # at the end; of each game
    curve_episodes: int = Field(default=200, ge=1, le=MAX_EPISODES)
    curve_points: int = Field(default=20, ge=1)  # at most
    # For a model that plays in sessions, in place of its objective's own:
    sampler: str | None = None
    kappa: float | None = None
    temperature: float | None = None
    # For Atari:
    games: Names = Field(default_factory=list)  # by default, those of the model's data
    max_episode_steps: int | None = Field(default=None, ge=1, le=27_000)
    baselines: bool = False  # also κ = 0, and the best constant action
    cloning: bool = False  # also the same model without returns, trained beside it

    def sampling(self) -> dict[str, Any]:
        own = self.model_dump(include=set(SamplingSettings.model_fields), exclude_none=True)
        parse(SamplingSettings, own, "evaluate")
        return own


def load_puzzles(
    source: str, limit: int | None, read: Callable[[str], Iterable[Any]] = read_puzzles
) -> list[Any]:
    """Or with another reader, a suite's problems."""
    puzzles = list(islice(read(source), limit or MAX_PUZZLES + 1))
    if not puzzles:
        raise UserError(f"{display_name(source)} has no position. Check the file.")
    if len(puzzles) > MAX_PUZZLES:
        raise UserError(
            f"{display_name(source)} has over {MAX_PUZZLES:,} puzzles. Take the first of them "
            "with --limit, or with evaluate.max_puzzles in a recipe."
        )
    return puzzles


def training_data(origin: dict[str, Any]) -> list[str]:
    """The content ids of all that a model, or one that it was fine-tuned from, has seen."""
    datasets = filter(None, (*origin["earlier_data"], origin["data"]))
    return list(dict.fromkeys(data["content"] for data in datasets))


def _folder(model: Checkpoint | str) -> str:
    return results_folder(model.run) if isinstance(model, Checkpoint) else "unsaved"


def _job(task: str, model: Checkpoint | str, **arguments: Any) -> Job:
    """Return a job whose key covers the model's weights and the code that evaluates them."""
    arguments["code_hash"] = compute_code_hash()
    if isinstance(model, Checkpoint):
        arguments["weights_sha256"] = model.weights_sha256
    name = model.name if isinstance(model, Checkpoint) else model
    return new_job(ROLE, task, _folder(model), model=name, **arguments)


def boards_job(
    model: Checkpoint | str,
    trained_on: list[str],
    dataset: Dataset,
    split: Split,
    limit: int | None,
    plain: bool = False,
) -> Job:
    """`plain` if the model is a plain state model."""
    data: dict[str, Any] = {"name": dataset.name, "content": dataset.content_id}
    if plain:
        data["played"] = dataset.rows("played")  # which the content id leaves out
    task = "states" if plain else "boards"
    return _job(task, model, trained_on=trained_on, data=data, split=split, limit=limit)


def puzzles_job(
    model: Checkpoint | str,
    trained_on: list[str],
    source: str,
    puzzles: Sequence[Any],
    task: str = "puzzles",
) -> Job:
    # The puzzles travel in the job, because a worker may not see the user's file.
    return _job(task, model, trained_on=trained_on, source=display_name(source), puzzles=puzzles)


def episodes_job(
    model: Checkpoint | str,
    spec: dict[str, Any],
    episodes: int,
    seed: int,
    on_curve: bool = False,
    sampling: dict[str, Any] | None = None,
) -> Job:
    if not spec["environment"]:
        raise UserError(f"A {spec['domain']} model plays no episodes. Use --data or --puzzles.")
    logs = model.manifest.details["logs"] if isinstance(model, Checkpoint) else None
    # The checkpoint may be pruned, so its last log stays with the result.
    training: dict[str, Any] = {
        "training": logs[-1] if logs else {"frames": 0},
        "on_curve": on_curve,
    }
    if keeps_sessions(spec):
        training["sampling"] = sampling or {}
    job = _job("episodes", model, spec=spec, episodes=episodes, seed=seed, about=training)
    if on_curve and isinstance(model, Checkpoint):
        return job._replace(prefix=curve_prefix(model.run, model.step))
    return job


def game_job(model: Checkpoint | str, **arguments: Any) -> Job:
    return _job("game", model, **arguments)


def baseline_job(baseline: str, **arguments: Any) -> Job:
    """All models share it, since it plays alike beside each."""
    folder = f"baselines/ale-py-{version('ale-py')}"
    arguments["code_hash"] = compute_code_hash()
    return new_job(ROLE, "game", folder, model="", baseline=baseline, **arguments)


class Evaluator:
    def __init__(
        self,
        store: Store,
        get_policy: Callable[[str, str], Policy],
        advance: Callable[[int], None] = POSITIONS.inc,
    ) -> None:
        """`get_policy` takes a model's name and the hash of its weights, if that is known."""
        self.store, self.get_policy, self.advance = store, get_policy, advance
        tasks: dict[str, Callable[..., Output]] = {
            "boards": partial(self.boards, evaluate_boards),
            "states": partial(self.boards, evaluate_states),
            "puzzles": partial(self.puzzles, evaluate_puzzles, Puzzle._make),
            "suite": partial(self.puzzles, evaluate_suite, Problem._make),
            "episodes": self.episodes,
            "game": self.game,
        }
        self.tasks = {name: partial(self._run_task, task) for name, task in tasks.items()}

    def _run_task(
        self,
        task: Callable[..., Output],
        model: str,
        weights_sha256: str = "",
        code_hash: str = "",  # it is only a part of the job's key
        **arguments: Any,
    ) -> Output:
        """Run `task` with the model's policy or the job's baseline, and record the weights."""
        player = arguments.pop("baseline", None) or self.get_policy(model, weights_sha256)
        output = task(player, model, **arguments)
        if weights_sha256 and "model" in output.details:
            output.details["weights_sha256"] = weights_sha256
        return output

    def boards(
        self,
        measure: Callable[..., dict[str, Any]],
        policy: Policy,
        model: str,
        trained_on: list[str],
        data: dict[str, Any],
        split: Split,
        limit: int | None,
    ) -> Output:
        dataset = open_dataset(self.store, data["name"])
        if dataset.content_id != data["content"]:
            raise UserError(f'The dataset "{dataset.name}" was replaced. Run the command again.')
        # A curve has many points, and its own dataset's splits are apart by construction.
        on_curve = split == "validation" and trained_on == [dataset.content_id]
        seen, overlap_fields = ([], {}) if on_curve else self._find_training_data(trained_on)
        metrics = measure(policy, dataset, split, limit, seen, self.advance)
        return Output({"model": model, "limit": limit} | metrics | overlap_fields)

    def puzzles(
        self,
        measure: Callable[..., dict[str, Any]],
        make: Callable[[Any], Any],
        policy: Policy,
        model: str,
        trained_on: list[str],
        source: str,
        puzzles: list[Any],
    ) -> Output:
        seen, overlap_fields = self._find_training_data(trained_on)
        metrics = measure(policy, list(map(make, puzzles)), seen, self.advance)
        return Output({"model": model, "source": source} | metrics | overlap_fields)

    def episodes(
        self,
        policy: Policy,
        model: str,
        spec: dict[str, Any],
        episodes: int,
        seed: int,
        about: dict[str, Any],
    ) -> Output:
        environment = Environment(**spec["environment"])
        sampling, illustrate = about.get("sampling"), find("domain", spec["domain"]).illustrate
        metrics = evaluate_episodes(policy, environment, episodes, seed, self.advance, sampling)
        if illustrate and not about["on_curve"] and sampling is None:
            metrics["picture"] = illustrate(policy, environment)
        return Output({"model": model} | about | metrics)

    def game(self, player: Policy | str, model: str, **rules: Any) -> Output:
        from tabiya.evaluator.games import play_game  # others start without the emulator

        return play_game(player, **rules, advance=self.advance)

    def _find_training_data(
        self, content_ids: list[str]
    ) -> tuple[list[Dataset] | None, dict[str, int]]:
        """Return the stored datasets among `content_ids`, and a result field counting the rest.

        The list is None if the store has none of them.
        """
        stored = {dataset.content_id: dataset for dataset in list_datasets(self.store)}
        datasets = [stored[content_id] for content_id in content_ids if content_id in stored]
        missing_count = len(content_ids) - len(datasets)
        if missing_count and not datasets:
            return None, {}
        return datasets, {"training_datasets_missing": missing_count} if missing_count else {}


def merge(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One flat record of a model's metrics. The main keys are None where not measured."""
    merged: dict[str, Any] = dict.fromkeys(_MAIN_KEYS)
    intervals: dict[str, Any] = {}
    for result in results:
        merged |= {key: value for key, value in result.items() if key not in _FOR_THE_REPORT}
        intervals |= result["intervals"]
    return merged | {"intervals": intervals}


def main(broker: Broker, store: Store) -> None:
    with worker_client() as client:
        evaluator = Evaluator(
            store, lambda model, sha256: RemotePolicy(client, model, weights_sha256=sha256)
        )
        work(ROLE, evaluator.tasks, broker, store)
