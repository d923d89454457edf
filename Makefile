# Not ?=, because some systems set NAME in the environment.
NAME = chess-demo
OPTIONS =
BIN := .venv/bin
INSTALLED := .venv/installed
PIP_INSTALL := $(BIN)/pip install --only-binary=:all: --constraint constraints.txt

.PHONY: demo figure-4 install test lint format bench bench-gpu stubs
.PHONY: up down chaos image deploy undeploy

# make demo [NAME=run] [GAMES=games.pgn] [PUZZLES=puzzles.csv] [OPTIONS="--set train.steps=500"]
demo: $(INSTALLED)
	@$(BIN)/tabiya run chess-demo --name "$$NAME" $(OPTIONS) \
		$${GAMES:+--set "label.games=$$GAMES"} $${PUZZLES:+--set "evaluate.puzzles=$$PUZZLES"}
export NAME GAMES PUZZLES

install: $(INSTALLED)

# make install [PYTHON=interpreter]
$(INSTALLED): .python-version pyproject.toml constraints.txt
	@version="$$(cat .python-version)"; \
		bootstrap="$$(command -v python3 || command -v "$${PYTHON:-python$$version}")" || { \
			echo "error: python3 is not on PATH. Install Python $$version." >&2; exit 2; }; \
		"$$bootstrap" scripts/create_venv.py .venv
	$(PIP_INSTALL) --editable ".[all,dev]"
	@touch $@

# The paper's Figure 4: three levels, three methods and three seeds, in one report.
LEVELS = open cue detour
SEEDS = 0 1 2
figure-4: $(INSTALLED)
	@set -e; for level in $(LEVELS); do for seed in $(SEEDS); do \
		for method in discriminative counted uniform; do \
			recipe="gridworld-generative --set objective.return_model=$$method"; \
			[ $$method != discriminative ] || recipe=gridworld-demo; \
			name=$$level-$$method-$$seed; runs="$$runs $$name"; echo "$$name"; \
			$(BIN)/tabiya run $$recipe --name $$name --set environment.level=$$level --set seed=$$seed; \
		done; done; done; $(BIN)/tabiya report $$runs --out figure-4.html

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(INSTALLED)-bench: $(INSTALLED)
	$(PIP_INSTALL) --editable ".[bench]"
	@touch $@

# make bench [ONLY=name]
bench: $(INSTALLED)-bench
	@$(BIN)/python -m scripts.bench $(ONLY)

bench-gpu: $(INSTALLED)
	@$(BIN)/python -m scripts.bench.gpu

stubs: $(INSTALLED)
	$(BIN)/python scripts/generate_stubs.py

# make up [OPTIONS="--workers 1"]
up: $(INSTALLED)
	@$(BIN)/tabiya up --rules deploy/chart/files/alerts.yml $(OPTIONS)

down: $(INSTALLED)
	@$(BIN)/tabiya down

# make chaos [SEED=n] [FAULTS=n]
SEED = 0
FAULTS = 60
chaos: $(INSTALLED)
	@$(BIN)/python -m scripts.chaos --seed "$(SEED)" --faults "$(FAULTS)"

# make image [IMAGE=name] [CUDA=1] [BASE=image] [WHEELS=folder] [BUILDER=program]
image: $(INSTALLED)
	@$(BIN)/python -m scripts.image

# make deploy [IMAGE=name] [NAMESPACE=name] [VALUES=values.yaml] [CUDA=1] [WAIT=seconds]
deploy: $(INSTALLED)
	@$(BIN)/python -m scripts.deploy

undeploy: $(INSTALLED)
	@$(BIN)/python -m scripts.deploy --remove
export IMAGE NAMESPACE VALUES CUDA
