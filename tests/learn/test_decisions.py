import numpy as np
import pytest
import torch

from tabiya.client import Session
from tabiya.core.episodes import SessionPlayer
from tabiya.core.errors import UserError
from tabiya.core.policy import Observation
from tabiya.data.pools import window_steps
from tabiya.learn import sessions
from tabiya.learn.build import build_objective
from tabiya.learn.decision_policy import DecisionPolicy
from tabiya.learn.draws import draw
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.networks.decisions import Steps
from tabiya.learn.objectives.decisions import action_chances, expert_returns
from tabiya.learn.optimisers import Lamb
from tabiya.runner.recipe import load_recipe

SMALL = ["model.width=16", "model.heads=2", "model.layers=2", "objective.temperature=1"]
MODELS = {
    "default": ("atari-small", "model.channels=4"),
    "cloning": (
        "atari-small",
        "model.channels=4",
        "objective.returns=none",
        "evaluate.cloning=false",
    ),
    "paper": ("atari-paper-10m",),
    "relative patches": ("atari-paper-10m", "model.positions=relative", "objective.window=7"),
}
STEPS, EPISODES = 12, 3
FRAMES = np.random.default_rng(0).integers(256, size=(STEPS, EPISODES, 84, 84), dtype=np.uint8)
REWARDS = np.random.default_rng(1).integers(-2, 3, size=(STEPS + 1, EPISODES)).astype(float)


def random_policy(model):
    recipe, *changes = MODELS[model]
    spec = load_recipe(recipe, [*SMALL, *changes]).run_settings().spec
    torch.manual_seed(0)
    objective = build_objective(spec)
    for weights in objective.parameters():  # layers that start at zero would hide a fault
        weights.data += 0.2 * torch.randn_like(weights)
    return DecisionPolicy(objective, spec, choose_hardware("fp32", False), "test@0")


def play(policy, before_step=lambda step: None, episodes=range(EPISODES)):
    player, playing = SessionPlayer(policy, EPISODES, np.random.default_rng(2), {}), list(episodes)
    decisions = []
    for step in range(STEPS):
        before_step(step)
        decisions.append(
            player.decide(playing, FRAMES[step, playing], REWARDS[step, playing], True)
        )
    return decisions


def chances(decisions):
    return np.array([[list(each.values.values()) for each in step] for step in decisions])


@pytest.mark.parametrize("model", MODELS)
def test_cached_steps_agree_with_a_full_pass_over_a_training_window(model):
    policy = random_policy(model)
    decisions, network = play(policy), policy.network
    buckets = np.array([[each.return_bucket for each in step] for step in decisions])
    actions = np.array([[int(each.action) for each in step] for step in decisions])
    assert np.ptp(chances(decisions), axis=0).max() > 0.05
    for step in range(STEPS):
        size = STEPS if network.slides else 4
        [places], present = window_steps(np.array([step]), np.array([STEPS]), size)
        parts = FRAMES[places], buckets[places[1:]], actions[places[1:]], REWARDS[places[1:] + 1]
        window = [torch.from_numpy(part).transpose(0, 1) for part in parts]
        full = network(Steps(*window, torch.from_numpy(present))).actions[:, -1].softmax(-1)
        assert chances(decisions)[step] == pytest.approx(full.detach().numpy(), abs=1e-4)
    attention = decisions[-1][0].attention
    assert attention.sum() == pytest.approx(1, abs=1e-4)
    assert len(attention) == (49 if network.stem.tokens == 1 else 36)


@pytest.mark.parametrize("model", MODELS)
def test_neither_a_lost_session_nor_the_batch_changes_an_episode(model, monkeypatch):
    policy = random_policy(model)
    whole = chances(play(policy))
    assert chances(play(policy, episodes=[1]))[:, 0] == pytest.approx(whole[:, 1], abs=1e-4)

    def expire(step):
        monkeypatch.setattr(sessions, "SESSION_EXPIRY_S", 0 if step in (2, 9) else 99)
        policy.sessions.tidy()
        assert step not in (2, 9) or not len(policy.sessions)
        monkeypatch.setattr(sessions, "SESSION_EXPIRY_S", 99)

    assert chances(play(policy, expire)) == pytest.approx(whole, abs=1e-4)


