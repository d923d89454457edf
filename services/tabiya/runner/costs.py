"""What a recipe or a study would cost from nothing. It starts no service and stores nothing."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import chess
import numpy as np

from tabiya.arena.tournament import ArenaSettings
from tabiya.core.inputs import expand_sources, read_lines
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.data.datasets import SPLITS
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.chess.encoding import encode_states
from tabiya.domains.chess.engine import MOVES_A_BOARD
from tabiya.domains.chess.sources import FEN_START, SUFFIXES
from tabiya.labeller.settings import LabelSettings
from tabiya.learn.flops import model_cost
from tabiya.learn.settings import ModelSpec, RunSettings
from tabiya.runner.collecting import plan_collection
from tabiya.runner.recipe import Recipe
from tabiya.runner.sweep import Study
from tabiya.trainer.request import one_dataset

_BOARDS_A_GAME = 60  # the paper's 600,000 games have 1.1 billion moves to label
_WITH_SIDE_LINES = 2.4
_BYTES_A_MOVE = 3
_BYTES_A_FRAME = 210
Stage = dict[str, Any]


class _Size(NamedTuple):
    boards: int
    moves: int
    train_share: float


def estimate_costs(store: Store, loaded: Recipe | Study, name: str) -> dict[str, Any]:
    """Sizes are None where they depend on input that cannot be read ahead, such as a URL."""
    recipes = {name: loaded} if isinstance(loaded, Recipe) else _variants(loaded, name)
    shared: dict[str, Stage] = {}
    for run, recipe in recipes.items():
        for inputs, stage in _stages(store, recipe):
            shared.setdefault(fingerprint(inputs), stage | {"run": run})
    stages = list(shared.values())
    if loaded.arena:
        stages.append(_arena(len(recipes), loaded.arena) | {"run": name})
    totals = {
        key: None if None in values else sum(values)
        for key in ("boards", "moves", "bytes", "core_hours", "flops")
        for values in [[stage[key] for stage in stages if key in stage]]
    }
    return {"run": name, "stages": stages, **totals}


def _variants(study: Study, name: str) -> dict[str, Recipe]:
    return {variant.run_name(name): variant.recipe for variant in study.variants}


def _stages(store: Store, recipe: Recipe) -> Iterator[tuple[Any, Stage]]:
    """Each stage, after all that it depends on."""
    settings, size = recipe.run_settings(), None
    earlier = list(_stages(store, recipe.first_stage))[:-1] if recipe.first_stage else []
    yield from earlier
    inputs: list[Any] = [recipe.data or recipe.label.model_dump()]
    if recipe.is_recorded:
        inputs = [recipe.data or [recipe.collect, recipe.environment]]
        if not recipe.data and recipe.collect is not None:
            yield inputs, _recording(recipe)
    elif recipe.data:
        dataset = one_dataset(store, recipe.data, recipe.domain)
        boards = max(1, sum(map(dataset.rows, SPLITS)))
        size = _Size(boards, dataset.summary["moves"], dataset.rows("train") / boards)
    elif not settings.online:
        size = _labelled_size(recipe.label)
        yield inputs, _labelling(recipe.label, size)
    inputs = [*inputs, recipe.select, [each for each, _ in earlier]]
    runs = {"pretrain": recipe.pretraining(settings), "train": settings}
    for title, run in (runs | {"clone": recipe.cloning(settings)}).items():
        if run:
            inputs = [*inputs, run.model_dump()]
            yield inputs, {"stage": title} | _training(run, size)
    yield [*inputs, recipe.evaluate.model_dump()], {"stage": "evaluate"}


def _recording(recipe: Recipe) -> Stage:
    plan = plan_collection(recipe.collection(recipe.seed))
    if plan.environment:
        return {"stage": "collect", "episodes": plan.settings.episodes}
    own = plan.settings
    frames = len(own.games) * own.runs * (own.steps + own.expert_steps)
    return {"stage": "collect", "frames": frames, "bytes": frames * _BYTES_A_FRAME}


def _labelled_size(label: LabelSettings) -> _Size | None:
    """At most, since repeated positions may be dropped."""
    games, boards = label.max_games or math.inf, label.boards or math.inf
    if isinstance(label.games, int):
        games = min(games, label.games)
    elif label.games and (sources := _files(label.games)):
        boards = _count_boards(sources, min(boards, games * _BOARDS_A_GAME))
    if (boards := min(boards, games * _BOARDS_A_GAME)) == math.inf:
        return None
    boards *= _WITH_SIDE_LINES if label.side_lines else 1
    return _Size(int(boards), round(boards * MOVES_A_BOARD), 1 - 2 / label.hold_out_every)


def _files(games: list[str]) -> list[str]:
    """None of them, if any is a URL or a pipe."""
    sources = expand_sources(games, SUFFIXES)
    return sources if all(Path(source).is_file() for source in sources) else []


def _count_boards(sources: list[str], most: float) -> float:
    """By lines: playing the games through would take minutes."""
    count = 0
    for line in chain.from_iterable(map(read_lines, sources)):
        count += _BOARDS_A_GAME if line.startswith("[Event ") else bool(FEN_START.match(line))
        if count >= most:
            return most
    return count or most


def _labelling(label: LabelSettings, size: _Size | None) -> Stage:
    return {
        "stage": "label",
        "boards": size and size.boards,
        "moves": size and size.moves,
        "bytes": size and size.moves * _BYTES_A_MOVE,
        "core_hours": size and size.boards * label.budget.board_seconds / 3600,
    }


def _training(settings: RunSettings, size: _Size | None) -> Stage:
    train = settings.train
    by_board = train.sample == "state" and settings.spec.domain == "chess"
    parameters, flops = _model_cost(settings.spec.model_dump_json(), by_board)
    if size:
        train = train.for_samples(
            round(size.train_share * (size.boards if by_board else size.moves))
        )
    samples = None if train.epochs else train.steps * train.batch_size
    return {
        "parameters": parameters,
        "steps": samples and train.steps,
        "samples": samples,
        "flops": samples and samples * flops,
    }


@cache  # a study's runs share a few models
def _model_cost(spec_json: str, by_board: bool) -> tuple[int, float]:
    spec = ModelSpec.model_validate_json(spec_json)
    if environment := spec.environment:
        states = np.zeros((1, *environment.shape), environment.dtype)
    elif spec.domain == "atari":
        states = np.zeros((1, *SHAPE), np.uint8)
    else:
        states = encode_states([chess.STARTING_FEN])
    return model_cost(spec, states, MOVES_A_BOARD if by_board else 1)


def _arena(agents: int, settings: ArenaSettings) -> Stage:
    return {"stage": "arena", "games": settings.games_among(agents + len(settings.opponents))}
