"""A model whose outputs are NaN makes no decision."""

from contextlib import nullcontext

import chess
import numpy as np
import pytest
from model_builders import call_server, make_weights, store_weights

from tabiya import api
from tabiya.client import Client, ServerError
from tabiya.core.errors import UserError
from tabiya.core.policy import Observation
from tabiya.core.remote import RemotePolicy
from tabiya.domains.chess.uci import UciEngine
from tabiya.inference import models
from tabiya.learn.checkpoints import policy_of

MESSAGE = "The model run@1 outputs NaN or infinity"
FRAME = np.ones((84, 84), np.uint8)


@pytest.fixture(scope="module")
def diverged_policy():
    return policy_of(make_weights("chess", scale=1e30))


@pytest.mark.parametrize("model_type", ["sequence", "stack"])
def test_session_policy_refuses_non_finite_outputs(model_type):
    model = api.Model(policy_of(make_weights(model_type, scale=1e30)))
    with pytest.raises(UserError, match=MESSAGE):
        model.play([api.Session()], [FRAME], [0])


def test_network_policy_refuses_non_finite_outputs(diverged_policy):
    with pytest.raises(UserError, match=MESSAGE):
        api.Model(diverged_policy).act(chess.STARTING_FEN)


def test_server_answers_with_failed_precondition(diverged_policy):
    def check_errors(address):
        with Client(address) as client:
            with pytest.raises(ServerError, match=MESSAGE) as caught:
                client.act("run", chess.STARTING_FEN)
            assert caught.value.code == "FAILED_PRECONDITION"
            with pytest.raises(UserError, match=MESSAGE):
                RemotePolicy(client, "run").act([Observation(chess.STARTING_FEN)])

    call_server(lambda *_: diverged_policy, check_errors)


def test_uci_reports_the_model_and_plays_no_move(diverged_policy):
    lines = []
    engine = UciEngine(lambda *_: nullcontext(diverged_policy), "run", None, lines.append)
    with pytest.raises(UserError, match=MESSAGE):
        engine.run(["isready", "go"])
    assert [line.partition(":")[0] for line in lines] == [
        f"info string {MESSAGE}",
        "readyok",
        f"info string {MESSAGE}",
    ]


@pytest.mark.parametrize("scale", [1e30, float("nan")])
def test_server_keeps_the_older_checkpoint_while_the_newest_has_diverged(store, monkeypatch, scale):
    monkeypatch.setattr(models, "_RECHECK_S", -1)
    store_weights(store, 1, make_weights("chess"))
    pool = models.ModelPool(store, ["run"])
    store_weights(store, 2, make_weights("chess", scale=scale))
    assert pool.get("run").version == "run@1"
    with monkeypatch.context() as patch:
        reads = []
        patch.setattr(models, "read_weights", lambda *arguments: reads.append(arguments))
        assert pool.get("run").version == "run@1"
        assert reads == []
    store_weights(store, 3, make_weights("chess", seed=1))
    assert pool.get("run").version == "run@3"
