"""The labeller: a worker that keeps one Stockfish open."""

import random
from collections.abc import Sequence
from typing import Any

from prometheus_client import Counter

from tabiya.core.errors import UserError
from tabiya.core.store import Store
from tabiya.core.streams import Broker
from tabiya.core.worker import Output, work
from tabiya.data.datasets import to_parquet
from tabiya.domains.chess.engine import Budget, Engine, EngineError
from tabiya.domains.chess.labels import labels_table
from tabiya.domains.chess.selfplay import play_game
from tabiya.domains.chess.side_lines import side_lines
from tabiya.domains.chess.stockfish import STOCKFISH

BOARDS = Counter("tabiya_labelled_boards", "Boards labelled")
MOVES = Counter("tabiya_labelled_moves", "Moves labelled")


class Labeller:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.engine_name = engine.name()

    def label(
        self,
        engine: str,
        budget: dict[str, Any],
        split: str,
        boards: Sequence[tuple[int, str]],
        plays_on: bool = False,
    ) -> Output:
        """The boards' rows come first, and then those of their side lines."""
        self._require(engine)
        games, fens = zip(*boards, strict=True)
        labelled = list(zip(games, fens, self.engine.score(fens, Budget(**budget)), strict=True))
        if plays_on:
            labelled += list(side_lines(self.engine, Budget(**budget), labelled))
        self._recheck_engine(engine)
        games, fens, scores = zip(*labelled, strict=True)
        moves = sum(map(len, scores))
        BOARDS.inc(len(scores))
        MOVES.inc(moves)
        table = labels_table(games, fens, scores)
        return Output({"split": split}, to_parquet(table), ".parquet")

    def generate(self, engine: str, seed: int, first: int, count: int) -> Output:
        self._require(engine)
        seeds = (f"{seed}/{number}" for number in range(first, first + count))
        games = [play_game(self.engine, random.Random(each)) for each in seeds]
        self._recheck_engine(engine)
        return Output({"games": count}, "".join(games).encode(), ".pgn")

    def _recheck_engine(self, engine: str) -> None:
        """Verify the engine after a job: a restart runs whatever program is now at its path."""
        try:
            self.engine_name = self.engine.name()
        except EngineError:  # it died after its last search
            self.engine.close()
            self.engine_name = self.engine.name()
        self._require(engine)

    def _require(self, engine: str) -> None:
        if engine != self.engine_name:
            raise UserError(
                f"A labeller runs {self.engine_name}, but the dataset is labelled by {engine}. "
                "Give every labeller the same engine."
            )


def main(broker: Broker, store: Store) -> None:
    with Engine(STOCKFISH.require()) as engine:
        labeller = Labeller(engine)
        work("labeller", {"label": labeller.label, "generate": labeller.generate}, broker, store)
