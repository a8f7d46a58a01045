# Building the release, and testing it as users get it. Name the interpreters if they are not on PATH.
PYTHON311 ?= python3.11
PYTHON313 ?= python3.13
PYTHON314T ?= python3.14t

OTHER_CC ?= $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)-linux-gnu-gcc

# Tests of an installed package run in a copy, where the checkout's package is out of reach.
copy_suite = rm -rf $(1); mkdir -p $(1); cp -r tests examples docs README.md pyproject.toml $(1)

.PHONY: dist test-dist cross

# The abi3 wheel is built on the oldest Python: newer headers inline code that 3.11 cannot run.
dist: $(VENV)/.group-release
	rm -rf dist build/wheels
	$(BIN)/python -m build --quiet --sdist
	for python in $(PYTHON311) $(PYTHON314T); do \
		$(BIN)/python -m pip --python "$$(command -v $$python)" wheel --quiet --no-deps \
			--no-cache-dir --wheel-dir build/wheels dist/*.tar.gz || exit; \
	done
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheels/*.whl
	$(BIN)/abi3audit --strict --summary dist/*-abi3-*.whl

# The whole suite against the wheels in dist/, from a folder outside the checkout.
test-dist:
	set -e; folder=$$(mktemp -d); trap 'rm -rf $$folder' EXIT; \
	$(call copy_suite,$$folder); cd $$folder; \
	for python in $(PYTHON311) $(PYTHON313) $(PYTHON314T); do \
		$$python -m venv --clear venv; \
		venv/bin/python -m pip install --quiet 'pip>=25.1'; \
		venv/bin/python -m pip install --quiet --no-deps --no-index --only-binary :all: \
			--find-links $(abspath dist) shm-atomics; \
		venv/bin/python -m pip install --quiet --group test shm-atomics; \
		venv/bin/python -m pip install --quiet --only-binary :all: --group integrations \
			|| echo "the tests of other packages will be skipped on $$python"; \
		sh tests/halves.sh venv/bin/python -m pytest -q; \
	done

# Compiles the core for the architecture that this machine is not.
cross:
	mkdir -p build
	$(OTHER_CC) $(C_WARNINGS) -shared -fPIC -pthread $(CORE_SOURCES) -o build/cross.so
