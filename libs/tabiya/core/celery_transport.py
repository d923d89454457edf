"""A Celery transport that connects with the same options as the redis client.

kombu parses a URL by its own rules: it verifies no certificate by default, and fails on options
such as `db`. This transport takes the `connection_options` in its transport options instead.
"""

from typing import Any

from kombu.transport import redis as kombu_redis

_KOMBU_DEFAULTS = ("health_check_interval", "max_connections")


class _RedisChannel(kombu_redis.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        options = self.connection.client.transport_options["connection_options"]
        # For its event loop, kombu derives a class from this one.
        self.connection_class = self.connection_class_ssl = options["connection_class"]
        parameters = super()._connparams(asynchronous)
        defaults = {name: parameters[name] for name in _KOMBU_DEFAULTS} | {"db": 0}
        return defaults | options | {"connection_class": parameters["connection_class"]}


class RedisTransport(kombu_redis.Transport):
    Channel = _RedisChannel
