/* Usage: PROGRAM SCALE [TEST]. Runs every test, or the one named, each in a process of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

#define MAX_TESTS 256
#define TIMEOUT_SECONDS 60 /* at a scale of 1 */

uint64_t scale;

static struct {
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static size_t test_count;

void enlist(const char *name, void (*test)(void)) {
    CHECK(test_count < MAX_TESTS);
    tests[test_count].name = name;
    tests[test_count++].run = test;
}

int main(int argc, char **argv) {
    CHECK(argc == 2 || argc == 3);
    CHECK((scale = strtoull(argv[1], NULL, 10)) > 0);
    size_t passed = 0;
    for (size_t i = 0; i < test_count; i++) {
        if (argc == 3 && strcmp(argv[2], tests[i].name) != 0)
            continue;
        fprintf(stderr, "  %s\n", tests[i].name);
        pid_t child = start_child();
        if (child == 0) {
            alarm((unsigned)(TIMEOUT_SECONDS * scale));
            tests[i].run();
            exit(0);
        }
        await_success(child);
        passed++;
    }
    CHECK(passed > 0);
    fprintf(stderr, "%zu passed\n", passed);
}
