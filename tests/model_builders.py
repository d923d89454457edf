"""Small models with random weights, and a server for them in the test's process."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import safetensors.torch
import torch

from tabiya.core.objects import Manifest, publish, put_file
from tabiya.core.runs import checkpoint_prefix, open_checkpoint, run_prefix
from tabiya.inference.batching import Batcher
from tabiya.inference.calls import InferenceService
from tabiya.inference.lanes import Lanes
from tabiya.learn.build import build_objective
from tabiya.learn.checkpoints import Weights
from tabiya.runner.recipe import load_recipe
from tabiya.v1 import inference_pb2_grpc

_SMALL_TRANSFORMER = ["model.width=16", "model.heads=2", "model.layers=1"]
RECIPES = {
    "chess": ("chess-demo", _SMALL_TRANSFORMER),
    "float32": ("cartpole", []),
    "uint8": ("gridworld-demo", ["environment.level=open"]),
    "sequence": ("atari-small", [*_SMALL_TRANSFORMER, "model.channels=4"]),
    "stack": ("atari-c51", []),
}


def make_weights(model_type, seed=0, scale=0.1, version="run@1"):
    """Return weights whose parameters are normal with the standard deviation `scale`."""
    settings = load_recipe(*RECIPES[model_type]).run_settings()
    spec = settings.spec
    torch.manual_seed(seed)
    objective = build_objective(spec)
    for parameter in objective.parameters():
        parameter.data = scale * torch.randn_like(parameter)
    origin = {
        "spec": spec.model_dump(mode="json"),
        "train": settings.train.model_dump(mode="json"),
        "seed": seed,
        "data": {"name": "data", "content": "0"},
        "online": None,
        "from": None,
    }
    return Weights(spec, objective.state_dict(), version, origin)


def store_weights(store, step, weights):
    """Publish `weights` as the checkpoint run@`step`, without the trainer's validation."""
    training = {"seed": 0, "train": {"steps": step, "batch_size": 1}, "online": None, "from": None}
    origin = training | {"data": {"name": "data", "content": "0"}} | weights.origin
    publish(store, run_prefix("run"), Manifest(kind="run", origin=origin))
    prefix = checkpoint_prefix("run", step)
    file = put_file(store, prefix, safetensors.torch.save(weights.tensors), ".safetensors")
    details = {"step": step, "logs": []}
    manifest = Manifest(kind="checkpoint", files=[file], origin=origin, details=details)
    publish(store, prefix, manifest)
    return open_checkpoint(store, f"run@{step}")


@asynccontextmanager
async def start_server(get_policy):
    """Yield the address of a server on loopback."""
    server = grpc.aio.server()
    service = InferenceService(Batcher(Lanes(get_policy, threads=1)), None)
    inference_pb2_grpc.add_InferenceServiceServicer_to_server(service, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await server.stop(None)


def call_server(get_policy, function):
    """Return `function(address)`, which runs in a thread while a server listens at `address`."""

    async def run():
        async with start_server(get_policy) as address:
            return await asyncio.to_thread(function, address)

    return asyncio.run(run())
