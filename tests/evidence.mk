# Evidence for the C core: sanitizers, Spin models and a fuzzer. It needs clang with its sanitizer
# runtimes, and spin (on Debian: clang libclang-rt-dev llvm spin gcc).
CLANG ?= clang

CORE_TESTS := tests/core/main.c tests/core/support.c $(wildcard tests/core/test_*.c)
CORE_INPUTS := $(CORE_SOURCES) $(wildcard csrc/core/*.h csrc/os/*.h tests/core/*.h) tests/evidence.mk
CORE_FLAGS := -std=c11 -D_GNU_SOURCE= -O1 -g -pthread -fno-sanitize-recover=all \
	-Wall -Wextra -Wshadow -Wconversion -Wno-unused-parameter -Werror

# These hand plain memory from thread to thread, so they must race once the orderings are gone.
ORDERING_TESTS := cells_order_plain_memory counter_wakes_each_waiter_at_its_target \
	flag_shows_everyone_the_first_reason ring_delivers_whole_messages_in_order \
	role_has_one_holder_at_a_time lock_admits_one_at_a_time queue_delivers_exactly_what_it_accepted

CHECK_MODEL := sh tests/models/check.sh
FUZZ := build/core/fuzz -max_len=256 -timeout=20 -artifact_prefix=build/core/

.PHONY: sanitize sanitize-long model model-long fuzz fuzz-long

# The core keeps no allocation, and on aarch64 the search for leaks takes seconds at every exit.
sanitize sanitize-long fuzz fuzz-long: export ASAN_OPTIONS := detect_leaks=0

sanitize: SCALE := 1
sanitize-long: SCALE := 100
sanitize sanitize-long: export TSAN_OPTIONS := halt_on_error=1 atexit_sleep_ms=0
sanitize sanitize-long: build/core/thread build/core/address build/core/relaxed
	build/core/thread $(SCALE)
	build/core/address $(SCALE)
	@for test in $(ORDERING_TESTS); do \
		build/core/relaxed 1 $$test 2>&1 | grep 'SUMMARY: ThreadSanitizer: data race' >/dev/null \
			|| { echo "$$test does not notice relaxed atomics"; exit 1; }; \
		echo "$$test races with relaxed atomics, as it should"; \
	done

model:
	@$(CHECK_MODEL) holds bell
	@$(CHECK_MODEL) fails bell NO_RECHECK
	@$(CHECK_MODEL) fails bell NO_PERIODIC_RECHECK
	@$(CHECK_MODEL) fails bell NO_PASS_ON
	@$(CHECK_MODEL) fails bell FORGET_ON_ARMING
	@$(CHECK_MODEL) holds role
	@$(CHECK_MODEL) fails role NO_ROLE_RECHECK
	@$(CHECK_MODEL) fails role NO_RING_RECHECK
	@$(CHECK_MODEL) fails role NO_CUT
	@$(CHECK_MODEL) holds lock
	@$(CHECK_MODEL) fails lock NO_RECHECK
	@$(CHECK_MODEL) fails lock NO_OWNER_RECHECK
	@$(CHECK_MODEL) fails lock BLIND_SEIZE

model-long: model
	@$(CHECK_MODEL) holds bell SLEEPERS=3 ITEMS_EACH=2
	@$(CHECK_MODEL) holds bell WAKERS=2 ITEMS_EACH=1 DEATHS=2
	@$(CHECK_MODEL) holds role CONSUMERS=2
	@$(CHECK_MODEL) holds role PRODUCERS=3 MESSAGES=1
	@$(CHECK_MODEL) holds lock TURNS=2 DEATHS=1

fuzz: build/core/fuzz
	$(FUZZ) -seed=1 -runs=200000 -len_control=0 2>build/core/fuzz.log \
		|| { tail -n 80 build/core/fuzz.log; exit 1; }
	@tail -n 1 build/core/fuzz.log

fuzz-long: build/core/fuzz
	mkdir -p build/core/corpus
	$(FUZZ) -max_total_time=600 -use_value_profile=1 build/core/corpus

build/core/thread: SANITIZE := -fsanitize=thread
build/core/relaxed: SANITIZE := -fsanitize=thread -include tests/core/relaxed.h
build/core/address: SANITIZE := -fsanitize=address,undefined
build/core/thread build/core/relaxed build/core/address: $(CORE_TESTS) $(CORE_INPUTS)
	@mkdir -p $(@D)
	$(CLANG) $(CORE_FLAGS) $(SANITIZE) -o $@ $(CORE_TESTS) $(CORE_SOURCES)

build/core/fuzz: tests/core/fuzz.c $(CORE_INPUTS)
	@mkdir -p $(@D)
	$(CLANG) $(CORE_FLAGS) -fsanitize=fuzzer,address,undefined -o $@ $< $(CORE_SOURCES)
