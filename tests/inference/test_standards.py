"""The server as tools that know nothing of tabiya see it."""

import asyncio
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import grpc
import pytest
from helpers import MATE_IN_ONE, Tabiya, serving

from tabiya.client import AsyncClient, Client, ServerError
from tabiya.core.policy import Decision
from tabiya.core.processes import free_port
from tabiya.core.programs import Program, from_conda_forge
from tabiya.inference.batching import Batcher
from tabiya.inference.calls import InferenceService
from tabiya.inference.lanes import Lanes
from tabiya.v1 import inference_pb2, inference_pb2_grpc

GRPCURL, BUF = (
    Program(name, f"TABIYA_{name.upper()}", from_conda_forge(name), name, name)
    for name in ("grpcurl", "buf")
)
NPM = Program("npm", "TABIYA_NPM", from_conda_forge("nodejs>=26"), "npm", "node")
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def secure(trained, tmp_path_factory):
    """The address of a server with TLS and a token, and its certificate."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=x"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    files = "--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"
    with serving(Tabiya(trained.url, TABIYA_TOKEN="secret"), "tiny", *files) as (address, _):
        yield address, folder / "cert.pem"


def grpcurl(secure, method, *messages, token="secret"):
    command = [GRPCURL.require(), "-cacert", secure[1], "-H", f"authorization: Bearer {token}"]
    command += ["-d", "@", secure[0], method]
    sent = "\n".join(map(json.dumps, messages))
    done = subprocess.run(command, input=sent, capture_output=True, text=True, timeout=60)
    return json.loads("[" + done.stdout.replace("}\n{", "},{") + "]"), done.stderr


def request(fen):
    return {"model": "tiny", "observations": [{"text": fen}]}


def test_grpcurl_needs_no_proto_file(secure):
    health = grpcurl(secure, "grpc.health.v1.Health/Check", {}, token="none")[0]
    assert health == [{"status": "SERVING"}]
    [reply], _ = grpcurl(secure, "tabiya.v1.InferenceService/Act", request(MATE_IN_ONE))
    with Client(secure[0], "secret", tls=secure[1]) as client:
        assert reply["decisions"][0]["action"] == client.act("tiny", MATE_IN_ONE).action


def test_a_stream_goes_on_after_a_refusal_and_needs_the_token(secure):
    fens, method = [MATE_IN_ONE, "8/8 w", MATE_IN_ONE], "tabiya.v1.InferenceService/ActStream"
    calls = [{"id": number, "request": request(fen)} for number, fen in enumerate(fens, 1)]
    replies = {reply["id"]: reply for reply in grpcurl(secure, method, *calls)[0]}
    assert replies["2"]["refusal"]["code"] == "INVALID_ARGUMENT"
    assert [len(replies[n]["response"]["decisions"]) for n in "13"] == [1, 1]
    replies, error = grpcurl(secure, method, *calls, token="guess")
    assert (replies, "Unauthenticated" in error) == ([], True)


def test_tls_is_neither_skipped_nor_taken_on_trust(secure, trained):
    for tls in (None, "system"):
        with pytest.raises(ServerError, match="TABIYA_TLS"):
            Client(secure[0], "secret", tls=tls).act("tiny", MATE_IN_ONE)
    files = "--tls-cert", secure[1], "--tls-key", secure[1]
    assert "its key" in Tabiya(trained.url).refusal("serve", "tiny", *files)


def test_the_node_example_gets_the_same_move_and_checks_the_server(secure, tmp_path):
    for folder in ("examples/node", "protos"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    npm = NPM.require()
    options = {"cwd": tmp_path / "examples/node", "capture_output": True, "text": True}
    environment = os.environ | {"PATH": f"{Path(npm).parent}:{os.environ['PATH']}"}
    install = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, env=environment, check=True, timeout=240, **options)

    def node(token, tls, address=secure[0]):
        own = {
            "TABIYA_TOKEN": token,
            "TABIYA_TLS": str(tls),
            "no_grpc_proxy": "127.0.0.1,localhost",
        }
        command = ["node", "act.mjs", address, "tiny", MATE_IN_ONE]
        return subprocess.run(command, env=environment | own, timeout=90, **options)

    printed = json.loads(node("secret", secure[1]).stdout)
    with Client(secure[0], "secret", tls=secure[1]) as client:
        decision = client.act("tiny", MATE_IN_ONE)
    assert (printed["action"], printed["model_version"]) == (decision.action, "tiny@30")
    assert printed["values"] == pytest.approx(decision.values)
    assert "UNAUTHENTICATED" in node("guess", secure[1]).stderr
    assert "self-signed certificate" in node("secret", "system").stderr
    other_host = secure[0].replace("127.0.0.1", "localhost")
    assert "does not match" in node("secret", secure[1], other_host).stderr


def test_the_asyncio_client_has_tls_and_names_what_stops_it(secure):
    async def code(fen, token="secret"):
        async with AsyncClient(secure[0], token, tls=secure[1]) as client:
            with pytest.raises(ServerError) as caught:
                await client.act("tiny", fen)
            if token == "secret":
                assert (await client.act("tiny", MATE_IN_ONE)).model_version == "tiny@30"
            return caught.value.code

    assert asyncio.run(code("8/8 w")) == "INVALID_ARGUMENT"
    assert asyncio.run(code("8" * (5 << 20))) == "RESOURCE_EXHAUSTED"
    assert asyncio.run(code(MATE_IN_ONE, "guess")) == "UNAUTHENTICATED"


def test_buf_finds_no_fault():
    protos = ROOT / "protos"
    done = subprocess.run([BUF.require(), "lint"], cwd=protos, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


class Echo:
    def __init__(self):
        self.entered, self.gate, self.seen = threading.Event(), threading.Event(), []

    def act(self, observations, distributions):
        self.entered.set()
        self.gate.wait()
        assert "fault" not in [each.state for each in observations]
        self.seen += [each.state for each in observations]
        return [Decision(each.state) for each in observations]


@asynccontextmanager
async def echoing(policy, address):
    server = grpc.aio.server()
    service = InferenceService(Batcher(Lanes(lambda *_: policy, threads=2)), None)
    inference_pb2_grpc.add_InferenceServiceServicer_to_server(service, server)
    server.add_insecure_port(address)
    await server.start()
    try:
        yield service
    finally:
        policy.gate.set()
        await server.stop(None)


def test_a_call_past_its_deadline_is_never_computed():
    policy, address = Echo(), f"127.0.0.1:{free_port()}"

    async def ask():
        async with echoing(policy, address), AsyncClient(address) as client:
            first = asyncio.create_task(client.act("m", "first"))
            await asyncio.to_thread(policy.entered.wait, 60)
            client.timeout_s = 0.2
            with pytest.raises(ServerError) as caught:
                await client.act("m", "late")
            client.timeout_s = 60
            await asyncio.sleep(1)
            policy.gate.set()
            rest = await client.act_many("m", ["a", "b"])
            return caught.value.code, [each.action for each in (await first, *rest)]

    assert asyncio.run(ask()) == ("DEADLINE_EXCEEDED", ["first", "a", "b"])
    assert policy.seen == ["first", "a", "b"]


def test_the_asyncio_client_carries_on_after_a_restart():
    policy, address = Echo(), f"127.0.0.1:{free_port()}"
    policy.gate.set()

    async def ask():
        async with AsyncClient(address) as client:
            for states in ("ab", "cde"):
                async with echoing(policy, address):
                    decisions = await asyncio.gather(*(client.act("m", each) for each in states))
                    assert [decision.action for decision in decisions] == list(states)

    asyncio.run(ask())
    assert sorted(policy.seen) == list("abcde")


def test_a_stream_outlives_a_fault_and_is_answered_before_a_stop():
    policy, address = Echo(), f"127.0.0.1:{free_port()}"

    async def ask():
        async with echoing(policy, address) as service, grpc.aio.insecure_channel(address) as line:
            stream = inference_pb2_grpc.InferenceServiceStub(line).ActStream()
            policy.gate.set()
            await stream.write(inference_pb2.ActStreamRequest(request=request("fault")))
            assert (await stream.read()).refusal.code == "INTERNAL"
            policy.gate.clear(), policy.entered.clear()
            await stream.write(inference_pb2.ActStreamRequest(request=request("last")))
            await asyncio.to_thread(policy.entered.wait, 60)
            service.drain()
            policy.gate.set()
            return (await stream.read()).response.decisions[0].action, (await stream.code()).name

    assert asyncio.run(ask()) == ("last", "UNAVAILABLE")


@pytest.mark.parametrize(("code", "calls"), [("UNAVAILABLE", 3), ("RESOURCE_EXHAUSTED", 1)])
def test_a_client_tries_again_unless_the_server_is_full(code, calls):
    class Flaky(inference_pb2_grpc.InferenceServiceServicer):
        calls = 0

        def Act(self, request, context):
            self.calls += 1
            if self.calls < 3:
                context.abort(grpc.StatusCode[code], "not now")
            return inference_pb2.ActResponse(decisions=[{"action": "a"}])

    server, flaky = grpc.server(ThreadPoolExecutor(1)), Flaky()
    inference_pb2_grpc.add_InferenceServiceServicer_to_server(flaky, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}") as client, suppress(ServerError):
        assert client.act("m", "state").action == "a"
    server.stop(None)
    assert flaky.calls == calls
