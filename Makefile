# Every target sets up what it needs in .venv, given Python 3.11+, make and a C compiler.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

C_SOURCES := $(shell find csrc -name '*.[ch]')
CORE_SOURCES := $(wildcard csrc/core/*/*.c csrc/os/*.c csrc/library/*.c)
C_FORMATTED := $(shell find csrc tests bench examples -name '*.[ch]' -o -name '*.cpp')
C_WARNINGS := -std=c11 -O2 -Wall -Wextra -Wshadow -Wconversion -Werror

.PHONY: demo test lint lint-python lint-types lint-layers lint-c format bench storm-long clean

demo: $(VENV)/.built
	$(BIN)/python -m atomics demo

test: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-integrations
	sh tests/halves.sh $(BIN)/python -m pytest -q

lint: $(VENV)/.built $(VENV)/.group-lint
	$(MAKE) lint-python lint-types lint-layers lint-c

lint-python:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

lint-types:
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml atomics._core

lint-layers:
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python csrc/check_layers.py

lint-c:
	$(BIN)/clang-format --dry-run --Werror $(C_FORMATTED)
	$(CC) $(C_WARNINGS) -fsyntax-only $(CORE_SOURCES)
	@# No two headers of the core may clash.
	$(CC) $(C_WARNINGS) -fsyntax-only $(addprefix -include ,$(wildcard csrc/core/*/*.h)) -x c /dev/null
	$(CC) $(C_WARNINGS) -Wno-unused-parameter -fsyntax-only -DPy_LIMITED_API=0x030B0000 \
		-isystem "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
		csrc/python/*.c csrc/python/*/*.c

format: $(VENV)/.group-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(C_FORMATTED)

# The peers were installed with their bytecode, and rows that start processes need ours too.
bench: $(VENV)/.built $(VENV)/.group-bench $(VENV)/.group-heavy $(VENV)/.peers
	$(BIN)/python -m compileall -q atomics
	$(BIN)/python -m pytest bench

# The short storm is one of the tests. Run nothing else that uses atomics beside this one.
storm-long: $(VENV)/.built $(VENV)/.group-test
	cd tests && ../$(BIN)/python -m storm --kills 100000 --seed 1

include release.mk tests/evidence.mk tests/hosts.mk

clean:
	rm -rf $(VENV) build dist *.egg-info atomics/*.so atomics/c

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	touch $@

$(VENV)/.built: $(C_SOURCES) csrc/build.py setup.py pyproject.toml | $(VENV)/.created
	PYTHONWARNINGS='ignore:Editable installation' $(PIP) --editable .
	touch $@

$(VENV)/.peers: bench/peers.txt | $(VENV)/.created
	for peer in $$(cat $<); do $(PIP) $$peer || echo "$$peer will be skipped"; done
	touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(PIP) --group $*
	touch $@
