"""Write the input files and recipes from which `write_store.py` builds its store."""

import gzip
import itertools
import json
import os
import random
import struct
from pathlib import Path

import ale_py
import chess
import gymnasium
import minari
import numpy as np
import tokenizers
import torch
import transformers
from minari.data_collector import EpisodeBuffer

TRANSFORMER = {"layers": 1, "width": 8, "heads": 2, "widening": 1}
TRAIN = {"steps": 8, "checkpoint_every": 4, "batch_size": 8, "warmup_steps": 0, "decay": 0}
TRAIN |= {"learning_rate": 0.03, "muon_rate": 0.1, "precision": "fp32"}
SQUARES = {"name": "chess-squares", **TRANSFORMER}
CAUSAL = {"name": "chess-causal", **TRANSFORMER, "head_width": 4}
IMPALA = {"name": "atari-impala", "tile": 4, "channels": [2, 2], "dense": [8]}
CONV = {"name": "atari-conv", **TRANSFORMER, "channels": 2, "context": 2}
COORDINATES = {"name": "grid-coordinates", **TRANSFORMER}
DISCRIMINATIVE = {"name": "discriminative", "buckets": 4}
GENERATIVE = {"name": "generative", "buckets": 2}
DECISIONS = {"name": "decision-transformer", "buckets": 5, "low": 0, "high": 4, "window": 2}
MASKED = {"window": 4, **TRANSFORMER, "head_width": 4}
LABEL = {"games": ["games.pgn"], "hold_out_every": 4}
COLLECT = {"games": ["asterix", "boxing"], "steps": 64, "expert_steps": 1, "consoles": 2}
COLLECT |= {"max_episode_steps": 32, "width": 8}
ATARI_EVALUATION = {"episodes": 2, "max_episode_steps": 12}
ONLINE = {"episodes": 4, "replay_ratio": 1}
ONLINE_EVALUATION = {"episodes": 8, "curve_episodes": 4, "curve_points": 2}


def make_recipe(domain, model, objective, train=(), **sections):
    """Return a recipe that extends no built-in one, because those may change."""
    parts = {"model": model, "objective": objective, "train": TRAIN | dict(train)}
    return {"domain": domain, **parts, **sections}


def make_chess_recipe(model, objective, data="labelled", **sections):
    return make_recipe("chess", model, objective, data=data, **sections)


def make_atari_recipe(model, objective, **sections):
    return make_recipe("atari", model, objective, data="atari-dt-data", **sections)


def make_grid_recipe(model, objective, **sections):
    return make_recipe("gridworld", model, objective, environment={"level": "open"}, **sections)


