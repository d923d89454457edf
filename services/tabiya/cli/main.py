"""The entry point: turns every expected failure into one message and an exit status."""

import atexit
import gc
import json
import logging
import os
import signal
import sys
import traceback
from typing import NoReturn

from tabiya.core.errors import TabiyaError, printable
from tabiya.core.redaction import redact_secrets
from tabiya.core.store import ON_CLUSTER
from tabiya.core.waiting import EXITING

_INTERRUPTED = 130


class _RedactingFormatter(logging.Formatter):
    """Remove secrets from each log record, including a library's and its traceback."""

    def format(self, record: logging.LogRecord) -> str:
        return redact_secrets(super().format(record))


def _print_redacted_traceback(_: type, error: BaseException, __: object) -> None:
    sys.stderr.write(redact_secrets("".join(traceback.format_exception(error))))


def _skip_final_collection() -> None:
    """Freeze the garbage collector, unless triton would then report its objects as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # Collecting among torch's objects, as they load and again at exit, is a third of a start.
    gc.set_threshold(10_000)
    atexit.register(_skip_final_collection)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    sys.excepthook = _print_redacted_traceback
    logging.getLogger("tabiya").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        from tabiya.cli.app import app

        app(prog_name="tabiya")
    except ModuleNotFoundError as error:
        from tabiya.core.programs import install_command

        cure = f"Run: {install_command('all')}"
        _fail(f"The commands need {error.name}, which the base install leaves out. {cure}", 2)
    except TabiyaError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:  # such as a full disk, or a folder that may not be written
        _fail(f"{error}. Mend that, and run the same command to carry on.", 2)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        EXITING.set()


def uci() -> None:
    sys.argv.insert(1, "uci")
    main()


def _fail(message: str, status: int) -> NoReturn:
    message = redact_secrets(message)
    if namespace := os.environ.get(ON_CLUSTER):  # as it stands, it would delete the user's own
        message = message.replace("`tabiya delete", f"`tabiya delete -n {namespace}")
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    shown = "\n".join(map(printable, message.split("\n")))
    print(f"error: {shown}", file=sys.stderr)
    sys.exit(status)
