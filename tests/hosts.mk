# The tests on other hosts, and beside another release. Those that need a tool are given it.
TESTS ?=
PREVIOUS_COMMITS := b512206 fdab463

.PHONY: test-projects test-limits projects-environment
.PHONY: test-threads test-previous test-overlay test-musl test-gvisor test-qemu

require = @test -n "$($(1))" || { echo "set $(1) to $(2)"; exit 2; }

# Only without the GIL do threads really run at once.
test-threads:
	rm -rf build/threads
	$(PYTHON314T) -m venv build/threads
	build/threads/bin/python -m pip install --quiet 'pip>=25.1'
	build/threads/bin/python -m pip install --quiet --group test .
	$(call copy_suite,build/threads/suite)
	cd build/threads/suite && ../bin/python -m pytest -q -k 'thread or annotations' $(TESTS)

test-previous: $(VENV)/.built $(VENV)/.group-test $(PREVIOUS_COMMITS:%=build/previous/%/.installed)
	for commit in $(PREVIOUS_COMMITS); do \
		PREVIOUS_PYTHON=$(abspath build/previous)/$$commit/bin/python \
			$(BIN)/python -m pytest -q tests/memory/test_two_releases.py || exit 1; \
	done

build/previous/%/.installed:
	mkdir -p $(@D)/source
	git archive $* | tar -x -C $(@D)/source
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(@D)/source
	touch $@

# Other projects' tests, before and after install(). TESTS may name some of the projects.
test-projects: projects-environment
	build/projects/venv/bin/python tests/projects/compare.py build/projects $(TESTS)

test-limits: projects-environment
	build/projects/venv/bin/python tests/projects/limits_suite.py build/projects

projects-environment:
	$(PYTHON) -m venv build/projects/venv
	build/projects/venv/bin/python -m pip install --quiet --upgrade pip pytest pytest-timeout .

# The whole suite with its folder on overlayfs, which is mounted where only this command sees it.
test-overlay: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-integrations
	scratch=$$(mktemp -d) && trap 'chmod -R u+rwx $$scratch; rm -r $$scratch' EXIT && \
	chmod 755 $$scratch && cd $$scratch && mkdir lower work merged && mkdir -m 1777 upper && \
	ATOMICS_DIR=$$scratch/merged HOST_LACKS="$(HOST_LACKS) mapping_locks" \
	unshare --mount $$([ $$(id -u) = 0 ] || echo --map-root-user) sh -c ' \
		mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work merged && \
		cd $(CURDIR) && sh tests/halves.sh $(BIN)/python -m pytest -q $(TESTS)'

# musl-gcc has musl's headers alone, and none of the kernel's.
test-musl:
	mkdir -p build/core
	musl-gcc -std=c11 -D_GNU_SOURCE= -O2 -static -pthread -o build/core/musl \
		$(CORE_TESTS) $(CORE_SOURCES)
	build/core/musl 1

test-gvisor: $(VENV)/.built $(VENV)/.group-test
	$(call require,RUNSC,gVisor's runsc of July 2024 or later)
	HOST_LACKS="seccomp rlimit rusage sysfs tty linux_futexes" HOST_SLOWDOWN=5 \
		$(RUNSC) --network=none --ignore-cgroups do \
		$(BIN)/python -m pytest -q --timeout 300 $(TESTS)

test-qemu:
	$(call require,QEMU,a static qemu-user for the other architecture)
	$(call require,OTHER_PYTHON,a CPython for the other architecture)
	$(call copy_suite,build/qemu/suite)
	OTHER_CC=$(OTHER_CC) sh tests/qemu.sh $(QEMU) $(OTHER_PYTHON) $(TESTS)
