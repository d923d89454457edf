import re
import shlex

from helpers import ROOT, readme_command, readme_commands


def test_every_command_in_the_readme_is_run_by_a_test_or_by_ci():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/**/test_*.py"))
    parts = re.findall(r'readme_command\("([^"]+)"\)', tests)
    tested = {shlex.join(readme_command(part)) for part in parts}
    in_ci = re.findall(r"^(?:\w+=\w+ )*(make \w+)", (ROOT / ".ci/run").read_text(), re.MULTILINE)
    assert len(tested) > 10  # or the README is being misread
    assert readme_commands() - tested - set(in_ci) == set()
