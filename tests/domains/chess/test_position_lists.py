"""Lists and tables of positions: titles, label columns, and their use as held-out positions."""

import chess
import pytest

from tabiya.core.errors import UserError
from tabiya.domains.chess.sources import Tally, read_held_out, read_positions

FEN = "4k3/8/8/8/8/8/8/4K2R w - - 0 1"
MATED_FEN = "R5k1/5ppp/8/8/8/8/8/4K3 b - - 0 1"


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="positions.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("name", ["list.fen", "list.txt"])
def test_bracketed_titles_are_skipped(write_file, name):
    source = write_file(f"[Chapter 1]\n{FEN}\n\n[Chapter 2: rooks]\n{FEN}\n", name)
    assert list(read_positions(source, Tally())) == [[FEN]] * 2


@pytest.mark.parametrize(
    ("text", "description"),
    [
        (f"FEN,Evaluation\n{FEN},56\n", '"Evaluation"'),
        (f"Engine output, 2024\n\nid;fen;SF_evalCp\n;;\n1;{FEN};0,56\n", '"SF_evalCp"'),
        (f"position\tnote\twin_probability\n{FEN}\ta\t0.9\n", '"win_probability"'),
        (f"Centipawns | FEN\n56 | {FEN}\n", '"Centipawns"'),
        (f"fen|wdl\n{FEN[:-4]}|1\n", '"wdl"'),
        (f'"FEN,Best Move"\n"{FEN},h1h8"\n', '"Best Move"'),
        (f"# fen,label\n{FEN},1\n", '"label"'),
        (f",fen,Result\n0,{FEN},1-0\n", '"Result"'),
        ("fen,score\n" + f"{FEN},\n" * 60 + f"{FEN},3\n", 'line 62: the column "score"'),
        (f"FEN,Bewertung\n{FEN},+56\n", 'score "+56"'),
        (f"{FEN},0\n{FEN},-12\n", 'line 2: the column after the FEN has the score "-12"'),
        (f"{FEN},#3\n", 'score "#3"'),
        (f"{FEN} [0.5]\n", 'score "0.5"'),
        (f"{FEN[:-4]} 0.5\n", 'score "0.5"'),
        (f"{FEN} | 56 | 0.5\n", 'score "0.5"'),
        (f"{FEN},h1h8,+56\n", 'score "+56"'),
        (f'"{FEN}","h1h8","#-3"\n', 'score "#-3"'),
        (f"0.31,{FEN}\n", 'score "0.31"'),
        (f"FEN Evaluation\n{FEN} 56\n", '"Evaluation" has the label "56"'),
        (f"id  fen  cp\n1  {FEN[:-4]}  56\n", '"cp" has the label "56"'),
    ],
    ids=range(20),
)
def test_label_column_is_rejected_only_where_labels_would_be_lost(write_file, text, description):
    source = write_file(text)
    with pytest.raises(UserError, match="tabiya label") as error:
        list(read_positions(source, Tally(), reject_labels=True))
    assert description in str(error.value)
    assert list(read_held_out(source)) == [[FEN]]
    assert next(read_positions(source, Tally())) == [FEN]


@pytest.mark.parametrize(
    "text",
    [
        f"id,fen,note,opening,move number,Medieval\n1,{FEN},best score,Ruy Lopez,12,no\n",
        f"Scores, evaluations\nid,fen\n1,{FEN}\n",
        f"Evaluation\n{FEN}\n",
        f"fen,move,score,split\n{FEN},,,train\n",
        f"PuzzleId,FEN,Moves,Rating,Popularity\na,{FEN},h1h2 e8e7,1500,-20\n",
        f"fen,exercise\n{FEN},1.2\n",
        f"{FEN},17\n",
        f'{FEN[:-4]} bm Rh8+; id "1.5";\n',
        f'# Test suite; best moves; 2020\n{FEN[:-4]} bm Rh8+; id "1";\n',
        f'{FEN[:-4]} c0 "a, 0.5, b";\n',
        f"1. {FEN}\n",
        f"12,{FEN},a-1,1500,1523.4\n",
        f"a,{FEN},h1h2 e8e7,1500,75,-20\n",
        f"FEN scores\n{FEN}\n",
    ],
    ids=range(14),
)
def test_columns_without_labels_are_ignored(write_file, text):
    assert list(read_positions(write_file(text), Tally(), reject_labels=True)) == [[FEN]]


def test_held_out_pgn_of_positions_gives_each_position(write_file):
    source = write_file(f'[FEN "{FEN}"]\n\n*\n\n[FEN "{MATED_FEN}"]\n', "test.pgn")
    assert list(read_held_out(source)) == [[FEN], [MATED_FEN]]


def test_held_out_games_include_their_final_positions(write_file):
    game_count = 510  # the last ones are replayed in other processes
    source = write_file("1. e4 *\n" * game_count, "test.pgn")
    after_e4 = "rnbqkbnr/pppppppp/8/8/4P3/8/PPPP1PPP/RNBQKBNR b KQkq - 0 1"
    assert list(read_held_out(source)) == [[chess.STARTING_FEN, after_e4]] * game_count


def test_held_out_list_includes_positions_with_no_legal_move(write_file):
    assert list(read_held_out(write_file(f"{FEN}\n{MATED_FEN}\n"))) == [[FEN], [MATED_FEN]]


@pytest.mark.parametrize("title", ['[The "Lucena" position]', '[Chapter 1: "Basics"]'])
def test_title_with_quotes_is_not_a_tag(write_file, title):
    assert list(read_positions(write_file(f"{title}\n{FEN}\n"), Tally())) == [[FEN]]


def test_fen_in_a_comment_of_a_tagged_game_is_not_a_list(write_file):
    source = write_file(f'[Event "x"]\n\n1. e4 {{\n{FEN}\n}} *\n')
    assert list(read_positions(source, Tally())) == [[chess.STARTING_FEN]]
