"""Scores an Atari model beside its baselines: one job for each player and game."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from tabiya.core.errors import UserError
from tabiya.core.jobs import Job
from tabiya.core.runs import Checkpoint, aims_for_returns, games_of, results_folder
from tabiya.core.store import Store
from tabiya.core.worker import store_newest
from tabiya.data.selection import select_episodes
from tabiya.domains.atari.games import MAX_EPISODE_STEPS, minimal_actions, require_games
from tabiya.evaluator.scores import Played, demonstrations, score_table
from tabiya.evaluator.service import EvaluateSettings, baseline_job, game_job

log = logging.getLogger(__name__)


def playable(names: Sequence[str]) -> list[str]:
    """As the emulator names them. One that it cannot play is refused."""
    games = require_games(names)
    for game in games:
        minimal_actions(game)
    return games


def score_games(
    store: Store,
    model: Checkpoint | str,
    origin: dict[str, Any] | None,
    settings: EvaluateSettings,
    seed: int,
    do_jobs: Callable[[list[Job]], Iterable[dict[str, Any]]],
    cloning: Checkpoint | None = None,
) -> dict[str, Any]:
    """The table is stored with a checkpoint's run. `origin` is None if it is not known."""
    games = playable(settings.games or (games_of(origin) if origin else []))
    if not games:
        raise UserError(
            "This store does not have the run, so what its model plays is not known. "
            "Set TABIYA_STORE to the server's, or for Atari give --games."
        )
    rules = {"episodes": settings.episodes, "seed": seed}
    rules["max_steps"] = settings.max_episode_steps or MAX_EPISODE_STEPS
    sampling, stored = settings.sampling(), isinstance(model, Checkpoint)
    players: dict[str, tuple[Checkpoint | str, dict[str, Any]]] = {
        "model": (model, {"sampling": sampling, "film": stored})
    }
    if settings.baselines and (not origin or aims_for_returns(origin["spec"])):
        players["kappa=0"] = model, {"sampling": sampling | {"sampler": "kappa", "kappa": 0}}
    if cloning:
        players["cloning"] = cloning, {"sampling": sampling}
    jobs = {
        (name, game): game_job(owner, game=game, **rules, **how)
        for name, (owner, how) in players.items()
        for game in games
    }
    for name, game in product(["constant"] * settings.baselines + ["random"], games):
        jobs[name, game] = baseline_job(name, game=game, **rules)
    played: dict[str, Any] = defaultdict(dict)
    for (name, game), result in zip(jobs, do_jobs(list(jobs.values())), strict=True):
        played[name][game] = result
    table = score_table(played | _demonstrated(store, origin), seed)
    names = {"model": model.name if isinstance(model, Checkpoint) else model}
    record = names | rules | {"sampling": sampling, "baselines": settings.baselines} | table
    if isinstance(model, Checkpoint):
        films = {game: jobs["model", game].prefix for game in games}
        about = {"films": films, "cloning": cloning and cloning.name}
        about["weights_sha256"] = model.weights_sha256
        store_newest(store, results_folder(model.run), "scores", record | about)
    return record


def _demonstrated(store: Store, origin: dict[str, Any] | None) -> dict[str, Played]:
    if origin and not origin["data"]:
        return {}
    try:
        selection = origin and select_episodes(store, origin["data"]["sources"], "atari")
    except UserError:
        selection = None
    if origin and selection and selection.content_id == origin["data"]["content"]:
        return demonstrations(selection.index)
    log.info("The model's data is not in this store, so it is not compared with it")
    return {}
