"""The store that release 0.1.0 wrote, and the outputs that were recorded with it."""

import json
import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")

with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("./expected.json"))
