"""The command line, with every network slowed to RATE observations a second."""

import threading
import time
from collections.abc import Sequence
from unittest.mock import patch

from tabiya.cli.main import main
from tabiya.core.policy import Decision, Observation
from tabiya.learn.policy import NetworkPolicy

RATE = 100
_act, _one_at_a_time = NetworkPolicy.act, threading.Lock()


def _act_slowly(
    policy: NetworkPolicy, observations: Sequence[Observation], distributions: bool = False
) -> list[Decision]:
    with _one_at_a_time:
        done = time.monotonic() + len(observations) / RATE
        decisions = _act(policy, observations, distributions)
        time.sleep(max(0, done - time.monotonic()))
    return decisions


if __name__ == "__main__":
    with patch.object(NetworkPolicy, "act", _act_slowly):
        main()
