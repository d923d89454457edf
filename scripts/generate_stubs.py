"""Writes the gRPC stubs beside their .proto files, or under the folder given."""

import sys
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).resolve().parent.parent / "protos"

if __name__ == "__main__":
    out = sys.argv[1] if len(sys.argv) > 1 else PROTOS
    outputs = [f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")]
    sys.exit(protoc.main(["protoc", f"-I{PROTOS}", *outputs, *map(str, PROTOS.rglob("*.proto"))]))
