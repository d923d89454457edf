"""Observations of any numeric type reach a model with their values unchanged, or are refused."""

import asyncio

import numpy as np
import pytest
import torch
from model_builders import call_server, make_weights

from tabiya import api
from tabiya.client import AsyncClient, Client, Session
from tabiya.core.policy import Decision, Observation
from tabiya.core.remote import RemotePolicy
from tabiya.learn.checkpoints import policy_of

GRID = np.array([[0, 0, 3, 0], [0, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 0]], np.uint8)
VECTOR = np.array([0.125, -2, 0.5, 3], np.float32)
FRAMES = np.random.default_rng(0).integers(256, size=(3, 84, 84), dtype=np.uint8)
CONVERTERS = {
    "float64": lambda array: array.astype(np.float64),
    "float32": lambda array: array.astype(np.float32),
    "float16": lambda array: array.astype(np.float16),
    "big-endian": lambda array: array.astype(">f4"),
    "object": lambda array: array.astype(object),
    "list": lambda array: array.tolist(),
    "list of rows": list,
    "Fortran order": lambda array: np.asfortranarray(array, np.float64),
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "flat": np.ravel,
    "extra axis": lambda array: array[..., None],
    "tensor": torch.from_numpy,
    "bfloat16 tensor": lambda array: torch.tensor(array, dtype=torch.bfloat16, requires_grad=True),
    "bytearray": lambda array: bytearray(array.tobytes()),
}


@pytest.fixture(scope="module")
def policies():
    return {
        name: policy_of(make_weights(name), "fp32") for name in ("uint8", "float32", "sequence")
    }


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize(("dtype", "state"), [("uint8", GRID), ("float32", VECTOR)])
def test_equal_values_give_equal_decisions(policies, dtype, state, converter):
    [expected] = policies[dtype].act([Observation(state.tobytes())])
    model = api.Model(policies[dtype])
    converted = CONVERTERS[converter](state)
    assert model.act(converted).values == expected.values
    assert model.act_many([converted])[0].values == expected.values


def test_integers_are_converted_by_value_even_if_their_byte_count_fits(policies):
    model = api.Model(policies["float32"])
    expected = model.act(np.float32([1, 2, 0, 3]).tobytes())
    for dtype in (np.int32, np.int64, np.uint8):
        assert model.act(np.array([1, 2, 0, 3], dtype)) == expected


@pytest.mark.parametrize(
    ("dtype", "state", "message"),
    [
        ("uint8", GRID / 4, "contains 0.75"),
        ("uint8", GRID.astype(np.int64) + 256, "contains 256"),
        ("uint8", -GRID.astype(np.int8), "contains -3"),
        ("uint8", GRID * np.nan, "contains nan"),
        ("uint8", np.zeros(4, np.float32), r"shape \[4\]"),  # 16 bytes, as a grid has
        ("uint8", GRID.reshape(2, 8), r"shape \[2, 8\]"),
        ("float32", np.zeros(2), r"shape \[2\]"),
        ("float32", [0, 0, 0, 1e300], r"contains 1e\+300"),
        ("float32", [[0, 1], [2]], "not rectangular"),
        ("float32", [0, 1, [2], 3], "not numeric"),
        ("float32", VECTOR * 1j, "not numeric"),
        ("float32", None, "NoneType"),
        ("float32", [], "float32 arrays of"),
    ],
)
def test_values_that_would_change_are_refused(policies, dtype, state, message):
    with pytest.raises(api.UserError, match=message):
        api.Model(policies[dtype]).act(state)


@pytest.mark.parametrize("converter", ["float64", "list", "tensor"])
def test_lost_session_is_rebuilt_from_converted_frames(policies, converter):
    policy = policies["sequence"]

    def play_episode(convert):
        session = Session(seed=1)
        decisions = []
        for frame in FRAMES:
            policy.sessions.take(session.name)
            decisions += api.Model(policy).play([session], [convert(frame)], [1])
        return decisions

    assert play_episode(CONVERTERS[converter]) == play_episode(np.ndarray.tobytes)


def test_every_client_splits_frames_into_messages_under_the_size_limit():
    class IndexPolicy:
        def act(self, observations, distributions):
            return [Decision(str(int.from_bytes(o.state[:2]))) for o in observations]

    frames = [index.to_bytes(2).ljust(10_000) for index in range(1000)]

    async def act_asynchronously(address):
        async with AsyncClient(address) as client:
            return await client.act_many("m", frames)

    def call_clients(address):
        with Client(address) as client:
            return [
                client.act_many("m", frames),
                client.play("m", [Session() for _ in frames], frames, [0] * len(frames)),
                RemotePolicy(client, "m", 0).act(list(map(Observation, frames))),
                asyncio.run(act_asynchronously(address)),
            ]

    for decisions in call_server(lambda *_: IndexPolicy(), call_clients):
        assert [int(decision.action) for decision in decisions] == list(range(1000))
