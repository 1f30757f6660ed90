# Every target sets up what it needs, inside this folder. PYTHON is any of 3.10 to 3.13.
PYTHON ?= python3
VENVS := .venvs
UV := $(VENVS)/uv/bin/uv
# uv has its own list of certificate authorities, which a company's proxy is not on.
export UV_NATIVE_TLS ?= true

# What each environment holds.
INSTALL_demo := -e .
INSTALL_kfp-1.8.24 := -e '.[dev]' kfp==1.8.24 pip torchx-nightly
INSTALL_kfp-1.8.22 := -e '.[dev,torchx]' kfp==1.8.22 pip
INSTALL_bench := -e . kfp==1.8.22 hera
BIN := $(VENVS)/kfp-1.8.24/bin
OLD_BIN := $(VENVS)/kfp-1.8.22/bin

.PHONY: demo test lint test-kfp1 test-cluster goldens bench clean
demo: $(VENVS)/demo/ready
	@mkdir -p build
	$(VENVS)/demo/bin/kfp-resources compile samples/runtime_resource_request.py -o build/v1.yaml
	$(VENVS)/demo/bin/kfp-resources compile samples/runtime_resource_request.py -o build/v2-compatible.yaml --mode v2-compatible
	$(VENVS)/demo/bin/kfp-resources plan build/v1.yaml --run

test: lint test-kfp1

lint: $(VENVS)/kfp-1.8.24/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-kfp1: $(VENVS)/kfp-1.8.24/ready $(VENVS)/kfp-1.8.22/ready tools
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not node"
	$(OLD_BIN)/pytest -q -n 2 --dist loadfile -m "not node"

test-cluster: $(VENVS)/kfp-1.8.24/ready node-tools
	$(BIN)/pytest -q -m node tests/cluster

goldens: $(VENVS)/kfp-1.8.24/ready
	$(BIN)/pytest -q tests/test_goldens.py --update-goldens

bench: $(VENVS)/bench/ready
	$(VENVS)/bench/bin/python -m benchmarks

clean:
	rm -rf $(VENVS) $(TOOLS) build dist

$(UV):
	$(PYTHON) -m venv $(VENVS)/uv
	$(VENVS)/uv/bin/pip install --quiet uv

$(VENVS)/%/ready: pyproject.toml Makefile | $(UV)
	$(UV) venv --quiet --clear --python $(VENVS)/uv/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) $(INSTALL_$*)
	@touch $@

include tests/cluster/tools.mk
