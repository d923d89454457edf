import bz2
import gzip
import http.server
import threading

import pytest
import zstandard

from tabiya.core.errors import UserError
from tabiya.core.inputs import display_name, expand_sources, read_lines

LINES = [f"line {number * 7919}\n" for number in range(50_000)]
TEXT = "".join(LINES).encode()
PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".zst": zstandard.compress}


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_of_several_parts_is_read_whole_from_disk_and_web(tmp_path, website, suffix):
    path = tmp_path / f"a.PGN{suffix.upper()}"
    path.write_bytes(PACKERS[suffix](TEXT[:1000]) + PACKERS[suffix](TEXT[1000:]))
    assert list(read_lines(str(path))) == LINES
    assert list(read_lines(f"{website}/{path.name}?key=1")) == LINES


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("kept", [3, 5000, -1])
def test_a_cut_off_archive_is_refused_by_name(tmp_path, suffix, kept):
    path = tmp_path / f"cut{suffix}"
    path.write_bytes(PACKERS[suffix](TEXT)[:kept])
    with pytest.raises(UserError, match=path.name):
        list(read_lines(str(path)))


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_corrupt_archive_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"corrupt{suffix}"
    path.write_bytes(PACKERS[suffix](TEXT)[:20] + bytes(range(256)) * 100)
    with pytest.raises(UserError, match=path.name):
        list(read_lines(str(path)))


def test_a_download_that_ends_early_is_refused():
    class Short(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\n1. e4\n")

    with http.server.HTTPServer(("127.0.0.1", 0), Short) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(UserError, match="ended early"):
            list(read_lines(f"http://127.0.0.1:{server.server_port}/a.pgn"))


def test_line_endings_and_a_byte_order_mark_make_no_difference(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfa\r\nb\rc\n")
    assert list(read_lines(str(tmp_path / "a"))) == ["a\n", "b\n", "c\n"]


def test_utf16_is_refused_with_the_cure(tmp_path):
    (tmp_path / "a").write_text("1. e4", encoding="utf-16")
    with pytest.raises(UserError, match="Save it as UTF-8"):
        list(read_lines(str(tmp_path / "a")))


def test_a_folder_gives_its_games_in_order(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.PGN", "a.pgn.gz", "notes.txt", "._a.pgn", "sub/c.pgn"):
        (tmp_path / name).touch()
    expected = [str(tmp_path / name) for name in ("a.pgn.gz", "b.PGN", "sub/c.pgn")]
    assert expand_sources([str(tmp_path)], [".pgn"]) == expected


def test_a_urls_secrets_are_not_shown():
    assert display_name("https://me:pw@host.test/a.pgn?sig=1") == "https://host.test/a.pgn"


def test_unusual_names(tmp_path, website, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~München 1.pgn").write_text("a")
    for source in expand_sources(["~München 1.pgn", f"{website}/~München 1.pgn"], []):
        assert list(read_lines(source)) == ["a"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("b.pgn", "There is no file"), ("", "is a folder"), ("a.pgn.gz", "already unpacked")],
)
def test_a_wrong_path_is_refused_with_its_cause(tmp_path, name, cause):
    (tmp_path / "a.pgn.gz").write_text("1. e4")
    with pytest.raises(UserError, match=cause):
        list(read_lines(str(tmp_path / name)))


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("offset", [0, 3, 12, 40])
def test_a_damaged_later_stream_is_refused(tmp_path, suffix, offset):
    compress = PACKERS[suffix]
    if suffix == ".zst":
        compress = zstandard.ZstdCompressor(write_checksum=True).compress
    second_stream = bytearray(compress(TEXT[1000:9000]))
    second_stream[offset] ^= 0xFF
    path = tmp_path / f"a.pgn{suffix}"
    path.write_bytes(compress(TEXT[:1000]) + second_stream)
    with pytest.raises(UserError, match="Fetch it again"):
        list(read_lines(str(path)))


@pytest.mark.parametrize("suffix", [".gz", ".bz2"])
def test_padding_after_the_last_stream_is_ignored(tmp_path, suffix):
    path = tmp_path / f"a.pgn{suffix}"
    path.write_bytes(PACKERS[suffix](b"") + PACKERS[suffix](b"a\n") + bytes(100_000))
    assert list(read_lines(str(path))) == ["a\n"]


def test_a_zstd_file_may_start_with_a_skippable_frame(tmp_path):
    path = tmp_path / "a.pgn.zst"
    path.write_bytes(b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstandard.compress(b"a\n"))
    assert list(read_lines(str(path))) == ["a\n"]


def compress_with_long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=28)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return compressor.compress(data) + compressor.flush()


@pytest.mark.parametrize(
    ("name", "compress", "cause"),
    [
        *((f"a{suffix}", bytes, f"remove the suffix {suffix}") for suffix in PACKERS),
        ("a.zst", gzip.compress, "Change its suffix from .zst to .gz"),
        ("a.zst", compress_with_long_window, "zstd -d --long=31"),
    ],
)
def test_an_undamaged_file_is_refused_with_its_own_cause(tmp_path, name, compress, cause):
    (tmp_path / name).write_bytes(compress(b"1. e4 e5 *"))
    with pytest.raises(UserError, match=cause) as error:
        list(read_lines(str(tmp_path / name)))
    assert "fetch" not in str(error.value).lower()
