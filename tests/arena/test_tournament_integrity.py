"""A tournament is played by the players that it names, keeps no secret and loses no file."""

import io
import json
from contextlib import nullcontext
from types import SimpleNamespace

import chess
import chess.pgn
import pytest
from helpers import write_script

from tabiya.arena import identity, service, tournament
from tabiya.arena.cancellation import CancellationFlag
from tabiya.arena.games import Game, to_pgn
from tabiya.arena.pgn_files import is_arena_output
from tabiya.arena.players import PlayerSpec
from tabiya.arena.service import play_pairing
from tabiya.arena.tournament import ArenaSettings, check_field, parse_player, tournament_key
from tabiya.core.errors import UserError
from tabiya.core.inputs import identify
from tabiya.core.objects import read_manifest
from tabiya.core.worker import store_output
from tabiya.domains.chess.player_names import redact_player_name
from tabiya.runner import tournaments

SECRET = "hunter2"
RANDOM = {"name": "random", "kind": "random"}
RANDOM_PLAYERS = [PlayerSpec(**RANDOM), PlayerSpec(name="other", kind="random")]
MATE_IN_ONE = "7k/8/6K1/8/8/8/8/R7 w - - 0 1"
ENGINE = """
import os, sys
for line in sys.stdin:
    if line == "uci\\n":
        print({greeting!r}, "uciok", sep="\\n", flush=True)
    elif line == "isready\\n":
        print("readyok", flush=True)
    elif line.startswith("go"):
        {on_go}
"""


def write_engine(path, greeting="id name Test", on_go='print("bestmove a1a8", flush=True)'):
    return write_script(path, ENGINE.format(greeting=greeting, on_go=on_go))


class InlineDispatcher:
    """Run each job in this process, after `before_job` has changed the worker's machine."""

    def __init__(self, store, before_job=lambda: None):
        self.store = store
        self.before_job = before_job
        self.jobs = []

    def run(self, jobs, ahead):
        for job in jobs:
            if not read_manifest(self.store, job.prefix):
                self.before_job()
                self.jobs.append(job)
                arguments = dict(job.arguments)
                arguments.pop("cancellation_id", None)
                store_output(self.store, job, play_pairing(None, **arguments))
            yield job, read_manifest(self.store, job.prefix)


@pytest.fixture
def dispatcher(store, monkeypatch):
    """Make `play_arena` run its jobs in this process."""
    dispatcher = InlineDispatcher(store)
    services = SimpleNamespace(
        store=store, dispatcher=dispatcher, standing=False, start_workers=lambda role: None
    )
    monkeypatch.setattr(tournaments, "local_services", lambda *_: nullcontext(services))
    return dispatcher


@pytest.fixture
def play_arena(store, dispatcher):
    def play(*names, pgn=None, **settings):
        settings = ArenaSettings(**{"games": 2, "move_ms": 1} | settings)
        return tournaments.play_arena(store, names, settings, 0, pgn, None)

    return play


@pytest.fixture
def book(tmp_path):
    path = tmp_path / "book.epd"
    path.write_text(MATE_IN_ONE)
    return str(path)


@pytest.fixture
def install_stockfish(tmp_path, monkeypatch):
    def install(version):
        path = write_engine(tmp_path / f"stockfish-{version}", f"id name Stockfish {version}")
        monkeypatch.setenv("TABIYA_STOCKFISH", str(path))

    return install


@pytest.fixture
def short_engine(tmp_path):
    """Return a player that mates in one as White, and forfeits as Black."""
    return f"uci:{write_engine(tmp_path / 'engine')}"


@pytest.mark.parametrize("player", ["stockfish:depth=1", "oracle:depth=1"])
def test_a_worker_rejects_a_player_of_another_version(
    play_arena, dispatcher, install_stockfish, player
):
    install_stockfish("17.1")
    dispatcher.before_job = lambda: install_stockfish("15.1")
    with pytest.raises(UserError, match=f'Stockfish 15.1, but the player "{player}" is .* 17.1'):
        play_arena(player, "random")


