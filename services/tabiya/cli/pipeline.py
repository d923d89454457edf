"""Commands that make things: run, label, collect and train."""

import json
from typing import Annotated

from typer import Argument, Option, Typer

from tabiya.cli.options import Assignments, Gpus, Json, RecipeName, RunName, Seed, Workers
from tabiya.cli.printing import costs_text, emit, episodes_text, label_text, run_text
from tabiya.core.store import check_name, open_store

commands = Typer()


@commands.command()
def run(
    recipe: RecipeName,
    name: RunName = None,
    assignments: Assignments = None,
    workers: Workers = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only print the stages, data size and compute.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run all of a recipe's stages, or all of a study's runs. Run again, it resumes."""
    from tabiya.runner.recipe_files import recipe_name
    from tabiya.runner.sweep import load_work

    name, work = check_name(name or recipe_name(recipe)), load_work(recipe, assignments or [])
    from tabiya.runner.costs import estimate_costs
    from tabiya.runner.run import run_work

    if dry_run:
        emit(estimate_costs(open_store(), work, name), as_json, costs_text)
    else:
        emit(run_work(open_store(), work, name, workers), as_json, run_text)


@commands.command()
def label(
    out: Annotated[str, Option(metavar="DATA", help="The dataset's name.")],
    games: Annotated[
        list[str] | None,
        Argument(help="PGN, FEN or EPD: files, folders, URLs, or - for stdin. None: generate."),
    ] = None,
    boards: Annotated[int | None, Option(help="Stop at this many boards.")] = None,
    max_games: Annotated[int | None, Option(help="Stop after this many games.")] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="FILE", help="Puzzles, games or positions to leave out.")
    ] = None,
    depth: Annotated[int | None, Option(help="Search to this depth. The default is 1.")] = None,
    nodes: Annotated[int | None, Option(help="Or search this many nodes a move.")] = None,
    move_ms: Annotated[int | None, Option(help="Or search this long a move.")] = None,
    lines: Annotated[int | None, Option(help="Search only the best moves to --depth.")] = None,
    side_lines: Annotated[
        bool, Option("--side-lines", help="Play on, to find tactics, endgames and mates.")
    ] = False,
    keep_repeats: Annotated[bool, Option("--keep-repeats", help="As the paper does.")] = False,
    seed: Seed = 0,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Have Stockfish score every legal move of every position."""
    from tabiya.core.settings import parse
    from tabiya.labeller.pipeline import plan_labelling
    from tabiya.labeller.settings import LabelSettings
    from tabiya.runner.services import local_services
    from tabiya.runner.stages import label_stage

    inputs = {"games": games or [], "exclude": exclude or [], "keep_repeats": keep_repeats}
    limits = {"boards": boards, "max_games": max_games, "side_lines": side_lines}
    budget = {"depth": depth, "nodes": nodes, "move_ms": move_ms, "lines": lines}
    check_name(out)
    plan = plan_labelling(parse(LabelSettings, inputs | limits | budget, "label"), seed)
    with local_services(open_store(), workers) as services:
        dataset = label_stage(services, plan, out)
    emit({"data": out, **dataset.summary, "content": dataset.content_id}, as_json, label_text)


@commands.command()
def collect(
    recipe: RecipeName,
    out: Annotated[str, Option(metavar="DATA", help="The dataset's name.")],
    assignments: Assignments = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Have actors learn Atari games or a gridworld, and record them from beginner to expert."""
    from tabiya.runner.collecting import collect_datasets, load_collections

    loaded = load_collections(recipe, assignments or [])
    first, *later = (
        {"data": dataset.name, **dataset.summary, "content": dataset.content_id}
        for dataset in collect_datasets(open_store(), loaded, check_name(out), workers)
    )
    emit(first | ({"finetune": later[0]} if later else {}), as_json, episodes_text)


@commands.command()
def train(
    recipe: RecipeName,
    name: Annotated[str, Option(metavar="RUN")],
    data: Annotated[
        list[str] | None,
        Option(help="The dataset. For episodes it repeats, and selects: atari:games=pong:top=0.1."),
    ] = None,
    start_from: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Start from it, and not from a pretraining."),
    ] = None,
    gpus: Gpus = None,
    cpu_ranks: Annotated[int, Option(min=1, max=256, help="DDP processes, with no GPU.")] = 1,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Train, resume or fine-tune. Under torchrun, join its ranks."""
    from tabiya.runner.recipe import load_recipe

    named = [f"data={json.dumps(data, ensure_ascii=False)}"] if data else []
    loaded, store = load_recipe(recipe, [*(assignments or []), *named]), open_store()
    from tabiya.runner.plans import plan_alone
    from tabiya.trainer.service import main

    requests = plan_alone(store, name, loaded, start_from)
    if last := main(store, requests, gpus, cpu_ranks):
        emit(
            {"model": last.name, "step": last.step, "weights_sha256": last.weights_sha256}, as_json
        )
