"""Plays many games between two players at once, so that a model's moves come in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import chess
import chess.pgn

from tabiya.arena.players import Forfeit, OutOfTime, Player
from tabiya.domains.chess.books import Opening
from tabiya.domains.chess.engine import Engine

_JUDGE_DEPTH = 8
FORFEITS = "rules infraction", "time forfeit"


@dataclass
class Game:
    board: chess.Board
    white: int  # which of the two players
    result: str = ""
    termination: str = "normal"  # one of PGN's standard values
    reason: str = ""

    @property
    def mover(self) -> int:
        return self.white if self.board.turn else 1 - self.white

    @property
    def first_players_points(self) -> float:
        whites = {"1-0": 1, "1/2-1/2": 0.5, "0-1": 0}[self.result]
        return 1 - whites if self.white else whites

    def end(self, winner: chess.Color | None, reason: str, termination: str = "normal") -> None:
        self.result = "1/2-1/2" if winner is None else "1-0" if winner else "0-1"
        self.reason, self.termination = reason, termination


@dataclass(frozen=True)
class Judge:
    """The paper's adjudication."""

    engine: Engine
    max_plies: int
    winning_centipawns: int

    def rule(self, game: Game) -> None:
        board = game.board
        [(kind, value)] = self.engine.best_moves(board.fen(), _JUDGE_DEPTH, 1).values()
        if kind == "mate" or abs(int(value)) > self.winning_centipawns:
            game.end(board.turn == (int(value) > 0), "a winning advantage", "adjudication")
        elif board.ply() >= self.max_plies:
            game.end(None, f"{self.max_plies} plies", "adjudication")


def new_games(openings: Sequence[Opening]) -> list[Game]:
    """Two for each opening, one with each colour."""
    return [Game(opening.board(), white) for opening in openings for white in (0, 1)]


def play_games(
    players: Sequence[Player],
    games: Sequence[Game],
    judge: Judge | None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> None:
    """Play until every game has a result, or until `is_cancelled` returns True."""
    while not all(game.result for game in games) and not is_cancelled():
        for index, player in enumerate(players):
            if turns := [game for game in games if not game.result and game.mover == index]:
                answers = player.moves([game.board for game in turns])
                for game, answer in zip(turns, answers, strict=True):
                    _play(game, answer)
                    if judge and not game.result:
                        judge.rule(game)


def _play(game: Game, answer: str | Forfeit) -> None:
    board = game.board
    try:
        if isinstance(answer, Forfeit):
            raise answer
        if not (move := board.parse_uci(answer)):
            raise ValueError("null move")
    except (Forfeit, ValueError) as error:
        cause = error if isinstance(error, Forfeit) else "it played an illegal move"
        side = chess.COLOR_NAMES[board.turn].title()
        late = isinstance(error, OutOfTime)
        reason = f"{side} forfeits: {cause}"
        if late and board.has_insufficient_material(not board.turn):  # FIDE Laws, article 6.9
            game.end(None, f"{reason}, but drew as its opponent cannot mate", FORFEITS[late])
        else:
            game.end(not board.turn, reason, FORFEITS[late])
        return
    board.push(move)
    if outcome := board.outcome():
        game.end(outcome.winner, outcome.termination.name.lower().replace("_", " "))
    elif board.halfmove_clock >= 100:
        game.end(None, "fifty moves")
    elif board.is_repetition(3):
        game.end(None, "threefold repetition")


def to_pgn(game: Game, names: Sequence[str], round_name: str) -> str:
    record = chess.pgn.Game.from_board(game.board)
    record.headers.update(
        Event="tabiya arena",
        Round=round_name,
        White=names[game.white],
        Black=names[1 - game.white],
        Result=game.result,
        Termination=game.termination,
    )
    record.end().comments = [game.reason]
    return record.accept(chess.pgn.StringExporter()) + "\n\n"