def test_a_worker_rejects_an_adjudicator_of_another_version(
    play_arena, dispatcher, install_stockfish, short_engine
):
    install_stockfish("17.1")
    dispatcher.before_job = lambda: install_stockfish("15.1")
    with pytest.raises(UserError, match=r"Stockfish 15\.1, but .*adjudicator is Stockfish 17\.1"):
        play_arena(short_engine, "random", adjudicate=True)


@pytest.mark.parametrize(
    ("command", "changed_file"),
    [
        ("./engine", "engine"),
        ("./engine weights", "weights"),
        ("./engine --weights=weights", "weights"),
        ("env A=1 engine", "engine"),
    ],
)
def test_a_worker_rejects_a_uci_program_with_other_files(
    play_arena, dispatcher, tmp_path, monkeypatch, command, changed_file
):
    monkeypatch.chdir(tmp_path)
    write_engine(tmp_path / "engine")
    (tmp_path / "weights").write_text("1")
    if command.startswith("env"):  # the engine is found only on PATH
        monkeypatch.chdir(tmp_path.parent)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    path = tmp_path / changed_file
    dispatcher.before_job = lambda: path.write_text(path.read_text() + "\n")
    with pytest.raises(UserError, match=f'"uci:{command}".*other content in \\S*{changed_file}'):
        play_arena(f"uci:{command}", "random")


@pytest.mark.parametrize("arguments", ["--log existing", "existing.log", "--out created"])
def test_a_file_that_the_engine_writes_is_not_its_identity(
    play_arena, dispatcher, short_engine, book, tmp_path, monkeypatch, arguments
):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / arguments.split()[-1]
    if path.stem == "existing":
        path.write_text("1")
    dispatcher.before_job = lambda: path.write_text("22")
    assert play_arena(f"{short_engine} {arguments}", "random", book=book)["games"] == 2


def test_a_worker_rejects_a_checkpoint_with_other_weights(store, monkeypatch):
    checkpoint = SimpleNamespace(weights_sha256="new")
    monkeypatch.setattr(identity, "open_checkpoint", lambda *_: checkpoint)
    player = PlayerSpec(name="run", kind="model", model="run@4", identity=["old"])
    with pytest.raises(UserError, match="weights of run@4"):
        identity.verify_checkpoint(store, player)


def test_the_key_covers_the_version_of_an_adjudicator_that_is_used(install_stockfish):
    keys = {True: set(), False: set()}
    for version in ("15.1", "17.1"):
        install_stockfish(version)
        for adjudicate in keys:
            settings = ArenaSettings(adjudicate=adjudicate)
            keys[adjudicate].add(json.dumps(tournament_key(RANDOM_PLAYERS, settings, 0)))
    assert len(keys[True]) == 2
    assert len(keys[False]) == 1


def test_the_rules_version_is_in_the_key_and_is_verified(play_arena, short_engine, monkeypatch):
    key = tournament_key(RANDOM_PLAYERS, ArenaSettings(), 0)
    monkeypatch.setattr(tournament, "RULES_VERSION", 99)
    assert tournament_key(RANDOM_PLAYERS, ArenaSettings(), 0) != key
    with pytest.raises(UserError, match="requires version 99"):
        play_arena(short_engine, "random")


def test_a_token_reaches_the_engine_and_no_output(play_arena, book, tmp_path, caplog):
    on_go = (
        'print("TABIYA_TOKEN=" + os.environ["TABIYA_TOKEN"], file=sys.stderr, flush=True); '
        f'assert os.environ["TABIYA_TOKEN"] == "{SECRET}"; print("bestmove a1a8", flush=True)'
    )
    engine = write_engine(tmp_path / "engine", on_go=on_go)
    text = f"uci:env TABIYA_TOKEN={SECRET} {engine}"
    name = f"uci:env TABIYA_TOKEN=*** {engine}"
    pgn = tmp_path / "games.pgn"
    settings = {"anchor": f"{text}=1500", "rematch": [text, "random"], "book": book}
    result = play_arena(text, "random", pgn=pgn, **settings)
    assert result["anchor"] == {"name": name, "elo": 1500}
    assert result["games"] == 4
    assert "1. Ra8# { checkmate } 1-0" in pgn.read_text()
    assert "it crashed" not in pgn.read_text()
    assert SECRET not in json.dumps(result) + pgn.read_text() + caplog.text


