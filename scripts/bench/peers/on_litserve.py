"""LitServe, with orjson, uvloop, httptools and its ZeroMQ queue."""

import sys
from typing import Any

import litserve
import orjson
from fastapi import Response
from litserve.transport.zmq_queue import Broker
from litserve.transport.zmq_transport import ZMQTransport
from scripts.bench.peers import Model


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = Model()

    async def authorize(self) -> None:
        """FastAPI would run LitServe's own empty check in a thread, for each request."""

    def predict(self, x: Any) -> Any:
        """With batches of one, LitServe passes the request itself."""
        if self.max_batch_size == 1:
            return self.model.replies([x])[0]
        return self.model.replies(x)

    def encode_response(self, output: Any) -> Response:
        """Given a dict, FastAPI would walk through it in Python."""
        return Response(orjson.dumps(output), media_type="application/json")


class Server(litserve.LitServer):
    def _init_manager(self, num_api_servers: int) -> Any:
        """In 0.2.19, `fast_queue=True` has no effect. This is the queue that it means."""
        manager, broker = super()._init_manager(num_api_servers), Broker()
        broker.start()
        self._transport = ZMQTransport(broker.backend_address, broker.frontend_address)
        return manager


if __name__ == "__main__":
    port, workers, batch, wait_ms = map(int, sys.argv[1:])
    api = Api(max_batch_size=batch, batch_timeout=wait_ms / 1000, api_path="/act")
    Server(api, accelerator="cpu", workers_per_device=workers, timeout=False).run(
        host="127.0.0.1",
        port=port,
        num_api_servers=1,
        log_level="error",
        generate_client_file=False,
        access_log=False,
        loop="uvloop",
        http="httptools",
        timeout_keep_alive=600,
    )
