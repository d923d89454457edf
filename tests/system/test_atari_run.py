import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import Tabiya, episode, overrides, readme_command, serving, store_episodes
from PIL import Image

from tabiya.client import Client, ServerError, Session
from tabiya.core.episodes import SessionPlayer
from tabiya.core.runs import open_checkpoint
from tabiya.core.store import open_store
from tabiya.learn.checkpoints import policy_of, read_weights

TINY = overrides(
    'collect.games=["carnival", "pong"]',
    "collect.steps=400",
    "collect.expert_steps=100",
    "collect.consoles=2",
    "collect.max_episode_steps=100",
    "model.width=32",
    "model.channels=8",
    "train.steps=20",
    "train.batch_size=4",
    "train.checkpoint_every=10",
    "train.shift=2",
    "train.precision=fp32",
    "evaluate.episodes=2",
    "evaluate.max_episode_steps=90",
    "evaluate.baselines=true",
    "evaluate.cloning=true",
)
TRAIN = ["train", "atari-demo", *TINY]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    store = open_store(str(tmp_path_factory.mktemp("atari")))
    cli, command = Tabiya(store.url), [*readme_command("run atari-demo")[1:], "--name=tiny", *TINY]
    return cli, store, command, cli.json(*command)


def test_a_run_goes_from_nothing_to_a_report_with_videos(run):
    cli, _, command, result = run
    metrics, page = result["metrics"], Path(result["report"]).read_text()
    players = {"model", "kappa=0", "cloning", "data", "specialists", "constant", "random"}
    assert (result["model"], set(metrics["players"])) == ("tiny@20", players)
    assert metrics["iqm"] == pytest.approx(
        (np.mean(metrics["games"]["pong"]["returns"]) + 20.7) / 35.3
    )
    assert "No human score is known for carnival" in page
    pictures = re.findall(r'src="data:image/webp;base64,([^"]+)" alt="(\w+ \w+)', page)
    assert [alt for _, alt in pictures] == ["A video", "Attention over", "Attention over"] * 2
    video = Image.open(io.BytesIO(base64.b64decode(pictures[0][0])))
    assert (video.size, video.n_frames > 30) == ((160, 214), True)
    assert cli.json(*command)["metrics"] == metrics


def test_a_study_sets_methods_beside_the_specialists_that_made_their_data(run):
    methods = ["atari-impala-bc", "atari-cql"]  # of eight, each of which takes seconds to start
    changes = [f"sweep.extends={methods}", "data=tiny-data", "train.steps=2", "train.batch_size=4"]
    changes += ["train.precision=fp32", "evaluate.episodes=1", "evaluate.max_episode_steps=10"]
    command = readme_command("run atari-methods")[1:]
    result = run[0].json(*command, *overrides(*changes), "--workers=1")
    assert [each["model"] for each in result["runs"]] == [f"atari-methods-{m}@2" for m in methods]
    page = Path(result["report"]).read_text()
    assert all(name in page for name in [*methods, "The specialists"])


def test_evaluate_plays_any_game_and_says_what_it_cannot(run):
    cli = run[0]
    options = ["--episodes", 2, "--max-episode-steps", 30, "--sampler", "notebook"]
    result = cli.json("evaluate", "tiny", "--games", "MsPacman", *options)
    assert (list(result["games"]), result["dqn_iqm"]) == (["ms_pacman"], None)
    assert "ms_pacman" in Path(cli.json("report", "tiny")["report"]).read_text()
    assert 'Did you mean "pong"' in cli.refusal("evaluate", "tiny", "--games", "pnog", *options)
    assert "uint8 arrays" in cli.refusal("act", "tiny", "--fen", "8/8/8/8/8/8/8/K6k w - - 0 1")


def test_a_resumed_run_ends_with_the_same_weights(run):
    cli, store, *_ = run
    command = [*TRAIN, "--name", "again", "--data", "tiny-data"]
    whole = cli.json(*command)["weights_sha256"]
    cli.json("delete", "again@20")
    assert cli.json(*command)["weights_sha256"] == whole
    assert whole != open_checkpoint(store, "tiny-cloning").weights_sha256
    assert "data was" in cli.refusal(*command[:-1], "tiny-data:top=0.5")


def test_two_ranks_have_one_ranks_loss(run):
    cli, store, *_ = run
    cli.json(*TRAIN, "--data", "tiny-data", "--name", "two", "--cpu-ranks", 2)
    one, two = (open_checkpoint(store, f"{n}@10").manifest.details["logs"] for n in ("tiny", "two"))
    assert two[0]["loss"] == pytest.approx(one[0]["loss"], rel=1e-4)


def test_an_episode_outlives_its_server_and_keeps_its_checkpoint(run):
    cli, store, *_ = run
    frames = np.random.default_rng(0).integers(256, size=(12, 3, 84, 84), dtype=np.uint8)
    policy = policy_of(read_weights(store, open_checkpoint(store, "tiny@10")))
    local = SessionPlayer(policy, 3, np.random.default_rng(0), {"kappa": 3})
    sessions = [Session(each.seed, kappa=3) for each in local.sessions]
    for model, steps in (("tiny@10", range(9)), ("tiny", range(9, 12))):
        with serving(cli, model) as (address, _), Client(address) as client:
            for step in steps:
                theirs = client.play("tiny", sessions, frames[step], [step % 2] * 3)
                ours = local.decide(np.arange(3), frames[step], np.full(3, step % 2))
                for remote, own in zip(theirs, ours, strict=True):
                    assert remote.model_version == "tiny@10"
                    assert remote.values == pytest.approx(own.values, abs=0.01)
            with pytest.raises(ServerError, match=r"Client\.play"):
                client.act("tiny", frames[0, 0])


def test_fine_tuning_on_two_datasets_learns_which_action_pays(run):
    """The frame's bright side says which of two actions pays. Half of the episodes do nothing."""
    cli, store, *_ = run
    rng, sides = np.random.default_rng(0), np.zeros((2, 84, 84), np.uint8)
    sides[0, :, :42] = sides[1, :, 42:] = 200
    for name, good in (("good", 1), ("bad", 0)):
        shown = rng.integers(2, size=(40, 8))
        store_episodes(store, name, [episode(sides[s], (3 + s) * good, [good] * 8) for s in shown])
    changes = ["train.steps=120", "train.batch_size=8", "train.top_share=1", "train.warmup_steps=5"]
    sources = ["--data", "good", "--data", "bad", "--from", "tiny", "--name", "tuned"]
    cli.json(*TRAIN, *sources, *overrides(*changes))
    policy = policy_of(read_weights(store, open_checkpoint(store, "tuned")))

    def share_paid(kappa):
        player, shown = SessionPlayer(policy, 200, rng, {"kappa": kappa}), np.arange(200) % 2
        decisions = player.decide(np.arange(200), sides[shown], np.zeros(200))
        return np.mean([int(each.action) for each in decisions] == 3 + shown)

    assert share_paid(-10) < 0.15 < 0.3 < share_paid(0) < 0.7 < 0.85 < share_paid(10)
