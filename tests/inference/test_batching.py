"""The queue, with models that do as the test says."""

import asyncio
import random
import sys
import threading
import time
from unittest.mock import AsyncMock, Mock

import pytest
import torch

from tabiya.core.errors import UserError
from tabiya.core.policy import Decision, Observation
from tabiya.inference import batching
from tabiya.inference.batching import Batcher, QueueFullError, StoppingError
from tabiya.inference.calls import InferenceService
from tabiya.inference.lanes import Lanes, Pass
from tabiya.inference.queues import DeadlineError
from tabiya.inference.requests import Request
from tabiya.learn.policy import pass_sizes
from tabiya.v1.inference_pb2 import ActRequest, PastStep, Turn


def make_request(states, model="m", timeout_s=0, distributions=False, **fields):
    observations = [{"text": state, **fields} for state in states]
    message = ActRequest(model=model, observations=observations, distributions=distributions)
    return Request(message, timeout_s, asyncio.Queue())


def get_actions(request):
    return [decision.action for decision in request.reply.response.decisions]


class Gated:
    """Echoes each state, once the gate is open."""

    def __init__(self):
        self.gate, self.batches = threading.Event(), []

    def act(self, observations, distributions):
        self.gate.wait()
        states = [observation.state for observation in observations]
        if "bad" in states:
            raise UserError("bad")
        self.batches.append(states)
        return list(map(Decision, states))


def answers_to(policy, states):
    async def ask():
        batcher = Batcher(Lanes(lambda *_: policy, threads=2))
        requests = [make_request([state]) for state in states]
        for request in requests:
            batcher.submit(request)
            await asyncio.sleep(0.001)
        policy.gate.set()
        return [await request.outbox.get() for request in requests]

    return [type(r.error) if r.error else get_actions(r)[0] for r in asyncio.run(ask())]


def test_requests_that_arrive_during_a_pass_share_the_next():
    policy = Gated()
    assert answers_to(policy, "abcd") == list("abcd")
    assert policy.batches == [["a"], ["b", "c", "d"]]


def test_a_bad_request_fails_alone():
    assert answers_to(Gated(), ["a", "b", "bad", "c"]) == ["a", "b", UserError, "c"]