# `tabiya run` executes these, in order.
PIPELINE_RECIPES = {
    "chess": make_recipe(
        "chess",
        SQUARES,
        DISCRIMINATIVE,
        label=LABEL,
        evaluate={"puzzles": "puzzles.csv"},
        arena={"opponents": ["random"], "games": 2},
        departures=["The network has one layer."],
    ),
    "generative": make_chess_recipe(CAUSAL, GENERATIVE, pretrain={"steps": 4}),
    "study": make_chess_recipe(
        SQUARES, {"name": "cloning"}, sweep={"seed": [1, 2]}, arena={"games": 2}
    ),
    "atari-dt": make_recipe(
        "atari",
        CONV,
        DECISIONS | {"returns": "scaled"},
        train={"shift": 2, "rotate": True},
        collect=COLLECT,
        evaluate=ATARI_EVALUATION | {"baselines": True, "cloning": True},
    ),
    "grid-dt": make_grid_recipe(
        {"name": "grid-steps", **TRANSFORMER, "context": 2},
        DECISIONS | {"high": 1},
        collect={"episodes": 40},
        evaluate={"episodes": 8},
    ),
    "grid-online": make_grid_recipe(
        COORDINATES, DISCRIMINATIVE, online=ONLINE, evaluate=ONLINE_EVALUATION
    ),
}
# `tabiya train` executes these, in order.
TRAINING_RECIPES = {
    "mirrored": make_chess_recipe(
        SQUARES | {"mirror": True}, DISCRIMINATIVE | {"spacing": "quantile"}, "action-values"
    ),
    "tuned-from-run": make_chess_recipe(SQUARES, DISCRIMINATIVE, **{"from": "chess@4"}),
    "tuned-from-file": make_chess_recipe(SQUARES, DISCRIMINATIVE, **{"from": "chess.safetensors"}),
    "states": make_chess_recipe(CAUSAL, {"name": "states"}, "unlabelled"),
    "language": make_chess_recipe(CAUSAL | {"language_model": "language-model"}, GENERATIVE),
    "paper-values": make_chess_recipe(
        {"name": "chess-paper", **TRANSFORMER, "width": 4},
        DISCRIMINATIVE,
        train={"optimiser": "adamw", "sample": "action"},
    ),
    "paper-generative": make_chess_recipe(
        {"name": "chess-paper", **TRANSFORMER, "width": 4}, GENERATIVE, pretrain={"steps": 4}
    ),
    "paper-policy": make_chess_recipe(
        {"name": "chess-paper-policy", **TRANSFORMER, "width": 4}, {"name": "cloning"}, "best-moves"
    ),
    "patches": make_atari_recipe(
        {"name": "atari-patches", **TRANSFORMER, "context": 2, "positions": "absolute"}
        | {"past_returns": True, "past_actions": True},
        DECISIONS,
        train={"optimiser": "lamb"},
    ),
    "cql": make_atari_recipe(IMPALA, {"name": "cql", "buckets": 5, "target_every": 3}),
    "cpc": make_atari_recipe(
        IMPALA, {"name": "cpc"}, finetune={"objective": {"name": "imitation", "window": 2}}
    ),
    "bert": make_atari_recipe(IMPALA, {"name": "bert", **MASKED}),
    "acl": make_atari_recipe(IMPALA, {"name": "acl", **MASKED}),
    "nature": make_atari_recipe(
        {"name": "atari-nature", "dense": [2]},
        {"name": "imitation"},
        train={"checkpoint_every": 8, "learning_rate": 0.003, "muon_rate": 0.01},
    ),
    "c51": make_recipe(
        "atari",
        IMPALA,
        {"name": "c51", "buckets": 5, "target_every": 3},
        environment={"games": ["breakout"], "max_episode_steps": 20},
        online=ONLINE,
    ),
    "grid-generative": make_grid_recipe(COORDINATES, GENERATIVE, data="grid-dt-data"),
    "tokens": make_grid_recipe({"name": "tokens", **TRANSFORMER}, DISCRIMINATIVE, online=ONLINE),
    "tokens-generative": make_grid_recipe(
        {"name": "tokens", **TRANSFORMER}, GENERATIVE, data="grid-dt-data"
    ),
    "cartpole": make_recipe(
        "gym",
        {"name": "mlp", "width": 8},
        DISCRIMINATIVE | {"high": 10},
        environment={"id": "CartPole-v1"},
        online=ONLINE,
    ),
    "half-finished": make_recipe(
        "chess", SQUARES, DISCRIMINATIVE, data="chess-data", evaluate={"puzzles": "puzzles.csv"}
    )
    | {"seed": 3},
}


