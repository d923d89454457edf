import shutil

import pytest

from tabiya.learn.hardware import choose_hardware
from tabiya.runner.recipe import load_recipe
from tabiya.trainer.request import TrainRequest
from tabiya.trainer.run import train


@pytest.fixture
def games_store(store, trained):
    """Return an empty store with a copy of the dataset "games"."""
    shutil.copytree(trained.root / "datasets/games", store.root / "datasets/games")
    return store


@pytest.fixture
def train_in_process(games_store, recipe):
    """Return a function that trains the tiny recipe on "games" and returns `train`'s result."""

    def train_run(*assignments, run="r", **callbacks):
        settings = load_recipe(str(recipe), assignments).run_settings()
        request = TrainRequest(run=run, settings=settings, data="games")
        return train(games_store, request, choose_hardware("fp32", False), **callbacks)

    return train_run
