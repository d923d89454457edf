import pytest

from tabiya.core.errors import UserError
from tabiya.core.processes import ProcessGroup


def test_a_childs_error_message_is_found_before_later_output():
    script = "echo 'error: seed was 0, now 1'; echo 'a warning at exit'; exit 2"
    with ProcessGroup() as group:
        group.start("trainer", ["sh", "-c", script]).process.wait()
        with pytest.raises(UserError, match=r"^seed was 0, now 1$"):
            group.supervise()
