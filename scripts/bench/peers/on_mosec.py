"""mosec, with msgpack."""

import os
import sys
from typing import Any

import mosec
from mosec.mixin import MsgpackMixin
from scripts.bench.peers import Model


class Worker(MsgpackMixin, mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.model = Model()

    def forward(self, data: Any) -> Any:
        """With batches of one, mosec passes the request itself."""
        if self.max_batch_size == 1:
            return self.model.replies([data])[0]
        return self.model.replies(data)


if __name__ == "__main__":
    port, workers, batch, wait_ms = map(int, sys.argv[1:])
    os.environ.update(
        MOSEC_ADDRESS="127.0.0.1",
        MOSEC_PORT=str(port),
        MOSEC_TIMEOUT="60000",
        MOSEC_LOG_LEVEL="error",
    )
    server = mosec.Server()
    server.append_worker(Worker, workers, batch, max(1, wait_ms), route="/act")  # 0 would mean 10
    server.run()
