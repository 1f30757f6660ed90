# Every target sets up what it needs, inside this folder. PYTHON is any of 3.10 to 3.13.
PYTHON ?= python3
VENVS := .venvs
UV := $(VENVS)/uv/bin/uv
# uv has its own list of certificate authorities, which a company's proxy is not on.
export UV_NATIVE_TLS ?= true
# Where Python may not save bytecode, every start would compile kfp and kubernetes anew.
export UV_COMPILE_BYTECODE ?= true

# What each environment holds.
INSTALL_demo := -e .
INSTALL_kfp-1.8.24 := -e '.[dev]' kfp==1.8.24 pip torchx-nightly
INSTALL_kfp-1.8.22 := -e '.[dev,torchx]' kfp==1.8.22 pip
INSTALL_kfp-2 := -e 'packaging/kfp2[dev]' kfp==2.18.2 kfp-kubernetes==2.18.2 build setuptools
INSTALL_kfp-2.13 := -e 'packaging/kfp2[dev]' kfp==2.13.0 kfp-kubernetes==1.5.0 build setuptools
INSTALL_hera := 'hera[yaml]'
BIN := $(VENVS)/kfp-1.8.24/bin
OLD_BIN := $(VENVS)/kfp-1.8.22/bin
KFP2_BIN := $(VENVS)/kfp-2/bin
OLD_KFP2_BIN := $(VENVS)/kfp-2.13/bin

.PHONY: demo test lint test-kfp1 test-kfp2 test-cluster goldens bench clean
demo: $(VENVS)/demo/ready
	@mkdir -p build
	$(VENVS)/demo/bin/kfp-resources compile samples/runtime_resource_request.py -o build/v1.yaml
	$(VENVS)/demo/bin/kfp-resources compile samples/runtime_resource_request.py -o build/v2-compatible.yaml --mode v2-compatible
	$(VENVS)/demo/bin/kfp-resources plan build/v1.yaml --run
	$(VENVS)/demo/bin/kfp-resources usage --history samples/history.csv --html build/usage.html
	$(VENVS)/demo/bin/kfp-resources learn samples/history.csv -o build/sizes.yaml

test: lint test-kfp1 test-kfp2

lint: $(VENVS)/kfp-1.8.24/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The oldest kfp of each line runs only the tests that its release, or TorchX's, can change.
OLD_TESTS := tests/kfp1 tests/both tests/torchx tests/test_goldens.py tests/test_installed.py \
	tests/cli/test_plan.py tests/cluster/test_torchx_api.py
OLD_KFP2_TESTS := tests/kfp2 tests/both --ignore tests/kfp2/test_packaging.py

test-kfp1: $(VENVS)/kfp-1.8.24/ready $(VENVS)/kfp-1.8.22/ready test-tools
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not node"
	$(OLD_BIN)/pytest -q -n 2 --dist loadfile $(OLD_TESTS)

test-kfp2: $(VENVS)/kfp-2/ready $(VENVS)/kfp-2.13/ready
	$(KFP2_BIN)/pytest -q -n 2 tests/kfp2 tests/both
	$(OLD_KFP2_BIN)/pytest -q -n 2 $(OLD_KFP2_TESTS)

# Without KFP's own programs its tests skip, so their databases are not installed.
HAS_BACKEND := $(and $(KFP_RESOURCES_TEST_BIN),$(wildcard $(KFP_RESOURCES_TEST_BIN)/apiserver))

test-cluster: $(VENVS)/kfp-1.8.24/ready $(VENVS)/kfp-2/ready node-tools $(if $(HAS_BACKEND),backend-tools)
	$(BIN)/pytest -q -m node tests/cluster
	$(KFP2_BIN)/pytest -q -m node tests/cluster/backend

goldens: $(VENVS)/kfp-1.8.24/ready $(VENVS)/kfp-1.8.22/ready $(VENVS)/kfp-2/ready
	$(BIN)/pytest -q tests/test_goldens.py --update-goldens
	$(KFP2_BIN)/pytest -q tests/both/test_manual.py --update-goldens
	$(OLD_BIN)/pytest -q tests/kfp1/test_same_as_stock.py --update-goldens
	$(KFP2_BIN)/pytest -q tests/kfp2/test_goldens.py --update-goldens

bench: $(VENVS)/demo/ready $(VENVS)/hera/ready $(VENVS)/kfp-2/ready tools
	$(VENVS)/demo/bin/python -m benchmarks.commands
	$(KFP2_BIN)/python -m benchmarks.commands
	$(KFP2_BIN)/python -m benchmarks.reading
	$(VENVS)/demo/bin/python -m benchmarks.guards --argo $(TOOLS)/control/bin/argo
	$(KFP2_BIN)/pytest -q -s -rs -m node tests/cluster/backend/test_cost_kfp2.py
	$(VENVS)/demo/bin/python -m benchmarks --hera-python $(VENVS)/hera/bin/python
	$(VENVS)/demo/bin/python -m benchmarks.traces_speed
	$(if $(TRACES),$(VENVS)/demo/bin/python -m benchmarks.traces $(TRACES))

clean:
	rm -rf $(VENVS) $(TOOLS) build dist

$(UV):
	$(PYTHON) -m venv $(VENVS)/uv
	$(VENVS)/uv/bin/pip install --quiet uv

$(VENVS)/%/ready: pyproject.toml Makefile | $(UV)
	$(UV) venv --quiet --clear --python $(VENVS)/uv/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) $(INSTALL_$*)
	@touch $@

$(VENVS)/kfp-2/ready $(VENVS)/kfp-2.13/ready: packaging/kfp2/pyproject.toml

include tests/cluster/tools.mk