def test_a_changed_token_is_the_same_player_with_the_same_jobs(store, short_engine, book):
    keys, prefixes = [], []
    for token in (SECRET, "rotated"):
        text = short_engine.replace("uci:", f"uci:env TABIYA_TOKEN={token} ")
        players = [PlayerSpec(**RANDOM), parse_player(store, text)]
        settings = ArenaSettings(opponents=[text], anchor=f"{text}=0", games=2, book=book)
        keys.append(tournament_key(players, settings, 0))
        dispatcher = InlineDispatcher(store)
        tournament.play_tournament(players, settings, 0, dispatcher, "arenas/a")
        prefixes.append([job.prefix for job in dispatcher.jobs])
    assert keys[0] == keys[1]
    assert list(map(len, prefixes)) == [1, 0]


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        ([f"uci:TABIYA_TOKEN={SECRET} sh"], {}, "uci:env TABIYA_TOKEN="),
        ([f"uci:env TABIYA_TOKEN={SECRET} /absent"], {}, '"/absent" in .* is no program'),
        ([f"uci:env TOKEN={SECRET} sh {'a' * 5000}"], {}, "cannot be rated"),
        ([f"uci:/absent --token {SECRET}"], {}, "is no program"),
        ([f"uci:env TABIYA_TOKEN='{SECRET} sh"], {}, "No closing quotation"),
        ([f"uci:env TABIYA_TOKEN={SECRET} sh\n"], {}, "control character"),
        ([f"uci:env TOKEN={SECRET} sh", "uci:env TOKEN=b sh"], {}, "Masked values"),
        ([f"uci:env TOKEN={SECRET} sh"], {"anchor": "nobody=0"}, "is not a player"),
        (["uci:sh"], {"anchor": f"uci:env TOKEN={SECRET} sh"}, "is not an anchor"),
        (["uci:sh"], {"rematch": [f"uci:env TOKEN={SECRET} sh", "random"]}, "in the rematch"),
    ],
)
def test_an_error_message_has_no_token(play_arena, names, settings, message):
    with pytest.raises(UserError, match=message) as error:
        play_arena(*names, "random", **settings)
    assert SECRET not in str(error.value)


def test_a_model_path_that_resembles_a_secret_is_not_renamed():
    settings = ArenaSettings(anchor="tokens=64/a.safetensors=0")
    check_field(["tokens=64/a.safetensors", "tokens=32/a.safetensors"], settings)
    assert settings.anchor == "tokens=64/a.safetensors=0"


def test_pgn_replaces_only_the_output_of_the_arena(play_arena, dispatcher, short_engine, tmp_path):
    pgn = tmp_path / "games.pgn"
    play_arena(short_engine, "random", pgn=pgn)
    play_arena(short_engine, "random", pgn=pgn, games=4)
    output = pgn.read_text()
    assert output.count("[Event ") == 4
    dispatcher.jobs.clear()
    with pytest.raises(UserError, match="is an input"):
        play_arena(short_engine, "random", pgn=pgn, book=str(pgn))
    with pytest.raises(UserError, match="is an input"):
        play_arena(short_engine, "random", pgn=tmp_path / "engine")
    assert pgn.read_text() == output
    user_game = '[Event "Club"]\n\n1. e4 *\n\n'
    for text in (
        user_game,
        output + user_game,
        output + "\n\nNotes\n",
        output + output,
        output.replace("1. ", "1. { book } ", 1),
        output.replace(" }", "; see move 3 }", 1),
        output.replace("[Termination", '[Annotator "A"]\n[Termination', 1),
    ):
        pgn.write_text(text)
        with pytest.raises(UserError, match="this command did not write it"):
            play_arena(short_engine, "random", pgn=pgn)
        assert pgn.read_text() == text
    assert dispatcher.jobs == []


