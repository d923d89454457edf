"""Evaluates a model without a broker, with the same jobs that the evaluator service does."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import chess

from tabiya.core.errors import UserError
from tabiya.core.jobs import Job
from tabiya.core.parallel import in_processes
from tabiya.core.policy import Observation, Policy
from tabiya.core.progress import Progress
from tabiya.core.runs import Checkpoint, is_plain, keeps_sessions, open_run
from tabiya.core.settings import parse
from tabiya.core.store import Store, open_store
from tabiya.core.worker import Output, store_output
from tabiya.data.datasets import open_dataset
from tabiya.domains.chess.suites import read_suite
from tabiya.evaluator.service import (
    EvaluateSettings,
    Evaluator,
    boards_job,
    episodes_job,
    load_puzzles,
    merge,
    puzzles_job,
    training_data,
)
from tabiya.evaluator.states import scored_parts
from tabiya.runner.policies import open_policy

_MOST_PLAYERS = 8  # each has its own copy of the model, on the GPU if there is one


def evaluate_model(
    store: Store,
    name: str,
    server: str | None,
    data: str | None,
    split: Any,
    puzzle_file: str | None,
    limit: int | None,
    episodes: int | None,
    seed: int,
    play: dict[str, Any] | None = None,
    suite: str | None = None,
) -> dict[str, Any]:
    """The results on a checkpoint are also stored with its run, for its report.

    `play` has the keys of [evaluate] that say how episodes are played.
    """
    settings = parse(EvaluateSettings, (play or {}) | {"episodes": episodes or 1}, "evaluate")
    sampling = settings.sampling()
    for_atari = settings.games or settings.baselines or settings.max_episode_steps
    if not (data or puzzle_file or suite or episodes):
        raise UserError(
            "Say what to evaluate on: --data DATA, --puzzles FILE, --suite FILE or --episodes N."
        )
    problems = load_puzzles(suite, limit, read_suite) if suite else []
    dataset = open_dataset(store, data, "chess") if data else None
    puzzles = load_puzzles(puzzle_file, limit) if puzzle_file else []
    with open_policy(store, name, server) as (policy, model, origin):
        trained_on = training_data(origin) if origin else ["unknown"]
        if episodes and server and (run := name.partition("@")[0]) in store.children("runs"):
            origin = open_run(store, run).origin
        spec: Any = origin and origin["spec"]
        if episodes and (not spec or spec["domain"] == "atari"):
            return _score_games(store, policy, model, server, origin, settings, seed)
        if for_atari or (sampling and not (spec and keeps_sessions(spec))):
            raise UserError(
                "Those options are for the --episodes of a model that plays in sessions."
            )
        jobs, total = [], len(puzzles) + len(problems)
        if dataset:
            plain = is_plain(origin) if origin else not _acts(policy)
            jobs.append(boards_job(model, trained_on, dataset, split, limit, plain))
            sizes = map(dataset.rows, scored_parts(dataset, split) if plain else [split])
            total += sum(min(size, limit or size) for size in sizes)
        if puzzle_file:
            jobs.append(puzzles_job(model, trained_on, puzzle_file, puzzles))
        if suite:
            jobs.append(puzzles_job(model, trained_on, suite, problems, "suite"))
        if episodes:
            jobs.append(episodes_job(model, spec, episodes, seed, sampling=sampling))
            total += episodes
        return merge(_do_jobs(store, policy, model, jobs, total))


def _score_games(
    store: Store,
    policy: Policy,
    model: Checkpoint | str,
    server: str | None,
    origin: dict[str, Any] | None,
    settings: EvaluateSettings,
    seed: int,
) -> dict[str, Any]:
    from tabiya.runner.games import score_games  # chess does without the emulator

    def do_jobs(jobs: list[Job]) -> list[dict[str, Any]]:
        # An online run may prune its checkpoint before another process has read it.
        if len({job.arguments["game"] for job in jobs}) == 1 or (origin and origin.get("online")):
            return _do_jobs(store, policy, model, jobs, len(jobs) * settings.episodes)
        results, name = [], model.name if isinstance(model, Checkpoint) else model
        # The emulator holds Python's lock, so games are played in processes.
        outputs = in_processes(
            partial(_do_apart, store.url, name, server), jobs, min(len(jobs), _MOST_PLAYERS)
        )
        with Progress("evaluate", "done", len(jobs) * settings.episodes) as progress:
            for job, output in zip(jobs, outputs, strict=True):
                results.append(_kept(store, model, job, output))
                progress.advance(settings.episodes)
        return results

    return merge([score_games(store, model, origin, settings, seed, do_jobs)])


def _do_apart(url: str, name: str, server: str | None, job: Job) -> Output:
    with ExitStack() as stack:
        store = open_store(url)
        opening = open_policy(store, name, server)
        evaluator = Evaluator(store, lambda *_: stack.enter_context(opening).policy)
        return evaluator.tasks[job.task](**job.arguments)


def _do_jobs(
    store: Store, policy: Policy, model: Checkpoint | str, jobs: list[Job], total: int
) -> list[dict[str, Any]]:
    with Progress("evaluate", "done", total) as progress:
        tasks = Evaluator(store, lambda *_: policy, progress.advance).tasks
        return [_kept(store, model, job, tasks[job.task](**job.arguments)) for job in jobs]


def _kept(store: Store, model: Checkpoint | str, job: Job, output: Output) -> dict[str, Any]:
    if isinstance(model, Checkpoint):
        store_output(store, job, output)
    return output.details


def _acts(policy: Policy) -> bool:
    return bool(policy.act([Observation(chess.STARTING_FEN)], distributions=True)[0].action)
