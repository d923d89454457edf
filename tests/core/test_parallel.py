import itertools
import os
import signal
import subprocess
import sys

import pytest
from helpers import processes_with, wait_for

from tabiya.core import parallel
from tabiya.core.errors import TabiyaError


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)


def test_results_come_in_order_and_an_endless_input_is_not_read_far_ahead():
    numbers = itertools.count()
    results = parallel.in_processes(lambda n: (n * n, os.getpid()), numbers, 4)
    squares, ids = zip(*itertools.islice(results, 30), strict=True)
    assert squares == tuple(n * n for n in range(30))
    assert os.getpid() not in ids
    assert next(numbers) < 50


def test_a_killed_process_is_an_error_and_not_a_wait():
    with pytest.raises(TabiyaError, match="killed"):
        list(parallel.in_processes(signal.raise_signal, [signal.SIGKILL], 2))


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGINT])
def test_busy_processes_end_with_a_script_that_has_no_main_guard(tmp_path, sign):
    (script := tmp_path / "script.py").write_text(
        "import time\nfrom tabiya.core import parallel\nparallel.usable_cores = lambda: 2\n"
        "for _ in parallel.in_processes(time.sleep, [0, 600, 600], 2): print(flush=True)"
    )
    environment = os.environ | {"MARK": str(tmp_path)}
    with subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline()
        assert len(processes_with(f"MARK={tmp_path}")) > 2
        run.send_signal(sign)
    wait_for(lambda: not processes_with(f"MARK={tmp_path}"), "the processes to end")
