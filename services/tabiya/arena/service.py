"""The arena: a worker that plays pairings, with models' moves from the inference server."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from prometheus_client import Counter

from tabiya.arena.cancellation import CancellationFlag
from tabiya.arena.clocks import parse_time_control
from tabiya.arena.games import FORFEITS, Judge, new_games, play_games, to_pgn
from tabiya.arena.identity import (
    RULES_VERSION,
    verify_checkpoint,
    verify_engine,
    verify_rules_version,
    verify_stockfish,
)
from tabiya.arena.players import (
    ModelPlayer,
    OracleOptions,
    OraclePlayer,
    Player,
    PlayerSpec,
    RandomPlayer,
    StockfishPlayer,
    UciPlayer,
    options_of,
)
from tabiya.arena.tournament import ROLE, Rules
from tabiya.core.policy import Policy
from tabiya.core.remote import RemotePolicy, worker_client
from tabiya.core.store import Store
from tabiya.core.streams import Broker
from tabiya.core.worker import Output, work
from tabiya.domains.chess.books import Opening
from tabiya.domains.chess.engine import Engine
from tabiya.domains.chess.stockfish import STOCKFISH

GAMES = Counter("tabiya_arena_games", "Games played", ["termination"])


def play_pairing(
    get_policy: Callable[[str], Policy],
    players: list[dict[str, Any]],
    rules: dict[str, Any],
    seed: int,
    first: int,
    openings: list[Any],
    rules_version: int = RULES_VERSION,
    adjudicator: str | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Output:
    """Play each opening with both colours. A cancelled pairing returns no games."""
    verify_rules_version(rules_version)
    specs, settings = [PlayerSpec(**player) for player in players], Rules(**rules)
    names = [spec.name for spec in specs]
    for spec in specs:
        verify_engine(spec)
    if adjudicator:
        verify_stockfish(adjudicator, "the tournament's adjudicator")
    with ExitStack() as stack:
        made = (_make(spec, settings, f"{seed}/{first}/{names}", get_policy) for spec in specs)
        opponents = [stack.enter_context(closing(player)) for player in made]
        judge = None
        if settings.adjudicate:
            engine = stack.enter_context(Engine(STOCKFISH.require()))
            judge = Judge(engine, settings.max_plies, settings.winning_centipawns)
        # A UCI engine expects one game at a time, and keeps its hash through it.
        at_once = 1 if any(spec.kind == "uci" for spec in specs) else 2 * len(openings)
        games = new_games(list(map(Opening._make, openings)))
        for start in range(0, len(games), at_once):
            play_games(opponents, games[start : start + at_once], judge, is_cancelled)
    if not all(game.result for game in games):
        games = []
    pgn, forfeits = "", []
    for number, game in enumerate(games, 2 * first + 1):
        GAMES.labels(game.termination).inc()
        pgn += to_pgn(game, names, str(number))
        if game.termination in FORFEITS:
            forfeits.append({"player": names[game.mover], "cause": game.reason.partition(": ")[2]})
    points = [game.first_players_points for game in games]
    return Output(
        {"games": len(games), "forfeits": forfeits, "points": points}, pgn.encode(), ".pgn"
    )


def _make(spec: PlayerSpec, rules: Rules, seed: str, get_policy: Callable[[str], Policy]) -> Player:
    match spec.kind:
        case "model":
            return ModelPlayer(get_policy(spec.model))
        case "random":
            return RandomPlayer(seed)
        case "stockfish":
            return StockfishPlayer(spec.options, rules.move_ms, rules.stall_s)
        case "oracle":
            return OraclePlayer(options_of(OracleOptions, spec.name), rules.stall_s)
        case "uci":
            control = parse_time_control(rules.time_control) if rules.time_control else None
            return UciPlayer(spec.get_command(), rules.move_ms, rules.stall_s, control)


def main(broker: Broker, store: Store) -> None:
    for termination in ("normal", "adjudication", *FORFEITS):  # from 0, to count the first
        GAMES.labels(termination)
    with worker_client() as client:

        def run_pairing(cancellation_id: str | None = None, **arguments: Any) -> Output:
            players = [PlayerSpec(**player) for player in arguments["players"]]
            for player in players:
                verify_checkpoint(store, player)
            checkpoints = (player for player in players if player.model and not player.is_file)
            hashes = {player.model: player.identity[0] for player in checkpoints}

            def get_policy(model: str) -> Policy:
                return RemotePolicy(client, model, weights_sha256=hashes.get(model, ""))

            if cancellation_id:
                arguments["is_cancelled"] = CancellationFlag(broker, cancellation_id).is_set
            output = play_pairing(get_policy, **arguments)
            for player in players:
                if player.is_file:  # the server reloads a file that is replaced during the games
                    verify_checkpoint(store, player)
            return output

        work(ROLE, {"pairing": run_pairing}, broker, store)