def format_toml(value):
    if isinstance(value, dict):
        pairs = (f"{key} = {format_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value)


def write_recipes():
    for name, recipe in (PIPELINE_RECIPES | TRAINING_RECIPES).items():
        lines = (f"{key} = {format_toml(value)}\n" for key, value in recipe.items())
        Path(f"{name}.toml").write_text("".join(lines))


def play_random_game(rng, ply_count):
    board = chess.Board()
    while board.ply() < ply_count and not board.is_game_over():
        board.push(rng.choice(list(board.legal_moves)))
    return board


def write_chess_text():
    rng = random.Random(0)
    lines = (chess.Board().variation_san(play_random_game(rng, 16).move_stack) for _ in range(12))
    Path("games.pgn").write_text("".join(f'[Event "random"]\n\n{line} *\n\n' for line in lines))
    Path("positions.fen").write_text(
        "".join(f"{play_random_game(rng, 30).fen()}\n" for _ in range(12))
    )
    Path("puzzles.csv").write_text(
        "PuzzleId,FEN,Moves,Rating\n"
        "1,7k/8/8/8/8/8/RR6/4K3 b - - 0 1,h8g8 a2a7 g8h8 b2b8,1474\n"
        "2,7k/5ppp/8/8/8/8/8/R3K3 b - - 0 1,h8g8 a1a8,600\n"
    )
    Path("suite.epd").write_text('6k1/5ppp/8/8/8/8/8/R3K3 w - - bm Ra8#; id "back rank";\n')


def prefix_length(text):
    return bytes([len(text)]) + text.encode()


def write_chessbench():
    rng = random.Random(1)
    boards = [play_random_game(rng, ply_count) for ply_count in range(10, 26)]
    records = {"action-values": [], "best-moves": [], "state-values": []}
    for board in boards:
        fen = prefix_length(board.fen())
        moves = [move.uci() for move in board.legal_moves]
        for move in moves:
            probability = struct.pack(">d", rng.random())
            records["action-values"].append(fen + prefix_length(move) + probability)
        records["best-moves"].append(fen + rng.choice(moves).encode())
        records["state-values"].append(fen + struct.pack(">d", rng.random()))
    for name, values in records.items():
        end_offsets = itertools.accumulate(map(len, values))
        index = struct.pack(f"<{len(values)}q", *end_offsets)
        Path(f"{name}.bag").write_bytes(b"".join(values) + index)


def write_dqn_replay():
    """Write one whole episode of five steps, after Dopamine's three steps of padding."""
    directory = Path("dqn/Breakout/1/replay_logs")
    directory.mkdir(parents=True)
    shades = [0, 0, 0, 10, 20, 30, 40, 50]
    arrays = {
        "$store$_observation": np.multiply.outer(shades, np.ones((84, 84))).astype(np.uint8),
        "$store$_action": np.array([0, 0, 0, 1, 2, 3, 0, 2], np.int32),
        "$store$_reward": np.array([0, 0, 0, 0, 1, 0, 0, 1], np.float32),
        "$store$_terminal": np.array([0, 0, 0, 0, 0, 0, 0, 1], np.uint8),
        "add_count": np.array(len(shades)),
    }
    for name, array in arrays.items():
        with gzip.open(directory / f"{name}_ckpt.0.gz", "wb") as file:
            np.save(file, array)


def write_minari():
    os.environ["MINARI_DATASETS_PATH"] = str(Path("minari").resolve())
    gymnasium.register_envs(ale_py)
    game = gymnasium.make("ALE/Asterix-v5", max_episode_steps=4)
    observations = [game.reset(seed=0)[0]]
    actions = [1, 2, 3, 4]
    outcomes = []
    for action in actions:
        observation, *outcome, _ = game.step(action)
        observations.append(observation)
        outcomes.append(outcome)
    rewards, terminated, truncated = map(list, zip(*outcomes, strict=True))
    episode = EpisodeBuffer(0, 0, None, observations, actions, rewards, terminated, truncated, {})
    minari.create_dataset_from_buffers("asterix/random-v0", [episode], game)


def write_language_model():
    """Write an untrained GPT-2 of width 8, with one token for each printable ASCII character."""
    vocabulary = {chr(code): code - 32 for code in range(32, 127)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(
        "language-model"
    )
    torch.manual_seed(0)
    sizes = {
        "vocab_size": len(vocabulary),
        "n_embd": 8,
        "n_layer": 1,
        "n_head": 2,
        "n_positions": 128,
    }
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2Model(config).save_pretrained("language-model")


def write_inputs():
    """Write every input into the working directory."""
    write_recipes()
    write_chess_text()
    write_chessbench()
    write_dqn_replay()
    write_minari()
    write_language_model()