def test_a_file_that_appears_during_the_games_is_kept_and_so_are_the_games(
    play_arena, dispatcher, short_engine, tmp_path
):
    pgn = tmp_path / "games.pgn"
    dispatcher.before_job = lambda: pgn.write_text("1. e4 *")
    with pytest.raises(UserError, match="this command did not write it"):
        play_arena(short_engine, "random", pgn=pgn)
    assert pgn.read_text() == "1. e4 *"
    assert play_arena(short_engine, "random", pgn=tmp_path / "other.pgn")["games"] == 2
    assert len(dispatcher.jobs) == 1


@pytest.mark.parametrize("rules", [{}, {"adjudicate": True, "max_plies": 6}])
def test_every_ending_is_recognised_as_output_of_the_arena(tmp_path, rules):
    fens = ["7k/8/8/8/8/8/7P/K7 w - - 0 1", "7k/8/8/8/8/8/8/KQ6 b - - 60 9"]
    fens.append("r3k3/8/8/8/8/8/8/4K2R w Kq - 0 1")
    players = [player.model_dump() for player in RANDOM_PLAYERS]
    output = play_pairing(None, players, rules, 0, 0, [(fen, []) for fen in fens * 2])
    (tmp_path / "games.pgn").write_bytes(output.file)
    assert is_arena_output(tmp_path / "games.pgn")


@pytest.mark.parametrize(
    "option",
    [
        "option name Pruning Start default 3 min 1 max 20",
        "option name Threads type spin default 0 min 1 max 8",
        "option name Contempt type spin default 0.5",
        "option name Style type combo default Wild var Solid",
        "option name Weight type float default 1.5",
    ],
)
def test_an_invalid_option_line_is_ignored(tmp_path, option):
    engine = write_engine(tmp_path / "engine", option)
    players = [{"name": f"uci:{engine}", "kind": "uci"}, RANDOM]
    output = play_pairing(None, players, {"move_ms": 1}, 0, 0, [(MATE_IN_ONE, [])])
    assert output.details["points"][0] == 1


def test_a_protocol_error_is_not_reported_as_an_illegal_move(tmp_path):
    engine = write_engine(tmp_path / "engine", "option name Ponder type combo default a var a")
    players = [{"name": f"uci:{engine}", "kind": "uci"}, RANDOM]
    with pytest.raises(UserError, match="combo option 'Ponder'"):
        play_pairing(None, players, {"move_ms": 1}, 0, 0, [(MATE_IN_ONE, [])])


def test_a_flag_fall_against_a_bare_king_is_a_draw(tmp_path):
    on_go = '__import__("time").sleep(0.1); print("bestmove 0000", flush=True)'
    players = [{"name": f"uci:{write_engine(tmp_path / 'engine', on_go=on_go)}", "kind": "uci"}]
    opening = "7k/8/8/8/8/8/P7/K7 w - - 0 1", []
    output = play_pairing(None, [*players, RANDOM], {"time_control": "0.01"}, 0, 0, [opening])
    assert output.details["points"] == [0.5, 0]
    (tmp_path / "games.pgn").write_bytes(output.file)
    assert is_arena_output(tmp_path / "games.pgn")


def test_the_fifty_move_rule_counts_from_the_clock_of_the_book(store, tmp_path):
    (tmp_path / "book.epd").write_text("8/8/8/3k4/8/8/8/K6R w - - 98 70")
    settings = ArenaSettings(games=2, book=str(tmp_path / "book.epd"))
    output = tournament.play_tournament(RANDOM_PLAYERS, settings, 0, InlineDispatcher(store), "a")
    file = io.StringIO(output.file.decode())
    for _ in range(2):
        game = chess.pgn.read_game(file)
        assert game.headers["Result"] == "1/2-1/2"
        assert len(list(game.mainline_moves())) == 2


