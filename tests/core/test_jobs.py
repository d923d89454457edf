import sys
import time

import pytest
from helpers import wait_for

from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.jobs import Dispatcher, new_job
from tabiya.core.leases import Lease
from tabiya.core.objects import read_manifest
from tabiya.core.processes import ProcessGroup
from tabiya.core.streams import Broker, queue_name
from tabiya.runner.services import start_redis

WORKER = """
import os, pathlib, sys
from tabiya.core import worker
from tabiya.core.errors import UserError
from tabiya.core.store import open_store
from tabiya.core.streams import Broker

store = open_store(sys.argv[2])
broker = Broker(sys.argv[1], store)
worker.MAX_STARTS = 2

def square(n, trouble=""):
    calls = pathlib.Path(sys.argv[3])
    first = str(n) not in calls.read_text().split()
    with calls.open("a") as file:
        print(n, file=file)
    if trouble == "terminate" and first:
        os.kill(os.getpid(), 15)
    if trouble == "always fail" or (trouble == "fail" and first):
        raise OSError("no luck")
    if trouble == "refuse":
        raise UserError("No thanks.")
    if trouble == "empty redis" and first:
        broker.redis.flushall()
    if trouble == "end redis" and first:
        broker.redis.shutdown(nosave=True)
    if trouble == "always die" or (trouble == "die" and first):
        os.kill(os.getpid(), 9)
    return worker.Output({"square": n * n})

worker.work("tester", {"square": square}, broker, store)
"""


@pytest.fixture
def calls(tmp_path):
    (tmp_path / "calls").touch()
    return tmp_path / "calls"


@pytest.fixture
def squares(broker, store, calls):
    with ProcessGroup() as group:
        command = [sys.executable, "-c", WORKER, broker.url, store.url, str(calls)]
        group.start("worker", command, restarts=5)

        def run(numbers, trouble=""):
            jobs = [
                new_job("tester", "square", "jobs", n=n, trouble=trouble * (n == 2))
                for n in numbers
            ]
            results = Dispatcher(broker, store, group.supervise).run(jobs, ahead=3)
            return [manifest.details["square"] for _, manifest in results]

        yield run


def test_results_come_in_order_and_finished_jobs_are_not_done_again(squares, calls):
    assert squares([3, 1, 4]) == [9, 1, 16]
    assert squares([3, 1, 4, 1, 5]) == [9, 1, 16, 1, 25]
    assert sorted(calls.read_text().split()) == ["1", "3", "4", "5"]


@pytest.mark.parametrize("trouble", ["die", "fail", "terminate", "empty redis"])
def test_no_job_is_lost(squares, trouble):
    assert squares(range(6), trouble) == [0, 1, 4, 9, 16, 25]


def test_a_worker_whose_job_ends_while_redis_is_down_takes_more(store, calls):
    with ProcessGroup() as group:
        broker = Broker(start_redis(group), store)
        group.start("worker", [sys.executable, "-c", WORKER, broker.url, store.url, str(calls)])
        first = new_job("tester", "square", "jobs", n=2, trouble="end redis")
        list(Dispatcher(broker, store).run([first]))
        time.sleep(1)  # in which the worker fails to reach Redis
        second = new_job("tester", "square", "jobs", n=3)
        [(_, manifest)] = Dispatcher(broker, store, group.supervise).run([second])
        assert manifest.details == {"square": 9}


def test_a_lost_job_is_sent_again_while_the_next_is_awaited(broker, store, squares):
    def jobs():
        yield (job := new_job("tester", "square", "jobs", n=2, trouble="fail"))
        while not read_manifest(store, job.prefix):
            time.sleep(0.05)
            yield None

    assert [result.details for _, result in Dispatcher(broker, store).run(jobs())] == [
        {"square": 4}
    ]


def test_a_refusal_reaches_the_sender_with_no_second_try(squares, calls):
    with pytest.raises(UserError, match="No thanks"):
        squares([1, 2], "refuse")
    assert calls.read_text().split() == ["1", "2"]


def test_a_job_that_always_fails_is_set_aside_with_its_cause(squares, calls):
    with pytest.raises(TabiyaError, match=r"set aside after 2 tries.*OSError\('no luck'\)"):
        squares([2], "always fail")
    assert calls.read_text().split() == ["2", "2"]


def test_the_jobs_of_a_sender_that_has_gone_are_dropped(broker, store, calls, request):
    def leave():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        list(Dispatcher(broker, store, leave).run([new_job("tester", "square", "jobs", n=7)]))
    assert broker.redis.llen(queue_name(broker, "tester")) == 1
    assert request.getfixturevalue("squares")([1]) == [1]
    assert calls.read_text().split() == ["1"]


def test_a_lost_job_is_sent_again_though_others_keep_the_queue_full(broker, store):
    def take_it_and_die():
        if sent := broker.redis.llen(queue):
            taken.append(sent)
        if len(taken) == 1:
            broker.redis.delete(*broker.redis.keys(broker.key("sender:*:queued")))
        elif sent > 1:
            raise InterruptedError

    queue, taken = queue_name(broker, "tester"), []
    with pytest.raises(InterruptedError):
        list(Dispatcher(broker, store, take_it_and_die).run([new_job("tester", "a", "jobs")]))
    assert (taken[0], taken[-1]) == (1, 2)


def test_a_lease_has_one_holder_and_comes_back_to_an_emptied_redis(broker):
    first, second = Lease(broker, "a"), Lease(broker, "a")
    assert first.take()
    with first:
        assert not second.take()
        broker.redis.delete(broker.key("a"))
        wait_for(lambda: broker.redis.exists(broker.key("a")), "the renewal")
        broker.redis.set(broker.key("a"), "another's")
        wait_for(lambda: first.lost, "its holder to notice")
    assert broker.redis.get(broker.key("a")) == b"another's"


def test_a_job_that_always_kills_its_worker_is_set_aside(squares):
    with pytest.raises(TabiyaError, match=r"set aside .* killed its tester 2 times"):
        squares([2], "always die")
