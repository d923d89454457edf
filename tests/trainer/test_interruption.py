"""Checkpoints on SIGTERM, on Ctrl-C and by elapsed time."""

import os
import signal
from types import SimpleNamespace

import pytest
from helpers import Tabiya, online_recipe, overrides, processes_of, wait_for

from tabiya.core.errors import UserError
from tabiya.core.runs import checkpoint_steps, list_checkpoints, open_checkpoint, run_stream
from tabiya.core.streams import Consumer
from tabiya.data.trajectory_stream import Subscriber
from tabiya.learn.hardware import choose_hardware
from tabiya.learn.optimisers import Optimiser
from tabiya.runner.recipe import load_recipe
from tabiya.runner.services import local_services
from tabiya.runner.training import train_stage
from tabiya.trainer import interruption
from tabiya.trainer import run as trainer_run
from tabiya.trainer.request import TrainRequest

NO_SCHEDULED_CHECKPOINT = ["train.steps=1000000", "train.checkpoint_every=1000000"]


@pytest.fixture(autouse=True)
def fail_on_unhandled_sigterm():
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("unhandled SIGTERM"))
    yield
    signal.signal(signal.SIGTERM, previous_handler)


@pytest.fixture
def step_hooks(monkeypatch):
    """Return a dictionary from a step, counted from 1, to a function to call once during it."""
    hooks = {}
    original_step = Optimiser.step

    def call_hook_and_step(optimiser, index):
        hooks.pop(index + 1, lambda: None)()
        original_step(optimiser, index)

    monkeypatch.setattr(Optimiser, "step", call_hook_and_step)
    return hooks


@pytest.mark.parametrize(
    ("signal_number", "step", "expected_steps"),
    [(signal.SIGTERM, 13, [10, 13]), (signal.SIGINT, 1, [1]), (signal.SIGTERM, 20, [10, 20])],
)
def test_a_signal_saves_the_current_step_and_the_run_resumes_bit_identically(
    store, trained, train_in_process, step_hooks, signal_number, step, expected_steps
):
    previous_handler = signal.getsignal(signal_number)
    step_hooks[step] = lambda: signal.raise_signal(signal_number)
    assert train_in_process() == signal_number
    assert checkpoint_steps(store, "r") == expected_steps
    assert signal.getsignal(signal_number) is previous_handler
    assert train_in_process() == 0
    expected_hash = open_checkpoint(trained, "tiny").weights_sha256
    assert open_checkpoint(store, "r@30").weights_sha256 == expected_hash


def test_a_second_ctrl_c_exits_without_a_checkpoint(store, train_in_process, step_hooks):
    step_hooks[13] = lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]
    with pytest.raises(KeyboardInterrupt):
        train_in_process()
    assert checkpoint_steps(store, "r") == [10]


def test_a_second_sigterm_does_not_cancel_the_checkpoint(store, train_in_process, step_hooks):
    step_hooks[13] = lambda: [signal.raise_signal(signal.SIGTERM) for _ in range(2)]
    train_in_process()
    assert checkpoint_steps(store, "r") == [10, 13]


def test_a_checkpoint_is_written_ten_minutes_after_the_previous_one(
    store, trained, train_in_process, step_hooks, monkeypatch
):
    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(interruption, "time", clock)
    # The scheduled checkpoint at step 10 restarts the timer at 1,100 s.
    for step, now_s in {2: 599, 3: 600, 9: 1100, 12: 1699, 14: 1700}.items():
        step_hooks[step] = lambda now_s=now_s: setattr(clock, "now_s", now_s)
    written_steps = []
    train_in_process(on_checkpoint=lambda checkpoint: written_steps.append(checkpoint.step))
    assert written_steps == [3, 10, 14, 20, 30]
    assert checkpoint_steps(store, "r") == [10, 20, 30]
    expected_hash = open_checkpoint(trained, "tiny").weights_sha256
    assert open_checkpoint(store, "r").weights_sha256 == expected_hash


def test_a_trainer_stops_if_another_has_checkpointed_at_an_unscheduled_step(
    store, train_in_process, step_hooks
):
    def run_second_trainer():
        step_hooks[13] = lambda: signal.raise_signal(signal.SIGTERM)
        train_in_process()

    step_hooks[12] = run_second_trainer
    with pytest.raises(UserError, match="Another trainer wrote step 13 "):
        train_in_process()
    assert checkpoint_steps(store, "r") == [10, 13]


def test_a_trainer_that_waits_for_actors_stops_at_once(store, broker, monkeypatch):
    def signal_during_first_read(subscriber):
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("the trainer kept waiting")

    monkeypatch.setattr(Subscriber, "_read", signal_during_first_read)
    settings = load_recipe("gridworld-demo", online_recipe()).run_settings()
    request = TrainRequest(run="r", settings=settings, from_actors=True)
    result = trainer_run.train(store, request, choose_hardware("fp32", False), broker=broker)
    assert result == signal.SIGTERM
    assert checkpoint_steps(store, "r") == [0]


def test_a_signal_during_a_rollout_saves_the_completed_steps(store, step_hooks, monkeypatch):
    original_local_rollouts = trainer_run.local_rollouts
    interrupted_steps = []

    def build_interrupted_source(learner, *arguments):
        play_rollout = original_local_rollouts(learner, *arguments)

        def signal_or_play():
            if learner.step >= 3:
                interrupted_steps.append(learner.step)
                signal.raise_signal(signal.SIGTERM)
            return play_rollout()

        return signal_or_play

    monkeypatch.setattr(trainer_run, "local_rollouts", build_interrupted_source)
    settings = load_recipe("gridworld-demo", online_recipe()).run_settings()
    request = TrainRequest(run="r", settings=settings)
    trainer_run.train(store, request, choose_hardware("fp32", False))
    [step] = interrupted_steps
    assert checkpoint_steps(store, "r") == [0, step]
    assert open_checkpoint(store, "r").manifest.details["logs"][-1]["frames"] > 0


def test_sigterm_to_one_rank_stops_all_ranks_with_a_checkpoint(games_store, recipe, broker):
    cli = Tabiya(games_store.url, TABIYA_REDIS_URL=broker.url)
    options = ["--data=games", "--name=r", "--gpus=0", "--cpu-ranks=2"]
    progress = Consumer(broker, run_stream("r"), "test")
    with cli.start("train", recipe, *options, *overrides(*NO_SCHEDULED_CHECKPOINT)) as process:
        try:
            wait_for(lambda: progress.messages(0), "the first log")
            commands = processes_of(games_store.url)
            [rank_1] = [pid for pid, command in commands.items() if "cli rank" in command]
            os.kill(rank_1, signal.SIGTERM)
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 143, stderr
    assert 'SIGTERM stopped "r"' in stderr
    [checkpoint] = list_checkpoints(games_store, "r")
    assert checkpoint.step > 25
    assert checkpoint.manifest.origin["ranks"] == 2


def test_an_interrupted_runner_waits_for_its_trainers_checkpoint(games_store, recipe):
    settings = load_recipe(str(recipe), NO_SCHEDULED_CHECKPOINT).run_settings()
    request = TrainRequest(run="r", settings=settings, data="games")
    with pytest.raises(KeyboardInterrupt), local_services(games_store) as services:
        progress = Consumer(services.broker, run_stream("r"), "test")
        for _ in train_stage(services, request, threads=1):
            if progress.messages(0):
                raise KeyboardInterrupt
    [checkpoint] = list_checkpoints(games_store, "r")
    assert checkpoint.step >= 25
    assert services.group.children[-1].process.returncode == 143
