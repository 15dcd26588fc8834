# `make demo` and `make test` do their own set-up, in .venv.

PYTHON ?= python3
NEWEST_PYTHON ?= $(PYTHON)
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
TORCH_TESTS := tests/hostlib/test_torch.py tests/hostlib/test_torch_differential.py
TORCH_TESTS += tests/hostlib/test_devices.py
C_MODULES := wiresum._engine wiresum.softswitch._switch wiresum.testbed.simulator._network

# More workers than a small machine has cores, since the tests wait for much of their time.
JOBS ?= 4
# Quick tests keep to the order of their folders, so that each worker starts a shared fabric once.
BY_FILE := -n $(JOBS) --dist loadfile --no-loadscope-reorder
# Long tests are dealt out singly, but for those that share a fixture (see tests/conftest.py).
BY_TEST := -n $(JOBS) --dist loadgroup --no-loadscope-reorder --timeout 600 --durations 20

.PHONY: demo test test-slow test-gpu test-torch test-torch-newest seeds fuzz lint p4 prerequisites native clean

demo: .venv/base.stamp
	@$(BIN)/python hatch_build.py
	@$(BIN)/wiresum demo

test: native .venv-p4sh/installed.stamp
	$(BIN)/pytest $(BY_FILE)

# All that `make test` leaves out, with the planted bugs and PyTorch's conformance suite.
test-slow: native .venv/trainers.stamp
	$(BIN)/pytest $(BY_TEST) -m 'slow and not gpu'

# With the Python whose PyTorch sees the GPU, and in which wiresum and pytest are installed.
test-gpu:
	$(PYTHON) -c 'import torch; print("PyTorch", torch.__version__, torch.cuda.get_device_name())'
	$(PYTHON) -m pytest -m gpu $$(grep -rl --include='test_*.py' mark.gpu tests)

# The PyTorch backend's tests, with PyTorch's own conformance suite.
test-torch: native
	$(BIN)/pytest $(BY_TEST) -m 'not gpu' $(TORCH_TESTS)

# The same on the newest PyTorch that pip installs, whatever that is today.
test-torch-newest: native
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python $(INSTALL) --upgrade torch expecttest hypothesis pytest pytest-timeout \
		pytest-xdist --editable '.[torch,examples]'
	.venv-newest/bin/python -c 'import torch; print("PyTorch", torch.__version__)'
	.venv-newest/bin/pytest $(BY_TEST) -m 'not gpu' $(TORCH_TESTS)

seeds: native
	$(BIN)/python -m wiresum.testbed.simulator.campaign

fuzz: native
	$(BIN)/python $(INSTALL) --editable '.[fuzz]'
	$(BIN)/python tests/fuzz/run.py

lint: native
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	git ls-files -z '*.[ch]' | xargs -0 $(BIN)/clang-format --dry-run --Werror
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml $(C_MODULES)

p4: .venv/base.stamp
	$(BIN)/python -m wiresum.p4.compile
	$(BIN)/python hatch_build.py

# The tests start hundreds of processes, which must not each compile the source.
native: .venv/dev.stamp
	$(BIN)/python hatch_build.py
	$(BIN)/python -m compileall -q p4src hostlib clib controller switch mininet cli tests/support

prerequisites:
	@PYTHON="$(PYTHON)" CC="$(CC)" sh scripts/prerequisites.sh

$(BIN)/pip: | prerequisites
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml | $(BIN)/pip
	@echo "Installing wiresum into .venv; this takes a minute the first time."
	@$(BIN)/python $(INSTALL) hatchling --editable .
	@touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	@echo "Installing wiresum, its extras and the test tools into .venv; PyTorch is large."
	@$(BIN)/python $(INSTALL) --editable '.[dev]'
	@touch $@ .venv/base.stamp

# With the dev extra, so that its PyTorch stays.
.venv/trainers.stamp: .venv/dev.stamp
	$(BIN)/python $(INSTALL) --editable '.[dev,trainers]'
	@touch $@

# p4runtime-shell pins an old protobuf, so it cannot share an environment with the rest.
.venv-p4sh/installed.stamp: | prerequisites
	$(PYTHON) -m venv .venv-p4sh
	.venv-p4sh/bin/python $(INSTALL) p4runtime-shell
	@touch $@

clean:
	rm -rf .venv .venv-conda .venv-newest .venv-p4sh build dist
	find hostlib switch mininet -name '*.so' -delete
	rm -rf clib/wiresum/clib/lib
