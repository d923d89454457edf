import pytest

from tabiya.core.errors import UserError
from tabiya.core.files import check_output_path


def is_own_output(path):
    return path.read_text() == "own"


def test_only_an_empty_file_or_an_earlier_output_may_be_replaced(tmp_path):
    path = tmp_path / "output"
    check_output_path(path, is_own_output)
    for text in ("", "own"):
        path.write_text(text)
        check_output_path(path, is_own_output)
    path.write_text("games")
    with pytest.raises(UserError, match="this command did not write it"):
        check_output_path(path, is_own_output)


def test_an_input_is_not_replaced_through_another_path(tmp_path):
    (tmp_path / "book").write_text("own")
    (tmp_path / "link").symlink_to(tmp_path / "book")
    with pytest.raises(UserError, match="is an input of this command"):
        check_output_path(
            tmp_path / "link", is_own_output, [tmp_path / "absent", tmp_path / "book"]
        )
