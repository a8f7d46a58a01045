# Evidence for the C core: sanitizers, Spin models and a fuzzer. It needs clang with its sanitizer
# runtimes, and spin (on Debian: clang libclang-rt-dev llvm spin gcc).
CLANG ?= clang

TEST_FILES ?= $(wildcard tests/core/test_*.c)
CORE_TESTS := tests/core/main.c tests/core/support.c tests/core/stepping.c $(TEST_FILES)
CORE_INPUTS := $(CORE_SOURCES) $(wildcard csrc/core/*/*.h csrc/os/*.h csrc/library/*.h tests/core/*.h) tests/evidence.mk
CORE_FLAGS := -std=c11 -D_GNU_SOURCE= -O1 -g -pthread -fno-sanitize-recover=all \
	-Wall -Wextra -Wshadow -Wconversion -Wno-unused-parameter -Werror

# These hand plain memory from thread to thread, so they must race once the orderings are gone.
ORDERING_TESTS := $(shell sed -n 's/^ORDERING_TEST(\(.*\)).*/\1/p' $(CORE_TESTS))

# A model's opening comment lists its runs, as "check: holds|fails [MACRO[=VALUE]...]".
MODELS ?= $(basename $(notdir $(wildcard tests/models/*.pml)))
check_models = for model in $(MODELS); do \
	sed -n 's/^ \* $(1): //p' tests/models/$$model.pml | while read -r expected macros; do \
		sh tests/models/check.sh $$expected $$model $$macros </dev/null || exit 1; \
	done || exit 1; done

FUZZERS ?= $(patsubst tests/%.c,build/%,$(wildcard tests/core/fuzz_*.c))
FUZZ_OPTIONS := -max_len=256 -timeout=20 -artifact_prefix=build/core/

.PHONY: sanitize sanitize-long model model-long fuzz fuzz-long

# The core keeps no allocation, and on aarch64 the search for leaks takes seconds at every exit.
sanitize sanitize-long fuzz fuzz-long: export ASAN_OPTIONS := detect_leaks=0

sanitize: SCALE := 1
sanitize-long: SCALE := 100
sanitize sanitize-long: export TSAN_OPTIONS := halt_on_error=1 atexit_sleep_ms=0
sanitize sanitize-long: build/core/thread build/core/address build/core/relaxed
	build/core/thread $(SCALE)
	build/core/address $(SCALE)
	@# A test that stops at its race cannot clean up after itself.
	@export SCRATCH=$$(mktemp -d -p /dev/shm); trap 'rm -r $$SCRATCH' EXIT; \
	for test in $(ORDERING_TESTS); do \
		build/core/relaxed 1 $$test 2>&1 | grep 'SUMMARY: ThreadSanitizer: data race' >/dev/null \
			|| { echo "$$test does not notice relaxed atomics"; exit 1; }; \
		echo "$$test races with relaxed atomics, as it should"; \
	done

model:
	@$(call check_models,check)

model-long: model
	@$(call check_models,check-long)

fuzz: $(FUZZERS)
	@for fuzzer in $^; do \
		$$fuzzer $(FUZZ_OPTIONS) -seed=1 -runs=50000 -len_control=0 2>$$fuzzer.log \
			|| { tail -n 80 $$fuzzer.log; exit 1; }; \
		echo "$$fuzzer: $$(tail -n 1 $$fuzzer.log)"; \
	done

FUZZ_SECONDS ?= 120
fuzz-long: $(FUZZERS)
	@for fuzzer in $^; do \
		mkdir -p $$fuzzer.corpus; \
		$$fuzzer $(FUZZ_OPTIONS) -max_total_time=$(FUZZ_SECONDS) -use_value_profile=1 $$fuzzer.corpus \
			|| exit 1; \
	done

build/core/thread: SANITIZE := -fsanitize=thread
build/core/relaxed: SANITIZE := -fsanitize=thread -include tests/core/relaxed.h
build/core/address: SANITIZE := -fsanitize=address,undefined
build/core/thread build/core/relaxed build/core/address: $(CORE_TESTS) $(CORE_INPUTS)
	@mkdir -p $(@D)
	$(CLANG) $(CORE_FLAGS) $(SANITIZE) -o $@ $(CORE_TESTS) $(CORE_SOURCES)

FUZZED := $(patsubst csrc/%.c,build/core/fuzzed/%.o,$(CORE_SOURCES))
.SECONDARY: $(FUZZED)

build/core/fuzzed/%.o: csrc/%.c $(CORE_INPUTS)
	@mkdir -p $(@D)
	@$(CLANG) $(CORE_FLAGS) -fsanitize=fuzzer-no-link,address,undefined -c -o $@ $<

build/core/fuzz_%: tests/core/fuzz_%.c $(FUZZED)
	@$(CLANG) $(CORE_FLAGS) -fsanitize=fuzzer,address,undefined -o $@ $^