def test_quotes_and_backslashes_in_a_name_are_escaped():
    game = Game(chess.Board(), white=0, result="1-0")
    assert r'[White "a\"] \\b"]' in to_pgn(game, ['a"] \\b', "random"], "1")


def test_a_name_with_a_quote_and_a_bracket_keeps_its_games(play_arena, short_engine, book):
    name = f"""{short_engine} '["a"]' 'b\\c'"""
    result = play_arena(name, "random", book=book)
    assert {rating["name"]: rating["games"] for rating in result["ratings"]} == {
        name: 2,
        "random": 2,
    }


def test_an_sprt_cancels_the_jobs_after_its_verdict(store, broker, tmp_path):
    """Eight jobs of 32 games are in flight, and the first of them gives the verdict."""
    played_games = []

    def run_jobs(jobs, ahead):
        for job in [next(jobs) for _ in range(ahead)]:
            arguments = dict(job.arguments)
            flag = CancellationFlag(broker, arguments.pop("cancellation_id"))
            arguments["players"] = [player.model_dump() for player in RANDOM_PLAYERS]
            output = play_pairing(None, **arguments, is_cancelled=flag.is_set)
            played_games.append(output.details["games"])
            store_output(store, job, output)
            yield job, read_manifest(store, job.prefix)

    players = [PlayerSpec(name="model", kind="model"), PlayerSpec(**RANDOM)]
    dispatcher = SimpleNamespace(store=store, broker=broker, run=run_jobs)
    (tmp_path / "book.epd").write_text("1n2k1n1/8/8/8/8/8/8/1N2K1N1 w - - 92 70")  # short draws
    settings = ArenaSettings(sprt=[0, 400], book=str(tmp_path / "book.epd"))
    output = tournament.play_tournament(players, settings, 0, dispatcher, "a")
    assert output.details["sprt"]["verdict"] == "H0"
    assert output.details["games"] == 32
    assert played_games == [32] + [0] * 7


def test_a_running_pairing_stops_when_it_is_cancelled():
    answers = iter([False, False, True])
    players = [player.model_dump() for player in RANDOM_PLAYERS]
    openings = [(chess.STARTING_FEN, [])]
    output = play_pairing(None, players, {}, 0, 0, openings, is_cancelled=answers.__next__)
    assert output.details == {"games": 0, "forfeits": [], "points": []}


def test_a_worker_rejects_a_model_file_that_is_replaced_during_a_pairing(
    store, tmp_path, monkeypatch
):
    path = tmp_path / "model.safetensors"
    path.write_text("old")
    player = PlayerSpec(
        name="mine", kind="model", model=str(path), is_file=True, identity=[identify(str(path))]
    )
    handlers = {}
    monkeypatch.setattr(service, "worker_client", nullcontext)
    monkeypatch.setattr(service, "work", lambda _, functions, *__: handlers.update(functions))
    monkeypatch.setattr(service, "play_pairing", lambda *_, **__: path.write_text("replaced"))
    service.main(None, store)
    with pytest.raises(UserError, match='the player "mine", changed'):
        handlers["pairing"](players=[player.model_dump()])
    path.unlink()
    identity.verify_checkpoint(store, player)


def test_a_worker_accepts_a_built_in_model(store):
    identity.verify_checkpoint(store, parse_player(store, "chess-mini"))


@pytest.mark.parametrize(
    "template",
    [f'uci:sh -c "TABIYA_TOKEN={SECRET} tabiya uci {{}}"', "uci:sh http://h/move?model={}"],
)
def test_commands_that_differ_in_masked_text_are_distinct_players(store, template):
    entries = [template.format(model) for model in "ab"]
    check_field(entries, ArenaSettings(anchor=f"{entries[0]}=0"))
    first, second = (parse_player(store, entry) for entry in entries)
    assert first.identity != second.identity
    assert first.name != second.name
    assert redact_player_name(first.name) == first.name
    assert SECRET not in first.model_dump_json()
    identity.verify_engine(first)
