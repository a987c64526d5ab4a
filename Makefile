PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# Most tests wait on servers, so more jobs than cores still helps. Each has a sandbox of its own.
JOBS ?= 3

# Tests and benchmarks start hundreds of processes, which should not each compile every module.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-long coverage test-packaging crds deploy-files check format demo chaos bench bench-100k lock

test: $(READY)  ## The tests, on a real API server and a real NATS
	$(BIN)/pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder -m "not long" $(ARGS)

test-long: $(READY)  ## The slow ones that `make test` leaves out
	$(BIN)/pytest -n $(JOBS) --dist loadfile -m long $(ARGS)

# The pure decisions, and the unit tests that must cover them with no cluster.
DECISIONS := $(patsubst %,libs/towline/features/%.py,schedules externals/record \
		$(addprefix finished/,children once work)) \
	$(patsubst %,libs/towline/features/holds/%.py,decide history repeats stand_ins updates) \
	$(patsubst %,services/towline_services/applier/%.py,results \
		$(addprefix child/,adoption autoscaler collisions derived drift expiry managed recreate takeover) \
		$(addprefix gates/,limiter ownership preconditions prune refusals)) \
	$(patsubst %,services/towline_services/watcher/%.py,expectations scheduler state_machine states) \
	libs/towline/status/restate.py
DECISION_TESTS := $(patsubst %,tests/unit/test_%.py, \
	applier_decisions externals finished hold_decisions limiter protocol prune_gate repeats restate \
	results scheduler state_machine synced_decisions)

coverage: $(READY)  ## Branch coverage of the pure decisions, from unit tests alone
	$(BIN)/coverage run --branch --source=libs,services -m pytest -q -m "not long" $(DECISION_TESTS)
	$(BIN)/coverage report --show-missing --fail-under=95 $(DECISIONS)

.PHONY: test-releases
test-releases: $(READY)  ## Two bad releases over 200 parents, with each service killed and NATS wiped
	RELEASE_PARENTS=200 $(BIN)/pytest tests/cluster/test_bad_releases.py $(ARGS)

test-packaging: $(READY)  ## Install the wheel and the git URL elsewhere, and run an operator with each
	$(BIN)/pytest --packaging tests/cluster/test_packaging.py $(ARGS)

.PHONY: test-deployed
test-deployed: $(READY)  ## Real images on the throwaway cluster of KUBECONFIG, with LOAD="kind load docker-image"
	$(BIN)/pytest tests/deployed --timeout 1500 --durations 0 --durations-min 20 $(ARGS)

.PHONY: test-kubernetes-oldest test-nats-newest test-python-newest test-dependencies-lowest
FETCH := $(BIN)/python -m tests.support.versions
UNIT_AND_ONE_OPERATOR := tests/unit tests/cluster/test_web_app.py

test-kubernetes-oldest: $(READY)  ## The guarantees and deploy/, on the oldest Kubernetes in the docs
	folder=$$($(FETCH) oldest-kubernetes) && PATH="$$folder:$$PATH" \
		$(BIN)/pytest -n $(JOBS) --dist loadfile -k "guarantee or test_deploy" tests/cluster $(ARGS)

test-nats-newest: $(READY)  ## The bus and its faults, on the NATS of Debian testing
	folder=$$($(FETCH) newest-nats) && PATH="$$folder:$$PATH" \
		$(BIN)/pytest -n $(JOBS) --dist loadfile $(ARGS) \
		$(patsubst %,tests/cluster/test_%.py,nats bus_faults replicas deploy)

test-python-newest: $(READY)  ## The unit tests and one operator, on Python 3.14
	folder=$$($(FETCH) newest-python) && $(BIN)/uv venv -q --clear -p "$$folder/python" .venv/newest
	$(BIN)/uv pip install -q -p .venv/newest -r requirements-dev.txt -e .
	.venv/newest/bin/pytest $(UNIT_AND_ONE_OPERATOR) $(ARGS)

LOWEST := $(BIN)/uv pip install -q -p .venv/lowest --resolution lowest-direct -r pyproject.toml -e .
# The extras raise some of the base's floors, so the base is tested alone first.
test-dependencies-lowest: $(READY)  ## The same, on the lowest versions that pyproject.toml admits
	$(BIN)/uv venv -q --clear -p $(BIN)/python .venv/lowest
	$(LOWEST)
	$(BIN)/uv pip install -q -p .venv/lowest hypothesis pytest pytest-timeout lightkube pydantic valkey
	.venv/lowest/bin/pytest $(UNIT_AND_ONE_OPERATOR) -k "not crossplane" $(ARGS) \
		--ignore-glob "*/test_functions_*"
	$(LOWEST) --all-extras
	.venv/lowest/bin/pytest tests/unit -k "crossplane or test_functions_" $(ARGS)

crds: $(READY)  ## Generate deploy/base/crds.yaml again
	$(BIN)/python -m towline.generate > deploy/base/crds.yaml

deploy-files: $(READY)  ## Copy the version, and Compose's NATS users, from the source
	$(BIN)/python deploy/generate.py

check: $(READY)  ## Lint, format, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

demo: $(READY)  ## The web app on a private cluster: create, change, drift, delete
	@$(BIN)/python examples/demo.py

SEED ?= 1
chaos: $(READY)  ## Two replicas of everything under random edits and faults; generated operators
	$(BIN)/python -m tests.chaos --seed $(SEED) $(ARGS)
	$(BIN)/python -m tests.generated --seed $(SEED)00 --seeds 100
	$(BIN)/python -m tests.generated --seed $(SEED)00 --seeds 10 --cluster

.PHONY: generated
generated: $(READY)  ## Generated operators: 2,000 seeds with no server, then 30 on a cluster
	$(BIN)/python -m tests.generated --seeds 2000 $(ARGS)
	$(BIN)/python -m tests.generated --seeds 30 --cluster $(ARGS)

.PHONY: differential
differential: $(READY)  ## Random renders and hand edits of built-in kinds, against a fresh create
	$(BIN)/python -m tests.differential --seed $(SEED) $(ARGS)

.venv/cloudcoil: | $(READY)
	folder=$$($(FETCH) newest-python) && $(BIN)/uv venv -q -p "$$folder/python" $@
	$(BIN)/uv pip install -q -p $@ --compile-bytecode 'cloudcoil[kubernetes]==0.8.0'

bench-100k: $(READY)  ## 100,000 parents: 10 to 20 minutes and 7 GB
	$(BIN)/python -m benchmarks 100k

bench: $(READY) .venv/cloudcoil  ## Towline, client-go, kopf, cloudcoil and the floor, interleaved
	$(BIN)/uv pip install -q --python $(BIN)/python -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks $(ARGS)

lock: $(READY)  ## Pin the development dependencies again
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements-dev.txt

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit("Towline needs Python 3.11 or later; set PYTHON=" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -c requirements-dev.txt uv
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@
