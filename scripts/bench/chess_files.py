"""The commands that read and write chess files, each against a plain library's way."""

import io
import random
import struct
import subprocess
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import chess
import chess.pgn
import pyarrow.csv
from scripts.bench.commands import Turn, measure
from scripts.bench.inputs import random_boards, random_fens, seconds, tabiya, write_random_games

from tabiya.core.processes import usable_cores
from tabiya.core.store import open_store
from tabiya.domains.chess.chessbench import read_records
from tabiya.domains.chess.encoding import legal_actions

_PLOT = """
import io, sys, matplotlib.figure, pyarrow.compute as pc, pyarrow.parquet as pq
scores = pc.list_flatten(pq.read_table(sys.argv[1])["centipawns"]).drop_null().to_numpy()
for _ in range(3):
    figure = matplotlib.figure.Figure()
    figure.subplots().hist(scores, 50)
    figure.savefig(io.BytesIO(), format="svg")
"""


def _write_tournament(path: Path, games: int) -> None:
    """As a tournament manager writes it: ten tags, and a score and a time after every move."""
    rng, movetexts = random.Random(0), []
    for board, _ in zip(random_boards(140), range(100), strict=False):
        game = chess.pgn.Game.from_board(board)
        for node in game.mainline():
            node.comments = [f"{rng.gauss(0, 1):+.2f}/{rng.randint(9, 30)} {rng.random():.2f}s"]
        movetexts.append(game.accept(chess.pgn.StringExporter(headers=False)).rsplit(None, 1)[0])
    with path.open("w") as file:
        for number in range(games):
            white, black = rng.sample(range(games // 100), 2)
            tags = {"Event": "bench", "Site": "?", "Date": "2026.01.01", "Round": number}
            tags |= {"White": f"engine {white}", "Black": f"engine {black}"}
            tags |= {"Result": rng.choice(["1-0", "1/2-1/2", "0-1"]), "PlyCount": 140}
            tags |= {"TimeControl": "10+0.1", "Termination": "adjudication"}
            file.writelines(f'[{name} "{value}"]\n' for name, value in tags.items())
            file.write(f"\n{rng.choice(movetexts)} {tags['Result']}\n\n")


def rate(folder: Path, games: int) -> Turn:
    """The baseline only counts the results, with python-chess's reader of headers."""
    _write_tournament(pgn := folder / "games.pgn", games)

    def count_results() -> None:
        with pgn.open() as file:
            found = iter(partial(chess.pgn.read_headers, file), None)
            Counter((tags["White"], tags["Black"], tags["Result"]) for tags in found)

    usage = measure(folder, "rate", pgn)
    return Turn(usage.printed["games"], usage, seconds(count_results))


class _Positions(chess.pgn.BaseVisitor[list[str]]):
    def begin_game(self) -> None:
        self.found: list[str] = []

    def visit_board(self, board: chess.Board) -> None:
        self.found.append(board.epd())

    def result(self) -> list[str]:
        return self.found


def _list_positions(text: str) -> None:
    deque(iter(partial(chess.pgn.read_game, io.StringIO(text), Visitor=_Positions), None), 0)


def import_games(folder: Path, boards: int) -> Turn:
    """The baseline lists the positions with python-chess on each core, and stores nothing."""
    write_random_games(pgn := folder / "games.pgn", boards)
    usage = measure(folder, "import", pgn, "--out", "data")
    games, cores = pgn.read_text().split("*\n"), usable_cores()
    shares = ["*\n".join(games[core::cores]) for core in range(cores)]
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        list(pool.map(_list_positions, games[:cores]))  # to start them
        baseline = seconds(lambda: list(pool.map(_list_positions, shares)))
    return Turn(usage.printed["positions_read"], usage, baseline)


def _action_values(boards: int) -> Iterator[bytes]:
    rng = random.Random(0)
    for fen in random_fens(boards):
        for move in map(str, chess.Board(fen).legal_moves):
            texts = b"".join(bytes([len(text)]) + text.encode() for text in (fen, move))
            yield texts + struct.pack(">d", rng.random())


def import_chessbench(folder: Path, boards: int) -> Turn:
    """The baseline groups the records in memory and checks their moves, but stores nothing."""
    records = list(_action_values(boards))
    random.Random(0).shuffle(records)
    index = struct.pack(f"<{len(records)}q", *accumulate(map(len, records)))
    (bag := folder / "action_value.bag").write_bytes(b"".join(records) + index)

    def regroup() -> None:
        by_fen: dict[str, dict[Any, Any]] = defaultdict(dict)
        for _, fen, action, probability in read_records(bag):
            by_fen[fen][action] = probability
        for fen, scores in by_fen.items():
            assert scores.keys() <= set(legal_actions(chess.Board(fen)))

    usage = measure(folder, "import", bag, "--out", "data")
    decoding = {"decoding_alone_s": seconds(lambda: deque(read_records(bag), 0))}
    return Turn(len(records), usage, seconds(regroup), decoding)


def _label(folder: Path, boards: int) -> None:
    write_random_games(pgn := folder / "games.pgn", boards)
    tabiya(folder, "label", pgn, "--out", "data")


def export(folder: Path, boards: int) -> Turn:
    """The baseline is Arrow writing the finished table from memory."""
    _label(folder, boards)
    usage = measure(folder, "export", "data", csv := folder / "moves.csv")
    table = pyarrow.csv.read_csv(csv)
    return Turn(len(table), usage, seconds(lambda: pyarrow.csv.write_csv(table, folder / "b.csv")))


def report(folder: Path, boards: int) -> Turn:
    """The baseline is a script that reads the scores and draws three histograms.

    A dataset's first report also trains a state model, and is timed apart, as is that run's.
    """
    _label(folder, boards)
    plot = partial(subprocess.run, [sys.executable, "-c", _PLOT, folder / "datasets/data/train"])
    plot(check=True)  # matplotlib's first use lists the fonts
    first = measure(folder, "report", "data")
    [run] = open_store(str(folder)).children("runs")
    others = {"first_s": first.seconds, "run_s": measure(folder, "report", run).seconds}
    return Turn(boards, measure(folder, "report", "data"), seconds(plot), others)