def test_a_full_queue_refuses(monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAITING", 2)
    assert answers_to(Gated(), "abcd") == ["a", "b", "c", QueueFullError]


class Bench:
    """A batcher on two lanes whose passes end when the test says, at a stated pace."""

    count = 2

    def __init__(self):
        self.batcher, self.passes = Batcher(self), []

    def start(self, lanes, key, requests, policy):
        self.passes.append((lanes, key.model, requests, asyncio.Future()))
        return self.passes[-1][-1]

    def running(self):
        return [(lanes, model, len(requests)) for lanes, model, requests, _ in self.passes]

    async def send(self, count, model="m", timeout_s=0, size=1, **fields):
        states = list(map(str, range(size)))
        requests = [make_request(states, model, timeout_s, **fields) for _ in range(count)]
        for request in requests:
            self.batcher.submit(request)
        await settle()
        return requests

    async def finish(self, seconds=0):
        *_, requests, done = self.passes.pop(0)
        outcomes = [[Decision(observation.state) for observation in part] for part in requests]
        done.set_result(Pass(outcomes, seconds))
        await settle()

    def count_observations(self):
        """Return the size of each running pass."""
        return [sum(map(len, requests)) for _, _, requests, _ in self.passes]

    async def finish_at_rate(self, observations_per_s):
        """Finish the oldest pass, and return its duration on all lanes."""
        seconds = self.count_observations()[0] / observations_per_s
        await self.finish(seconds * self.count / self.passes[0][0])
        return seconds


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


def accepted(requests):
    return sum(type(request.error) is not QueueFullError for request in requests)


def on_bench(test):
    async def run():
        await test(Bench())

    return lambda: asyncio.run(run())


@on_bench
async def test_a_lone_request_has_both_lanes_at_once_and_a_crowd_shares_them(bench):
    await bench.send(1)
    assert bench.running() == [(2, "m", 1)]
    await bench.send(48)
    await bench.finish()
    assert bench.running() == [(1, "m", 12), (1, "m", 12)]  # as many again wait their turn


@on_bench
async def test_two_callers_with_large_requests_get_a_lane_each_until_they_pause(bench):
    await bench.send(1, size=32)
    await bench.send(1, size=32)
    await bench.finish()
    await bench.send(1, size=32)
    assert bench.running() == [(1, "m", 1), (1, "m", 1)]
    await bench.finish()
    await bench.finish()
    await bench.send(1, size=32)
    assert bench.running() == [(2, "m", 1)]


@on_bench
async def test_sessions_never_run_beside_another_pass_and_do_not_starve(bench):
    await bench.send(16)
    await bench.send(16, "episodes", turn=Turn())
    await bench.send(100)
    await bench.finish()
    await bench.finish()
    assert bench.running() == [(1, "m", 24)]  # a lane stays free, though more wait
    await bench.finish()
    assert bench.running() == [(2, "episodes", 16)]


@on_bench
async def test_a_slow_model_takes_ten_seconds_of_work_and_a_patient_caller_more(bench):
    await bench.send(1)
    await bench.send(264)
    await bench.finish(seconds=0.01)  # 100 a second
    assert bench.running() == [(1, "m", 32), (1, "m", 32)]
    for _ in range(3):
        await bench.finish(seconds=0.64)  # on half of the threads
    assert accepted(await bench.send(2000, timeout_s=60)) == pytest.approx(832, abs=1)
    assert accepted(await bench.send(2000, timeout_s=65)) == pytest.approx(500, abs=1)


@on_bench
async def test_one_quick_pass_lets_no_more_in(bench):
    await bench.send(1)
    await bench.send(300)
    for seconds in (0.01, 0.64, 0.64, 0.1):
        await bench.finish(seconds=seconds)
    assert accepted(await bench.send(2000)) == pytest.approx(1000 - (300 - 96), abs=1)


@on_bench
async def test_the_overhead_of_a_lone_request_refuses_nothing_behind_a_large_one(bench):
    await bench.send(1)
    await bench.send(2, size=4096)
    await bench.finish(seconds=0.005)
    assert accepted(await bench.send(10)) == 10


@on_bench
async def test_one_slow_pass_refuses_nothing_later(bench):
    await bench.send(1)
    first = await bench.send(500)
    await bench.finish(seconds=5)  # as when kernels are compiled
    assert accepted(first + await bench.send(10)) == 510
    while bench.passes:
        await bench.finish()
    assert accepted(await bench.send(5000)) == 5000


@on_bench
async def test_callers_who_have_left_make_room_at_once(bench):
    await bench.send(1)
    [filler] = await bench.send(1, size=batching.MAX_WAITING)
    assert accepted(await bench.send(1)) == 0
    bench.batcher.release(filler)
    assert accepted(await bench.send(3)) == 3
    await bench.finish()
    assert bench.running() == [(2, "m", 3)]


@on_bench
async def test_a_call_whose_own_deadline_passes_is_not_computed(bench):
    await bench.send(1)
    [late] = await bench.send(1, timeout_s=0.001)
    time.sleep(0.002)
    await bench.finish()
    assert (type(late.error), bench.running()) == (DeadlineError, [])


@on_bench
async def test_small_request_waits_for_one_pass_of_a_large_request(bench):
    [large] = await bench.send(1, size=4096)
    for _ in range(5):
        await bench.finish_at_rate(100)
    [small] = await bench.send(1)
    assert bench.count_observations() == [25]
    await bench.finish_at_rate(100)
    await bench.finish_at_rate(100)
    assert get_actions(small) == ["0"]
    while bench.passes:
        await bench.finish_at_rate(100)
    assert get_actions(large) == list(map(str, range(4096)))


@on_bench
async def test_requests_admitted_before_the_first_timing_are_refused_after_three_passes(bench):
    requests = await bench.send(4, size=4096)
    for _ in range(3):
        await bench.finish_at_rate(150)
    assert [type(request.error) for request in requests[1:]] == [QueueFullError] * 3
    while bench.passes:
        await bench.finish_at_rate(150)
    assert len(get_actions(requests[0])) == 4096
    assert accepted(await bench.send(4, size=4096)) == 1  # the speed is remembered


@on_bench
async def test_slow_first_pass_of_a_fast_model_refuses_nothing(bench):
    requests = await bench.send(4, size=4096)
    await bench.finish(seconds=5)
    while bench.passes:
        await bench.finish_at_rate(5000)
    assert [len(get_actions(request)) for request in requests] == [4096] * 4


@on_bench
async def test_history_and_past_steps_count_towards_the_cost_of_a_pass(bench):
    await bench.send(1, size=100, history=["g1f3"] * 2000)
    assert bench.count_observations() == [1]
    await bench.send(1, "episodes", size=100, turn=Turn(past=[PastStep()] * 16))
    await bench.finish()
    assert bench.count_observations() == [2]


@on_bench
async def test_memory_is_reserved_until_the_reply_is_sent(bench):
    requests = await bench.send(5, size=4096, distributions=True)  # over 128 MiB each
    assert accepted(requests) == 3
    while bench.passes:
        await bench.finish_at_rate(1e6)
    assert accepted(await bench.send(1, size=4096, distributions=True)) == 0
    assert accepted(await bench.send(1, distributions=True)) == 1
    bench.batcher.release(requests[0])
    assert accepted(await bench.send(1, size=4096, distributions=True)) == 1


@on_bench
async def test_long_histories_count_towards_the_memory_limit(bench):
    message = ActRequest(observations=[{"text": "fen", "history": ["g1f3"] * 2000}] * 330)
    requests = [Request(message, 0, asyncio.Queue()) for _ in range(60)]
    for request in requests:
        bench.batcher.submit(request)
    assert accepted(requests) == 12


@on_bench
async def test_cancellation_and_deadline_stop_a_request_between_passes(bench):
    [cancelled] = await bench.send(1, size=4096)
    bench.batcher.release(cancelled)
    await bench.finish()
    assert bench.running() == []
    [late] = await bench.send(1, size=4096, timeout_s=60)
    late.arrival_time -= 61
    await bench.finish()
    assert bench.running() == []
    assert type(late.error) is DeadlineError


@on_bench
async def test_shutdown_answers_unfinished_requests_and_starts_no_further_pass(bench):
    requests = await bench.send(2, size=4096)
    bench.batcher.abort_requests()
    assert [type(request.error) for request in requests] == [StoppingError] * 2
    await bench.finish()
    assert not bench.batcher.is_computing


@on_bench
async def test_traceback_of_a_refused_call_does_not_reference_its_message(bench):
    message = ActRequest(observations=[{"text": "fen"}] * 4097)
    reference_count = sys.getrefcount(message)
    context = Mock(abort=AsyncMock(side_effect=RuntimeError), time_remaining=lambda: None)
    with pytest.raises(RuntimeError) as caught:
        await InferenceService(bench.batcher, None).Act(message, context)
    assert caught.value.__traceback__
    assert sys.getrefcount(message) == reference_count


@on_bench
async def test_random_load_is_answered_in_order_and_leaves_no_work(bench):
    rng = random.Random(0)
    sizes = {}
    for _ in range(400):
        size = rng.choice([0, 1, 1, 1, 9, 33, 700])
        turn = rng.choice([None, Turn()])
        [request] = await bench.send(1, rng.choice("ab"), size=size, turn=turn)
        sizes[request] = size
        if rng.random() < 0.1:
            cancelled = rng.choice(list(sizes))
            bench.batcher.release(cancelled)
            del sizes[cancelled]
        if bench.passes and rng.random() < 0.7:
            await bench.finish_at_rate(rng.choice([50, 5000]))
    while bench.passes:
        await bench.finish_at_rate(5000)
    for request, size in sizes.items():
        assert request.outbox.qsize() == 1
        assert get_actions(request) == ([] if request.error else list(map(str, range(size))))
        bench.batcher.release(request)
    assert bench.batcher._queues == {}
    assert bench.batcher._memory_bytes == 0


def test_all_parts_of_a_request_come_from_one_checkpoint():
    class Versioned:
        load_count = 0

        def __init__(self, *_):
            Versioned.load_count += 1
            self.version = str(Versioned.load_count)

        def act(self, observations, distributions):
            return [Decision(self.version)] * len(observations)

    async def send_requests():
        batcher = Batcher(Lanes(Versioned, threads=2))
        requests = [make_request(["state"] * 1500) for _ in range(3)]
        for request in requests:
            batcher.submit(request)
        return [await request.outbox.get() for request in requests]

    versions = [set(get_actions(request)) for request in asyncio.run(send_requests())]
    assert sorted(map(list, versions)) == [["1"], ["2"], ["3"]]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU has one lane")
def test_each_lane_has_its_share_of_the_threads():
    class Counting:
        def act(self, observations, distributions):
            return [Decision(str(torch.get_num_threads()))]

    async def threads():
        lanes = Lanes(lambda *_: Counting(), threads=4)
        key = make_request([""]).key
        passes = [await lanes.start(n, key, [[Observation("")]]) for n in (2, 1, 2)]
        return [each.outcomes[0][0].action for each in passes]

    before = torch.get_num_threads()
    assert asyncio.run(threads()) == ["4", "2", "4"]
    torch.set_num_threads(before)


def test_any_batch_runs_in_a_few_sizes_with_little_padding():
    assert list(pass_sizes(151, 100, 2)) == [96, 48, 8]
    plans = {count: list(pass_sizes(count, 130, 4)) for count in range(1, 600)}
    assert all(0 <= sum(sizes) - count <= 4 for count, sizes in plans.items())
    assert len({size for sizes in plans.values() for size in sizes}) == 14
