"""chess-mini through each interface, against its network alone on tensors that are ready."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import chess
import chess.pgn
import torch
from scripts.bench.commands import Turn, measure
from scripts.bench.inputs import (
    Result,
    random_fens,
    seconds,
    start_tabiya,
    tabiya,
    write_random_games,
)

from tabiya import api
from tabiya.arena.openings import openings
from tabiya.client import Client
from tabiya.core.policy import Observation
from tabiya.core.store import open_store
from tabiya.data.batches import pad
from tabiya.runner.policies import open_policy

_MODEL, _ROUNDS, _SINGLES, _MANY = "chess-mini", 5, 200, 2048
_PASS_SIZES = (32, 64, 128, 256)


def _network_alone(folder: Path, fens: Sequence[str], size: int) -> Callable[[], None]:
    with open_policy(open_store(str(folder)), _MODEL, None) as opened:
        policy: Any = opened.policy
    ordered = sorted(fens, key=lambda fen: chess.Board(fen).legal_moves.count())  # less padding
    parts = (list(map(Observation, ordered[n : n + size])) for n in range(0, len(fens), size))
    batches = [policy.hardware.load(pad(policy.encoding.encode_observations(p))) for p in parts]

    def passes() -> None:
        with torch.inference_mode(), policy.hardware.autocast():
            for batch in batches:
                policy.objective.predict(batch).values.cpu()

    passes()
    return passes


def _best_seconds_each(folder: Path, fens: Sequence[str]) -> float:
    fens = fens[:: max(1, len(fens) // 1024)][:1024]
    return min(seconds(_network_alone(folder, fens, size)) for size in _PASS_SIZES) / len(fens)


def doors(folder: Path) -> Result:
    """Positions a second, in turns. The door with the lowest share counts."""
    many, model, pipe = random_fens(_MANY), api.load_model(_MODEL, folder), subprocess.PIPE
    singles = many[:_SINGLES]
    server = start_tabiya(folder, "serve", _MODEL, "--port", 0, "--json", stdout=pipe)
    with server, start_tabiya(folder, "uci", stdin=pipe, stdout=pipe) as engine:
        assert server.stdout and engine.stdin and engine.stdout
        asks, answers = engine.stdin, engine.stdout

        def over_uci(fen: str) -> None:
            asks.write(f"position fen {fen}\ngo\n".encode())
            asks.flush()
            next(line for line in answers if line.startswith(b"bestmove"))

        try:
            client = Client(json.loads(server.stdout.readline())["address"])
            one = {
                "network": _network_alone(folder, singles, 1),
                "python": lambda: list(map(model.act, singles)),
                "grpc": lambda: [client.act(_MODEL, fen) for fen in singles],
                "uci": lambda: list(map(over_uci, singles)),
            }
            all_at_once = {
                "network": min((_network_alone(folder, many, n) for n in _PASS_SIZES), key=seconds),
                "python": partial(model.act_many, many),
                "grpc": partial(client.act_many, _MODEL, many),
            }
            rates = {"one": _rates(one, _SINGLES), "many": _rates(all_at_once, _MANY)}
        finally:
            server.terminate()
    pairs = [(rate, each["network"]) for each in rates.values() for rate in each.values()]
    ours, baseline = min(pairs, key=lambda pair: pair[0] / pair[1])
    return {"ours": ours, "baseline": baseline, "unit": "positions/s"} | rates


def _rates(works: dict[str, Any], count: int) -> dict[str, int]:
    def timed(work: Callable[[], object]) -> float:
        time.sleep(0.1)  # until the last one's threads stop spinning
        return seconds(work)

    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(1 + _ROUNDS)]
    return {name: round(count / median(each[name] for each in rounds[1:])) for name in works}


def evaluate(folder: Path, boards: int) -> Turn:
    write_random_games(pgn := folder / "games.pgn", boards)
    tabiya(folder, "label", pgn, "--out", "data")
    usage = measure(folder, "evaluate", _MODEL, "--data", "data", "--split", "train")
    fens = api.read_dataset("data", "train", folder)["fen"].to_pylist()
    return Turn(len(fens), usage, len(fens) * _best_seconds_each(folder, fens))


def arena(folder: Path, games: int) -> Turn:
    """Through the queue and the server. The baseline is the network on the model's own turns."""
    pgn, fens = folder / "games.pgn", []
    usage = measure(folder, "arena", _MODEL, "random", "--games", games, "--pgn", pgn)
    with pgn.open() as file:
        twice = (opening for opening in openings(0) for _ in chess.COLORS)
        for game, opening in zip(
            iter(partial(chess.pgn.read_game, file), None), twice, strict=False
        ):
            board = opening.board()
            for move in list(game.mainline_moves())[board.ply() :]:
                if board.turn == (game.headers["White"] == _MODEL):
                    fens.append(board.fen())
                board.push(move)
    return Turn(len(fens), usage, len(fens) * _best_seconds_each(folder, fens))
