"""A name that now stands for other weights is never answered from the old ones."""

import numpy as np
import pytest
from model_builders import call_server, make_weights, store_weights

from tabiya.client import Client
from tabiya.core.errors import NotFoundError, UserError
from tabiya.core.objects import delete_object
from tabiya.core.policy import Observation
from tabiya.core.remote import RemotePolicy
from tabiya.core.runs import run_prefix
from tabiya.inference import models
from tabiya.inference.models import ModelPool
from tabiya.learn.checkpoints import export_weights, policy_of

OBSERVATIONS = [Observation(np.float32([0.1, -0.4, 0.05, 0.6]).tobytes())]


@pytest.fixture(scope="module")
def old_weights():
    return make_weights("float32", seed=0)


@pytest.fixture(scope="module")
def new_weights():
    return make_weights("float32", seed=1)


@pytest.fixture
def checkpoint(store, old_weights):
    return store_weights(store, 1, old_weights)


@pytest.fixture
def pool(store, checkpoint, monkeypatch):
    """A pool that has loaded run@1, and that checks the store only when it is notified."""
    monkeypatch.setattr(models, "_RECHECK_S", 3600)
    return ModelPool(store, ["run"])


def compute_values(policy):
    return policy.act(OBSERVATIONS)[0].values


def test_retrained_step_is_reloaded_on_notification(store, checkpoint, pool, new_weights):
    delete_object(store, checkpoint.prefix)
    store_weights(store, 1, new_weights)
    pool.notice("run")
    assert compute_values(pool.get("run@1")) == compute_values(policy_of(new_weights))


def test_request_with_a_hash_is_answered_only_from_those_weights(
    store, checkpoint, pool, new_weights
):
    delete_object(store, checkpoint.prefix)
    retrained = store_weights(store, 1, new_weights)

    def check_hashes(address):
        with Client(address) as client:
            policy = RemotePolicy(client, "run@1", weights_sha256=retrained.weights_sha256)
            assert compute_values(policy) == compute_values(policy_of(new_weights))
            policy = RemotePolicy(client, "run@1", weights_sha256=checkpoint.weights_sha256)
            with pytest.raises(NotFoundError, match="trained again"):
                compute_values(policy)

    call_server(pool.get, check_hashes)


@pytest.mark.parametrize("name", ["run", "run@1"])
def test_deleted_checkpoint_is_not_served(store, checkpoint, pool, name):
    delete_object(store, checkpoint.prefix)
    pool.notice("run")
    with pytest.raises(NotFoundError):
        pool.get(name)


def test_step_of_a_deleted_run_is_not_served_for_a_new_run(store, pool, new_weights):
    delete_object(store, run_prefix("run"))
    store_weights(store, 2, new_weights)
    pool.notice("run")
    with pytest.raises(NotFoundError):
        pool.get("run@1")


def test_damaged_replacement_is_not_answered_from_the_old_weights(
    store, checkpoint, pool, new_weights
):
    delete_object(store, checkpoint.prefix)
    retrained = store_weights(store, 1, new_weights)
    (store.root / retrained.prefix / retrained.manifest.files[0]).write_bytes(b"damaged")
    pool.notice("run")
    with pytest.raises(UserError, match="damaged"):
        pool.get("run@1")


def test_pruned_checkpoint_is_still_served(store, checkpoint, pool, old_weights, new_weights):
    store_weights(store, 2, new_weights)
    delete_object(store, checkpoint.prefix)
    pool.notice("run")
    assert compute_values(pool.get("run@1")) == compute_values(policy_of(old_weights))


def test_replaced_file_is_reloaded_under_every_name(store, tmp_path, old_weights, new_weights):
    path = export_weights(old_weights, tmp_path / "run.safetensors")
    pool = ModelPool(store, [str(path)])
    export_weights(new_weights, tmp_path / "new.safetensors").replace(path)
    for name in ("run@1", "run", str(path)):
        assert compute_values(pool.get(name)) == compute_values(policy_of(new_weights))
    path.unlink()
    assert compute_values(pool.get("run")) == compute_values(policy_of(new_weights))
    path.write_bytes(b"damaged")
    with pytest.raises(UserError, match="damaged"):
        pool.get("run")