def test_sessions_are_bounded_in_number_and_bytes(monkeypatch):
    policy = random_policy("default")
    whole, each = chances(play(policy)), policy.sessions.bytes // EPISODES
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 2)
    assert chances(play(policy)) == pytest.approx(whole, abs=1e-4)
    assert (len(policy.sessions), policy.sessions.bytes) == (2, 2 * each)
    monkeypatch.setattr(sessions, "MAX_SESSION_BYTES", each)
    play(policy)
    assert len(policy.sessions) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda turn: turn.ClearField("session"), "Give each a session"),
        (lambda turn: setattr(turn, "step", 3), "cannot have 0 steps"),
        (lambda turn: (setattr(turn, "step", 1), turn.past.add(action=18)), "action below 18"),
        (lambda turn: (setattr(turn, "step", 1), turn.past.add(array=b"1")), "arrays of"),
        (lambda turn: setattr(turn.sampling, "sampler", "best"), "sampler"),
        (lambda turn: setattr(turn.sampling, "kappa", np.nan), "kappa"),
    ],
)
def test_a_bad_turn_is_refused_before_any_session_moves(change, message):
    policy, (good, bad) = random_policy("default"), (Session().turn(0, False) for _ in "ab")
    change(bad)
    with pytest.raises(UserError, match=message):
        policy.act([Observation(FRAMES[0, 0].tobytes(), turn=turn) for turn in (good, bad)])
    assert not len(policy.sessions)


def test_the_papers_tokens_see_the_past_and_their_whole_frame():
    sees = random_policy("paper").network.layout(4)[0, 0, 0] == 0
    expected = torch.ones(156, 156).tril().bool()
    for first in range(0, 156, 39):
        expected[first : first + 36, first : first + 36] = True
    assert torch.equal(sees, expected)


def test_the_papers_returns_have_121_buckets():
    with torch.device("meta"):
        objective = build_objective(load_recipe("atari-paper-10m").run_settings().spec)
    returns = torch.tensor([-25.0, -20, 0, 1, 99, 100, 500])
    assert objective.bucket_of(returns).tolist() == [0, 0, 20, 21, 119, 120, 120]
    assert len(objective.network.embed_return) == 121


@pytest.mark.parametrize(("size", "layers", "width"), [(10, 4, 512), (40, 6, 768), (200, 10, 1280)])
def test_the_papers_sizes(size, layers, width):
    with torch.device("meta"):
        objective = build_objective(load_recipe(f"atari-paper-{size}m").run_settings().spec)
    count = sum(weights.numel() for weights in objective.parameters())
    assert count == pytest.approx(12 * layers * width**2, rel=0.03)  # GPT-2's blocks
    assert size == 10 or count == pytest.approx(size * 1e6, rel=0.1)


def test_kappa_tilts_the_returns_as_the_paper_says():
    logits, no = np.log([[0.7, 0.2, 0.1]] * 2), np.zeros((2, 1), bool)
    weights = np.array([0.7, 0.2 * np.exp(5), 0.1 * np.exp(10)])
    tilted = expert_returns(logits, np.array([[0], [10]]), no)
    assert tilted == pytest.approx(np.array([[0.7, 0.2, 0.1], weights / weights.sum()]))


def test_the_notebook_takes_the_best_of_128_returns_and_a_likely_action():
    logits, yes, rng = -np.arange(12.0)[None], np.ones((1, 1), bool), np.random.default_rng(0)
    drawn = (0.75 * logits + rng.gumbel(size=(5000, 128, 12))).argmax(-1).max(1)
    shares = np.bincount(drawn, minlength=12) / 5000
    assert expert_returns(logits, np.zeros((1, 1)), yes)[0] == pytest.approx(shares, abs=0.02)
    halved = action_chances(np.log([[0.1, 0.4, 0.2, 0.3]]), np.ones((1, 1)), yes)
    assert halved[0] == pytest.approx([0, 4 / 7, 0, 3 / 7])


def test_a_draw_never_takes_what_has_no_chance():
    uniform = np.array([0, 0.2499, 0.25, 1 - 1e-16])
    assert draw(np.array([[0, 0.25, 0, 0.75, 0]] * 4), uniform).tolist() == [1, 1, 3, 3]


def test_lamb_moves_a_matrix_in_proportion_to_its_size():
    matrix, bias = torch.nn.Parameter(torch.tensor([[3.0, 4]])), torch.nn.Parameter(torch.zeros(1))
    matrix.grad, bias.grad = torch.tensor([[10, -0.1]]), torch.tensor([2.0])
    with torch.no_grad():
        Lamb([matrix, bias], 0.1, 0).step(0.1)
    stride = 0.1 * 5 / 2**0.5  # Adam's first update is the gradient's sign
    assert matrix.tolist()[0] == pytest.approx([3 - stride, 4 + stride], abs=1e-4)
    assert bias.item() == pytest.approx(-0.1, abs=1e-4)
