from tabiya.core.store import open_store
from tabiya.core.streams import Broker, Consumer, announce


def test_a_group_shares_the_entries_and_each_group_gets_all(broker):
    for number in range(4):
        announce(broker, "news", {"n": number})
    first, second = Consumer(broker, "news", "a"), Consumer(broker, "news", "a")
    assert [entry.message["n"] for entry in first.read(0, count=3)] == [0, 1, 2]
    assert second.messages(0) == [{"n": 3}]
    assert len(Consumer(broker, "news", "b").messages(0)) == 4


def test_only_what_a_dead_consumer_left_unacknowledged_goes_to_another(broker):
    announce(broker, "news", {"n": 0})
    announce(broker, "news", {"n": 1})
    dead = Consumer(broker, "news", "group")
    dead.acknowledge(dead.read(0)[:1])
    assert Consumer(broker, "news", "group", claim_after_s=0).messages(0) == [{"n": 1}]


def test_a_consumer_carries_on_after_redis_is_emptied(broker):
    consumer = Consumer(broker, "news", "group")
    assert consumer.messages(0) == []
    broker.redis.flushall()
    announce(broker, "news", {"n": 1})
    assert consumer.messages(0) == [{"n": 1}]


def test_stores_that_share_a_redis_do_not_hear_each_other(broker, tmp_path):
    announce(broker, "news", {"n": 1})
    other = Broker(broker.url, open_store(str(tmp_path / "other")))
    assert Consumer(other, "news", "group").messages(0) == []
