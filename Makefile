# Needs Python 3.11 or later. The targets install all else into $(VENV), at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
DEMO_USER ?= 196
DEMO_ITEMS ?= 50 100 181 258 294

BIN := $(abspath $(VENV))/bin
PIP_INSTALL ?= "$(BIN)/python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALLED := $(VENV)/.installed
INSTALLED_DEV := $(VENV)/.installed-dev
RATINGS := data/ml-100k/ratings.csv

.PHONY: bench-quality bench-nights bench-views bench-loop bench-experiments bench bench-scale help demo test lint prepare apply materialize train score
.NOTPARALLEL:

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-18s %s\n", $$1, $$2}' Makefile

demo: train  ## Train on MovieLens 100K, and print one user's top 10
	"$(BIN)/shortlist" recommend $(DEMO_USER)

test: $(INSTALLED_DEV) lint  ## Lint, then run the tests
	@# Two processes share the cores, so an idle thread must sleep rather than spin.
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses 2 --dist loadfile

lint: | $(VENV)/bin/ruff  ## ruff on everything, strict mypy on the source
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	@# mypy does not follow setuptools' package mapping, so lay the folders out as the wheel does.
	@rm -rf build/typing/shortlist && mkdir -p build/typing/shortlist
	@ln -s $(addprefix ../../../,$(wildcard shortlist/*) feature_repo serving pipelines cli) build/typing/shortlist/
	@ln -sfn ../../benchmarks build/typing/benchmarks
	cd build/typing && "$(BIN)/mypy" --config-file ../../pyproject.toml -p shortlist -p benchmarks

bench: $(INSTALLED_DEV)  ## Time every interface: DATA=<folder of MovieLens 1M>, ARGS=--help for more
	"$(BIN)/python" -m benchmarks.speed $(if $(DATA),--data "$(DATA)") $(ARGS)

bench-quality: $(INSTALLED)  ## NDCG@10 on the public logs under DATA=; ARGS="--only ml-100k:last" picks some
	"$(BIN)/python" -m benchmarks.quality "$(or $(DATA),$(error Set DATA to the folder of the logs: see docs/quality.md))" $(ARGS)

bench-nights: $(INSTALLED)  ## How often nightly training holds back clean and ruined exports of the logs under DATA=
	"$(BIN)/python" -m benchmarks.nights "$(or $(DATA),$(error Set DATA to the folder of the logs: see docs/quality.md))" $(ARGS)

bench-views: $(INSTALLED_DEV)  ## What two custom Feast views add to training and to a request
	"$(BIN)/python" -m benchmarks.custom_views $(ARGS)

bench-loop: $(INSTALLED)  ## Five rounds of serve, record and train, in a simulated shop with known tastes
	"$(BIN)/python" -m benchmarks.closed_loop $(ARGS)

bench-experiments: $(INSTALLED)  ## False winners and forecasts in simulated A/B tests; ARGS="--workspace DIR" times an arm
	"$(BIN)/python" -m benchmarks.experiments $(ARGS)

EVENTS ?= 250000
bench-scale: $(INSTALLED)  ## Train and serve a generated log: EVENTS=25000000, and ROBOT=1000000 for a robot
	"$(BIN)/python" -m benchmarks.scale.run $(EVENTS) --robot $(or $(ROBOT),0) $(ARGS)

# The demo step by step, with the plain Feast command line: make prepare apply materialize train score

prepare: $(INSTALLED) $(RATINGS)  ## 1. Ingest, split, and write the train-only feature Parquet
	"$(BIN)/shortlist" prepare

apply: $(INSTALLED)  ## 2. Register the feature views
	cd feature_repo && "$(BIN)/feast" apply

materialize: $(INSTALLED)  ## 3. Fill the online store
	cd feature_repo && "$(BIN)/feast" materialize 1970-01-01T00:00:00 $$(date -u +%Y-%m-%dT%H:%M:%S)

train: $(INSTALLED) $(RATINGS)  ## 4. Fit, evaluate and release, doing any earlier step that is missing
	"$(BIN)/shortlist" train

score: $(INSTALLED)  ## 5. Rank a few films for one user
	"$(BIN)/shortlist" score $(DEMO_USER) $(DEMO_ITEMS)

$(RATINGS): | $(INSTALLED)
	"$(BIN)/python" benchmarks/fetch_movielens.py $(@D)

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Use Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml constraints.txt | $(VENV)/bin/pip
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(PIP_INSTALL) --editable .
	@touch $@

$(INSTALLED_DEV): pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ $(INSTALLED)

# Linting alone installs only where the tools are missing.
$(VENV)/bin/ruff:
	$(MAKE) $(INSTALLED_DEV)
