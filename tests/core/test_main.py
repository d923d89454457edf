"""The command line's errors, log records and tracebacks show no secret."""

import subprocess
import sys

import pytest

PROGRAM = """
import logging, sys, types
from tabiya.core.errors import UserError
from tabiya.cli.main import main
def app(prog_name):
    logging.getLogger("library").warning("Retrying %s", "redis://:hun/ter2@host")
    raise {error}("Cannot reach redis://:hun/ter2@host")
sys.modules["tabiya.cli.app"] = types.SimpleNamespace(app=app)
main()
"""


@pytest.mark.parametrize("error", ["UserError", "ValueError"])
def test_a_password_is_masked_in_all_output(error):
    command = [sys.executable, "-", "--json"]
    program = PROGRAM.format(error=error)
    result = subprocess.run(command, input=program, capture_output=True, text=True)
    assert "Retrying redis://***@host" in result.stderr
    assert "Cannot reach redis://***@host" in result.stderr
    assert "ter2" not in result.stdout + result.stderr
