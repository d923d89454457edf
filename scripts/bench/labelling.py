"""`tabiya label`, start-up and all, against a plain chess.engine loop and the engine alone."""

import random
import subprocess
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import chess
import chess.engine
from scripts.bench.inputs import Result, seconds, tabiya

from tabiya.core.processes import usable_cores
from tabiya.core.store import open_store
from tabiya.data.datasets import SPLITS, open_dataset
from tabiya.domains.chess.engine import Engine
from tabiya.domains.chess.selfplay import play_game
from tabiya.domains.chess.stockfish import STOCKFISH

_GAMES_A_CORE, _DEEP_GAMES = 300, 100


def _games(seed: int, count: int = _GAMES_A_CORE) -> str:
    rng = random.Random(seed)
    with Engine(STOCKFISH.require()) as engine:
        return "".join(play_game(engine, rng) for _ in range(count))


def _plain_loop(fens: list[str]) -> None:
    """As fast as it goes: a small hash, no parsing of PGN, and nothing stored."""
    wanted = chess.engine.INFO_SCORE | chess.engine.INFO_PV
    with chess.engine.SimpleEngine.popen_uci(STOCKFISH.require()) as engine:
        engine.configure({"Hash": 1})
        for fen in fens:
            limit = chess.engine.Limit(depth=1)
            engine.analyse(chess.Board(fen), limit, multipv=256, game=object(), info=wanted)


def _engine_alone(fens: list[str], depth: int = 1) -> None:
    options = "setoption name Hash value 1\nsetoption name MultiPV value 256\n"
    script = options + "".join(
        f"ucinewgame\nposition fen {fen}\ngo depth {depth}\n" for fen in fens
    )
    script += "ucinewgame\n"  # it waits for the last search, which the input's end would stop
    subprocess.run([STOCKFISH.require()], input=script.encode(), stdout=subprocess.DEVNULL)


def _labelled(folder: Path, name: str) -> list[str]:
    dataset = open_dataset(open_store(str(folder)), name)
    tables = [table for split in SPLITS for table in dataset.tables(split)]
    return [fen for table in tables for fen in table["fen"].to_pylist()]


def label_deeply(folder: Path) -> Result:
    """At depth 6, with two workers and with one. Each is followed by as many engines alone."""
    (pgn := folder / "games.pgn").write_text(_games(2, _DEEP_GAMES))
    ours, alone = {}, {}
    for workers in (2, 1):
        options = ["--out", workers, "--depth", 6, "--workers", workers]
        spent = seconds(partial(tabiya, folder, "label", pgn, *options))
        fens = _labelled(folder, str(workers))
        shares = [fens[worker::workers] for worker in range(workers)]
        with ThreadPoolExecutor(workers) as pool:
            searches = pool.map(partial(_engine_alone, depth=6), shares)
            ours[workers], alone[workers] = (
                len(fens) / spent,
                len(fens) / seconds(partial(list, searches)),
            )
    return {
        "ours": ours[2],
        "baseline": alone[2],
        "unit": "boards/s",
        "ratio_one_worker": ours[1] / alone[1],
        "two_workers_over_one": ours[2] / ours[1],
        "two_engines_over_one": alone[2] / alone[1],
        "boards": len(fens),
    }


def label(folder: Path) -> Result:
    cores, pgn = usable_cores(), folder / "games.pgn"
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        pgn.write_text("".join(pool.map(_games, range(cores))))
        ours = seconds(lambda: tabiya(folder, "label", pgn, "--out", "bench", "--depth", 1))
        fens = _labelled(folder, "bench")
        shares = [fens[core::cores] for core in range(cores)]
        baseline = seconds(lambda: list(pool.map(_plain_loop, shares)))
        ceiling = seconds(lambda: list(pool.map(_engine_alone, shares)))
    return {
        "ours": len(fens) / ours,
        "baseline": len(fens) / baseline,
        "unit": "boards/s",
        "engine_alone": len(fens) / ceiling,
        "boards": len(fens),
    }
