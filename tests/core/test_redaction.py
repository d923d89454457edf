import pytest

from tabiya.core.redaction import redact_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://user:hunter2@host/a.pgn", "https://***@host/a.pgn"),
        ("https://hunter2@host/a.pgn", "https://***@host/a.pgn"),
        ("redis://:hun/t@er?2@host:6379/0 is down", "redis://***@host:6379/0 is down"),
        (
            "Cannot read https://host/a.pgn?Signature=hunter2.",
            "Cannot read https://host/a.pgn?***.",
        ),
        ("uci:env TABIYA_TOKEN=hunter2 ./engine", "uci:env TABIYA_TOKEN=*** ./engine"),
        ("env TABIYA_TOKEN='hun ter2' TABIYA_TLS=a.pem", "env TABIYA_TOKEN=*** TABIYA_TLS=a.pem"),
        ("env 'TABIYA_TOKEN=hun ter2' ./engine", "env 'TABIYA_TOKEN=***' ./engine"),
        ("env AWS_SECRET_ACCESS_KEY=hunter2 ./engine", "env AWS_SECRET_ACCESS_KEY=*** ./engine"),
        ("env S3_KEY=a LICHESS_PAT=b e --auth c", "env S3_KEY=*** LICHESS_PAT=*** e --auth ***"),
        ("./engine --api-key hunter2 --password=a", "./engine --api-key *** --password=***"),
    ],
)
def test_a_secret_is_masked(text, expected):
    assert redact_secrets(text) == expected
    assert redact_secrets(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "https://host/@user/a.pgn",
        "s3://bucket/prefix has no run@20",
        "uci:env TABIYA_MODEL=run@20 tabiya-uci",
        "stockfish:depth=1,skill=0",
        "max_tokens=64 seed=1",
        "Set TABIYA_TOKEN to the server's token.",
    ],
)
def test_text_without_a_secret_is_unchanged(text):
    assert redact_secrets(text) == text
