import asyncio
import gc
import re
import subprocess
import sys
import urllib.request
import weakref
from pathlib import Path

import chess
import numpy as np
import pytest
from helpers import MATE_IN_ONE, Tabiya, random_boards, serving

from tabiya.client import AsyncClient, Client, ServerError, Session
from tabiya.core.policy import Decision, Observation
from tabiya.core.processes import free_port
from tabiya.core.remote import RemotePolicy, response_of
from tabiya.core.runs import open_checkpoint
from tabiya.inference import models
from tabiya.learn.checkpoints import policy_of, read_weights

FENS = [board.fen() for board in random_boards(40)]


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    cli, file = Tabiya(trained.url), tmp_path_factory.mktemp("export") / "early.safetensors"
    cli.json("export", "tiny@10", file)
    with serving(cli, "tiny", file) as addresses:
        yield addresses


@pytest.fixture
def client(server):
    with Client(server[0]) as client:
        yield client


@pytest.mark.parametrize(("name", "step"), [("tiny", 30), ("tiny@20", 20), ("early", 10)])
def test_each_model_answers_as_it_does_in_process(client, trained, name, step):
    local = policy_of(read_weights(trained, open_checkpoint(trained, f"tiny@{step}")))
    observations = list(map(Observation, FENS))
    remote = RemotePolicy(client, name).act(observations, distributions=True)
    for theirs, ours in zip(remote, local.act(observations, distributions=True), strict=True):
        assert theirs.model_version == f"tiny@{step}"
        assert theirs.values == pytest.approx(ours.values, abs=1e-3)
        assert np.allclose(theirs.distribution.edges, ours.distribution.edges)
        assert np.allclose(
            theirs.distribution.probabilities, ours.distribution.probabilities, atol=1e-3
        )


def test_both_clients_give_distributions_on_request(client, server, trained):
    async def ask():
        async with AsyncClient(server[0]) as other:
            return await other.act("tiny", FENS[0], distributions=True)

    local = policy_of(read_weights(trained, open_checkpoint(trained, "tiny")))
    [ours] = local.act([Observation(FENS[0])], distributions=True)
    for theirs in (client.act_many("tiny", FENS, distributions=True)[0], asyncio.run(ask())):
        rows = [theirs.distributions[move] for move in ours.values]
        assert np.allclose(rows, ours.distribution.probabilities, atol=1e-3)
        assert np.allclose(theirs.bucket_edges, ours.distribution.edges)
    assert client.act("tiny", FENS[0]).distributions is None


def test_thousands_of_calls_at_once_each_get_their_own_answer(server):
    async def ask():
        async with AsyncClient(server[0]) as client:
            return await asyncio.gather(*(client.act("tiny", fen) for fen in FENS * 75))

    legal = [{move.uci() for move in chess.Board(fen).legal_moves} for fen in FENS]
    assert [set(decision.values) for decision in asyncio.run(ask())] == legal * 75


def test_the_client_and_the_command_agree(client, server, trained):
    decision = client.act("tiny", chess.STARTING_FEN, ["e2e4"])
    fen = "rnbqkbnr/pppppppp/8/8/4P3/8/PPPP1PPP/RNBQKBNR b KQkq - 0 1"
    assert set(decision.values) == {move.uci() for move in chess.Board(fen).legal_moves}
    assert client.act_many("tiny", [fen])[0] == decision
    for where in ([], ["--server", server[0]]):
        printed = Tabiya(trained.url).json("act", "tiny", "--fen", fen, *where)
        assert printed["values"] == pytest.approx(decision.values, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "fen", "code", "message"),
    [
        ("tiny", "8/8/8/8/8/8/8/8 w - - 0 1", "INVALID_ARGUMENT", "impossible"),
        ("tinny", MATE_IN_ONE, "NOT_FOUND", 'Did you mean "tiny"'),
        ("tiny@11", MATE_IN_ONE, "NOT_FOUND", "10, 20, 30"),
        ("../tiny", MATE_IN_ONE, "NOT_FOUND", "no model"),
    ],
)
def test_mistakes_get_a_code_and_a_cause(client, model, fen, code, message):
    with pytest.raises(ServerError, match=message) as caught:
        client.act(model, fen)
    assert caught.value.code == code


def test_a_checkpoint_that_makes_way_is_freed_at_once(trained, monkeypatch):
    monkeypatch.setattr(models, "MOST_LOADED", 1)
    pool = models.ModelPool(trained, ["tiny@10"])
    pool.get("tiny@10").act([Observation(MATE_IN_ONE)])
    weights = weakref.ref(next(pool.get("tiny@10").objective.parameters()))
    gc.disable()  # a busy server may go for hours without a full collection
    try:
        pool.get("tiny@20")
        assert weights() is None
    finally:
        gc.enable()


def test_requests_are_counted(client, server):
    client.act("tiny", MATE_IN_ONE)
    metrics = urllib.request.urlopen(server[1]).read().decode()
    assert re.search(r'tabiya_inference_requests_total{code="OK"} [1-9]', metrics)


def test_a_taken_port_and_an_open_address_without_a_token_are_refused(server, trained):
    cli = Tabiya(trained.url)
    assert "--port" in cli.refusal("serve", "tiny", "--port", server[0].split(":")[1])
    assert "TABIYA_TOKEN" in cli.refusal("serve", "tiny", "--host", "0.0.0.0")


def test_a_token_is_checked(trained):
    with serving(Tabiya(trained.url, TABIYA_TOKEN="secret"), "tiny@10") as (address, _):
        assert Client(address, "secret").act("tiny", MATE_IN_ONE).model_version == "tiny@10"
        for token in (None, "guess"):
            with pytest.raises(ServerError, match="TABIYA_TOKEN"):
                Client(address, token).act("tiny", MATE_IN_ONE)


def test_the_client_imports_nothing_heavy():
    code = "import sys, tabiya.client; print({'torch', 'numpy', 'tabiya.core'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_stubs_are_up_to_date(tmp_path):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, root / "scripts/generate_stubs.py", tmp_path], check=True)
    stubs = list(tmp_path.rglob("*_pb2*"))
    assert stubs
    for stub in stubs:
        assert stub.read_text() == (root / "protos" / stub.relative_to(tmp_path)).read_text()


def test_loopback_is_not_sent_through_a_proxy(server, trained):
    proxy = f"http://127.0.0.1:{free_port()}"
    cli = Tabiya(trained.url, https_proxy=proxy, no_proxy="")
    assert (
        cli.json("act", "tiny", "--fen", MATE_IN_ONE, "--server", server[0])["model_version"]
        == "tiny@30"
    )


def test_the_client_unpacks_likelihoods_and_attention():
    class Canned(Client):
        def call(self, request):
            assert request.distributions
            return response_of([self.decision], True)

    with Canned() as client:
        table = np.array([[-1, -2], [-3, -4]])
        client.decision = Decision("a", {"a": 1, "b": 0}, state_log_likelihoods=table)
        generative = client.act("m", "state", distributions=True)
        assert generative.state_log_likelihoods == {"a": [-1, -2], "b": [-3, -4]}
        client.decision = Decision("", state_log_likelihoods=np.array([[-5]]))
        assert client.act("m", "state", distributions=True).state_log_likelihoods == {"": [-5]}
        client.decision = Decision("0", {"0": 1}, attention=np.array([0.25, 0.75]))
        [played] = client.play("m", [Session()], [b"frame"], [0], distributions=True)
        assert played.attention == [0.25, 0.75]
