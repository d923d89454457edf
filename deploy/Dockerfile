# Every service runs from this image. `make image` builds it; see docs/image.md.
ARG PYTHON_VERSION=3.14
ARG BASE=docker.io/library/python:${PYTHON_VERSION}-slim-bookworm

# Empty, unless `--build-context wheels=FOLDER` takes its place.
FROM scratch AS wheels
WORKDIR /empty

FROM ${BASE}
USER 0
# torch's wheels carry the CUDA libraries. The compiler is for torch.compile.
# A base with no Python gets Debian's, only to run create_venv.py.
ARG CUDA=
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates redis-server stockfish tini ${CUDA:+g++} \
        $(python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv) \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 tabiya \
    && useradd --uid 10001 --gid 10001 --home-dir /work --no-log-init tabiya \
    && install --directory --owner 10001 --group 10001 /work
ENV PATH=/opt/tabiya/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/games

# The user's index is a secret and not an argument, because arguments stay in the history.
ARG PYTHON_VERSION
WORKDIR /usr/src/tabiya
COPY scripts/create_venv.py scripts/
RUN --mount=type=secret,id=pip --mount=type=secret,id=cert \
    --mount=type=bind,from=wheels,target=/run/wheels \
    set -e; \
    export PIP_CONFIG_FILE=/run/secrets/pip PIP_FIND_LINKS=/run/wheels PIP_NO_CACHE_DIR=1; \
    if [ -f /run/secrets/cert ]; then export SSL_CERT_FILE=/run/secrets/cert; fi; \
    echo "$PYTHON_VERSION" > .python-version; \
    XDG_CACHE_HOME=/opt/cache python3 scripts/create_venv.py /opt/tabiya; \
    rm -rf /opt/cache/rattler

# PyPI's torch is the CUDA build. The CPU build comes from the user's wheels or index if they
# have it, and else from its makers.
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt pyproject.toml ./
RUN --mount=type=secret,id=pip --mount=type=secret,id=cert \
    --mount=type=bind,from=wheels,target=/run/wheels \
    set -e; \
    export PIP_CONFIG_FILE=/run/secrets/pip PIP_FIND_LINKS=/run/wheels PIP_NO_CACHE_DIR=1; \
    cpu="$(sed -n 's/^torch==//p' constraints.txt)+cpu"; \
    if [ -z "$CUDA" ]; then \
        pip install --no-deps "torch==$cpu" 2>/dev/null \
        || pip install --no-deps --index-url "$TORCH_CPU_INDEX" "torch==$cpu"; \
    fi; \
    python -c "import tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['all'], *extras['hf'], sep='\n')" > requirements.txt; \
    pip install --only-binary=:all: --constraint constraints.txt --requirement requirements.txt \
        ${CUDA:+"torch!=$cpu"}

# pip compiles the bytecode, which a read-only root could not keep later.
# The README is left out of the context, so that a change to it makes no new image.
COPY . .
RUN --mount=type=secret,id=pip --mount=type=secret,id=cert \
    --mount=type=bind,from=wheels,target=/run/wheels \
    export PIP_CONFIG_FILE=/run/secrets/pip PIP_FIND_LINKS=/run/wheels PIP_NO_CACHE_DIR=1 \
    && touch README.md && pip install --no-deps . && pip check

# GKE mounts the GPU's driver there, and does not tell the linker.
ENV HOME=/work PYTHONUNBUFFERED=1 LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# A number, because runAsNonRoot cannot check a name.
USER 10001:10001
WORKDIR /work
ENTRYPOINT ["tini", "--", "tabiya"]
CMD ["--help"]
