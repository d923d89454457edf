"""Keeps the stack running in the background, and ends it."""

import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from tabiya.core.errors import TabiyaError, UserError
from tabiya.core.files import write_whole
from tabiya.core.processes import TABIYA, ProcessGroup
from tabiya.core.programs import MINIO, PROMETHEUS, REDIS
from tabiya.core.stack import LOCK, RECORD, running_stack, stack_folder, supervisor_id
from tabiya.core.waiting import patiently
from tabiya.domains.chess.stockfish import STOCKFISH
from tabiya.runner.services import default_workers
from tabiya.runner.stack import Stack

_ENDING_S = 60


def up(workers: int | None, rules: Path | None) -> dict[str, Any]:
    """Returns once every service is ready. If they are up already, nothing changes."""
    if rules and not rules.is_file():
        raise UserError(f"There is no file {rules}. Check the path.")
    if not running_stack():
        for program in (REDIS, MINIO, PROMETHEUS, STOCKFISH):
            program.require()  # here, where the user sees it fetched
        _start_supervisor(workers or default_workers(), rules)
    record = running_stack()
    assert record
    return record["public"]


def _start_supervisor(workers: int, rules: Path | None) -> None:
    folder = stack_folder()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # it will hold the credentials
    command = [*TABIYA, "supervise", str(workers), *([f"--rules={rules}"] if rules else [])]
    with (folder / "supervisor.log").open("w") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        while not running_stack():  # the supervisor has the deadline
            if process.poll() is not None and not supervisor_id():
                said = (folder / "supervisor.log").read_text(errors="replace")
                raise TabiyaError(f"The services did not start. {said.rpartition('error: ')[2]}")
            time.sleep(0.1)
    except BaseException:
        process.terminate()
        raise


def supervise(workers: int, rules: Path | None) -> None:
    """Until SIGTERM. If it is killed, its children end too."""
    folder = stack_folder()
    with (folder / LOCK).open("a") as lock:
        try:  # one who only looks holds it for a moment
            patiently(lambda: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB), BlockingIOError, 1)
        except BlockingIOError:
            raise UserError("The services are up already.") from None
        lock.truncate(0)
        (folder / RECORD).unlink(missing_ok=True)  # left by one that was killed
        print(os.getpid(), file=lock, flush=True)
        shutil.rmtree(logs := folder / "logs", ignore_errors=True)
        logs.mkdir()
        with ProcessGroup(logs) as group:
            stack = Stack(group, folder, workers, rules)
            stack.await_ready()
            try:
                _record(stack)
                while True:
                    stack.restart_the_dead()
                    time.sleep(0.2)
            finally:
                for name in (RECORD, "env"):
                    (folder / name).unlink(missing_ok=True)
                stack.drain()


def _record(stack: Stack) -> None:
    settings = (stack.environment | stack.server).items()
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in settings)
    public = {
        "store": stack.environment["TABIYA_STORE"],
        "server": stack.server["TABIYA_SERVER"],
        "prometheus": f"http://127.0.0.1:{stack.prometheus_port}",
        "services": sorted({child.name for child in stack.group.children}),
        "credentials": str(write_whole(stack.folder / "env", exports.encode())),
        "folder": str(stack.folder),
    }
    record = {"public": public, "environment": stack.environment, "server": stack.server}
    write_whole(stack.folder / RECORD, json.dumps(record).encode())


def down() -> dict[str, Any]:
    """The data stays."""
    if was_up := supervisor_id():
        os.kill(was_up, signal.SIGTERM)
        deadline = time.monotonic() + _ENDING_S
        while supervisor_id() == was_up:
            if time.monotonic() > deadline:
                os.kill(was_up, signal.SIGKILL)
            time.sleep(0.1)
    return {"was_up": bool(was_up), "folder": str(stack_folder())}
