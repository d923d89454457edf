"""Other servers, with our Policy inside. Each module runs one, on loopback alone:

TABIYA_MODEL=FILE python -m scripts.bench.peers.NAME PORT WORKERS BATCH WAIT_MS
"""

import gc
import os
from pathlib import Path
from typing import Any

from tabiya.core.policy import Observation


class Model:
    def __init__(self) -> None:
        """Only a worker makes one, so the server's other processes do without torch."""
        from tabiya.core.store import open_store
        from tabiya.learn.checkpoints import policy_of, read_weights

        self.policy = policy_of(read_weights(open_store(), Path(os.environ["TABIYA_MODEL"])))
        gc.freeze()  # as our server does

    def replies(self, requests: list[dict[str, str]]) -> list[dict[str, Any]]:
        return [
            {"action": each.action, "values": each.values, "model_version": each.model_version}
            for each in self.policy.act([Observation(request["fen"]) for request in requests])
        ]
