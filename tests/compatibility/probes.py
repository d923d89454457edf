"""Read a model's outputs and a dataset's contents through the documented Python API.

`write_store.py` records what these functions return, and the tests compare a later release
with the record.
"""

import hashlib
import json

import numpy as np

from tabiya import api

FENS = [
    "r3k2r/ppp2ppp/2n5/3pP3/8/2N5/PPP2PPP/R3K2R w KQkq d6 0 1",
    "8/5k2/8/8/8/8/1p3K2/R7 b - - 0 1",
]
SESSION_STEP_COUNT = 5
DISTRIBUTION_FIELDS = ("distributions", "bucket_edges", "state_log_likelihoods")


def make_state(domain, step):
    """Return a deterministic observation of `domain` that differs for each `step`."""
    if domain == "chess":
        return FENS[step]
    if domain == "gym":
        return np.array([0.1, -0.4, 0.05, 0.6], np.float32) * (1 - 2 * step)
    if domain == "gridworld":
        grid = np.zeros(16, np.uint8)
        grid[[step, 15 - 2 * step]] = 2, 3  # the agent and the object
        return grid.reshape(4, 4)
    rows, columns = np.indices((84, 84))
    return ((rows * (step + 1) + columns * columns // 7) % 256).astype(np.uint8)


def probe_model(name, domain, uses_sessions):
    """Return the numbers that the model `name` outputs on fixed observations, by field."""
    model = api.load_model(name)
    if uses_sessions:
        sessions = [api.Session(seed=7, temperature=1)]
        decisions = [
            model.play(sessions, [make_state(domain, step)], [step % 2], distributions=True)[0]
            for step in range(SESSION_STEP_COUNT)
        ]
    else:
        states = [make_state(domain, step) for step in range(len(FENS))]
        decisions = model.act_many(states, distributions=True)
    outputs = {}
    for index, decision in enumerate(decisions):
        outputs |= {f"{index}.values.{action}": value for action, value in decision.values.items()}
        for field in DISTRIBUTION_FIELDS:
            numbers = getattr(decision, field) or []
            if isinstance(numbers, dict):
                numbers = numbers[min(numbers)]
            outputs |= {f"{index}.{field}.{bucket}": value for bucket, value in enumerate(numbers)}
    return outputs


def hash_split(name, split, columns):
    """Return the SHA-256 of `columns` in one split of the dataset `name`."""
    rows = api.read_dataset(name, split).select(columns).to_pylist()
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def hash_episodes(name):
    """Return the SHA-256 of the frames, actions and clipped rewards of the dataset `name`."""
    digest = hashlib.sha256()
    for episode in api.read_episodes(name):
        for key in ("frames", "actions", "clipped_rewards"):
            digest.update(np.asarray(episode[key], np.float32).tobytes())
    return digest.hexdigest()
