"""Commands that use models: act, evaluate, arena and rate."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from tabiya.cli.options import Anchor, Json, Model, Seed, Server, Workers
from tabiya.cli.printing import decision_text, emit, metrics_text, ratings_text
from tabiya.core.files import user_path
from tabiya.core.store import open_store

commands = Typer()


class SplitName(StrEnum):
    train = "train"
    validation = "validation"
    test = "test"


@commands.command(context_settings={"allow_extra_args": True})  # the rest of an unquoted FEN
def act(
    context: Context,
    model: Model,
    fen: Annotated[str, Option(help="The position, or startpos.")],
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Choose one move."""
    from tabiya.core.policy import Observation
    from tabiya.domains.chess.positions import typed_fen
    from tabiya.runner.policies import open_policy

    fen = typed_fen(" ".join([fen, *context.args]))
    with open_policy(open_store(), model, server) as opened:
        [decision] = opened.policy.act([Observation(fen)])
    result = {"action": decision.action, "values": decision.values}
    emit(result | {"model_version": decision.model_version}, as_json, decision_text)


@commands.command()
def evaluate(
    model: Model,
    data: Annotated[str | None, Option(help="A labelled dataset.")] = None,
    split: SplitName = SplitName.test,
    puzzles: Annotated[str | None, Option(metavar="FILE", help="Lichess puzzles, as CSV.")] = None,
    suite: Annotated[str | None, Option(metavar="FILE", help="EPD, with bm or am.")] = None,
    limit: Annotated[
        int | None, Option(min=1, max=2**63 - 1, help="Only the first boards or puzzles.")
    ] = None,
    episodes: Annotated[
        int | None, Option(min=1, max=1_000_000, help="Play this many; of Atari, in each game.")
    ] = None,
    games: Annotated[
        list[str] | None, Option(help="Atari games, with commas. By default, those it learned.")
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="For Atari: also κ = 0 and the best constant action.")
    ] = False,
    max_episode_steps: Annotated[int | None, Option(help="For Atari; 27,000 at most.")] = None,
    kappa: Annotated[float | None, Option(help="How much a high return is favoured.")] = None,
    temperature: Annotated[
        float | None, Option(help="Of the actions, for a model that plays in sessions.")
    ] = None,
    sampler: Annotated[str | None, Option(help="kappa, or the authors' notebook.")] = None,
    seed: Seed = 1000,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Measure a model, with 95% intervals."""
    from tabiya.runner.evaluation import evaluate_model

    play: dict[str, Any] = {"sampler": sampler, "kappa": kappa, "temperature": temperature}
    play |= {"baselines": baselines, "max_episode_steps": max_episode_steps}
    play["games"] = [name for each in games or [] for name in each.split(",")]
    result = evaluate_model(
        open_store(), model, server, data, split.value, puzzles, limit, episodes, seed, play, suite
    )
    emit(result, as_json, metrics_text)


@commands.command()
def arena(
    players: Annotated[
        list[str],
        Argument(help="Each a MODEL, random, stockfish:depth=5, oracle:depth=5 or uci:COMMAND."),
    ],
    games: Annotated[
        int | None, Option(help="For each pair; even. 20, or with --sprt at most 100,000.")
    ] = None,
    gauntlet: Annotated[
        bool, Option("--gauntlet", help="Only the first player meets the others.")
    ] = False,
    sprt: Annotated[
        str | None,
        Option(metavar="ELO0,ELO1", help="Test whether the first player is better."),
    ] = None,
    book: Annotated[str | None, Option(metavar="FILE", help="Openings: EPD, PGN or TSV.")] = None,
    book_plies: Annotated[int, Option(help="Where the book's lines are cut.")] = 16,
    time_control: Annotated[str | None, Option(help="For uci: players, such as 10+0.1.")] = None,
    pgn: Annotated[
        Path | None, Option(metavar="FILE", parser=user_path, help="Write the games here.")
    ] = None,
    anchor: Anchor = None,
    adjudicate: Annotated[
        bool, Option("--adjudicate", help="As the paper: a draw at 150 plies, a win at 1,500 cp.")
    ] = False,
    rematch: Annotated[
        list[str] | None, Option(metavar="PLAYER", help="Give two: they meet twice as often.")
    ] = None,
    move_ms: Annotated[int, Option(help="For engines with no limit of their own.")] = 100,
    stall_s: Annotated[float, Option(help="An engine this late forfeits.")] = 10,
    seed: Seed = 0,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Play a round robin, a gauntlet or an SPRT, and rate the players."""
    from tabiya.arena.tournament import ArenaSettings
    from tabiya.core.settings import parse
    from tabiya.runner.tournaments import play_arena

    rules: dict[str, Any] = {"adjudicate": adjudicate, "move_ms": move_ms, "stall_s": stall_s}
    rules |= {"time_control": time_control, "book": book, "book_plies": book_plies}
    field: dict[str, Any] = {"anchor": anchor, "rematch": rematch or [], "gauntlet": gauntlet}
    field["sprt"] = sprt.strip("[]").split(",") if sprt else []
    field |= {} if games is None else {"games": games}
    settings = parse(ArenaSettings, rules | field, "arena")
    emit(play_arena(open_store(), players, settings, seed, pgn, workers), as_json, ratings_text)


@commands.command()
def rate(
    pgn: Annotated[str, Argument(help="A file, a URL, or - for stdin.")],
    anchor: Anchor = None,
    as_json: Json = False,
) -> None:
    """Rate the players of any tournament, as BayesElo does."""
    from tabiya.core.inputs import display_name, read_lines
    from tabiya.domains.chess.ratings import parse_anchor, rate_games

    fixed = parse_anchor(anchor) if anchor else None
    emit(rate_games(display_name(pgn), read_lines(pgn), fixed), as_json, ratings_text)
