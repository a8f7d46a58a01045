/* The public library, on objects that are made here as Python would make them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../csrc/core/segment/header.h"
#include "../../csrc/core/values/layout.h"
#include "../../csrc/library/atomics.h"
#include "../../csrc/os/files.h"
#include "support.h"

enum { CAPACITY = 1024, MESSAGES = 5000, KILLS = 20 };

typedef struct {
    char name[64], path[128];
    int fd; /* This holds the object, whose name goes with its last holder. */
} Made;

static Made make(const char *kind, const char *traits, size_t payload_bytes) {
    Made made;
    char description[256], id[AT_SEGMENT_ID_BYTES], segment[128];
    snprintf(made.name, sizeof made.name, "library-test-%d-%s", getpid(), kind);
    size_t bytes =
        (size_t)snprintf(description, sizeof description,
                         "[7, \"%s\", {%s\"transient_name\": \"%s\"}]", kind, traits, made.name);
    size_t whole = at_header_bytes(bytes) + payload_bytes;
    char *content = private_memory(whole);
    at_header_write(content, 1, description, bytes, payload_bytes);
    snprintf(made.path, sizeof made.path, "/dev/shm/%s%s", at_name_prefix, made.name);
    CHECK((made.fd = at_os_create(made.path)) >= 0);
    at_segment_id(id, 7, at_os_keep(made.fd).inode);
    snprintf(segment, sizeof segment, "/dev/shm/%s%s", at_segment_prefix, id);
    CHECK(at_hold(made.fd, made.path, segment) == 0);
    CHECK(write(made.fd, content, whole) == (ssize_t)whole);
    free(content);
    return made;
}

static Made make_ring(void) {
    return make("Ring", "\"capacity_bytes\": 1024, ", sizeof(at_ring) + CAPACITY);
}

/* Even numbers go as bytes, and odd ones as arrays. Each is the number, repeated. */
static atomics_status put(atomics_producer *tx, uint64_t number) {
    uint64_t words[32];
    int64_t count = (int64_t)(1 + scramble(number) % 32);
    for (int64_t i = 0; i < count; i++)
        words[i] = number;
    return number % 2 ? atomics_put_array(tx, "uint64", 1, &count, words, -1)
                      : atomics_put(tx, words, (size_t)count * sizeof *words, -1);
}

static atomics_status get(atomics_consumer *rx, uint64_t number) {
    uint64_t words[32], count = 1 + scramble(number) % 32;
    atomics_message message;
    atomics_status status = atomics_get(rx, words, sizeof words, -1, &message);
    if (status != ATOMICS_OK)
        return status;
    CHECK(message.size == count * sizeof *words && words[0] == number &&
          words[count - 1] == number);
    CHECK(number % 2 ? !strcmp(message.dtype, "uint64") && *message.shape == (int64_t)count
                     : !message.dtype);
    return ATOMICS_OK;
}

static void stream_one_way(void *context, unsigned index) {
    atomics_producer *tx = NULL;
    atomics_consumer *rx = NULL;
    CHECK((index ? atomics_consumer_open(context, 0, &rx)
                 : atomics_producer_open(context, 0, &tx)) == ATOMICS_OK);
    for (uint64_t number = 0; number < MESSAGES * scale; number++)
        CHECK((index ? get(rx, number) : put(tx, number)) == ATOMICS_OK);
    CHECK(!index || get(rx, 0) == ATOMICS_CLOSED);
    atomics_producer_close(tx);
    atomics_consumer_close(rx);
}

/* The library's handle outlasts ours, and so has to free the name. */
static void finish_ring(Made *made) {
    atomics_consumer *rx;
    CHECK(atomics_consumer_open(made->name, 0, &rx) == ATOMICS_OK);
    close(made->fd);
    atomics_consumer_close(rx);
    CHECK(!at_os_exists(made->path));
}

TEST(library_streams_bytes_and_arrays_between_threads) {
    Made ring = make_ring();
    in_threads(2, stream_one_way, ring.name);
    finish_ring(&ring);
}

TEST(library_reports_each_killed_producer_after_what_it_sent) {
    Made ring = make_ring();
    atomics_consumer *rx;
    CHECK(atomics_consumer_open(ring.name, 0, &rx) == ATOMICS_OK);
    for (uint64_t kills = 0, number = 0; kills < KILLS * scale; kills++) {
        pid_t child = start_child();
        if (!child) {
            atomics_producer *tx;
            CHECK(atomics_producer_open(ring.name, 0, &tx) == ATOMICS_OK);
            for (;;)
                CHECK(put(tx, number++) == ATOMICS_OK);
        }
        CHECK(atomics_consumer_wait_for_peer(rx, -1) == ATOMICS_OK);
        for (uint64_t count = 1 + scramble(kills) % 50; count--;)
            CHECK(get(rx, number++) == ATOMICS_OK);
        kill_child(child);
        atomics_status status;
        while ((status = get(rx, number)) == ATOMICS_OK)
            number++;
        CHECK(status == ATOMICS_PEER_LOST);
    }
    atomics_consumer_close(rx);
    finish_ring(&ring);
}

TEST(library_keeps_a_flag_for_the_end_that_watches_it) {
    Made ring = make_ring(), made = make("AbortFlag", "", sizeof(at_flag));
    atomics_consumer *rx;
    atomics_flag *flag;
    CHECK(atomics_consumer_open(ring.name, 0, &rx) == ATOMICS_OK);
    CHECK(atomics_flag_open(made.name, 0, &flag) == ATOMICS_OK);
    close(made.fd);
    for (int i = 0; i < 2; i++)
        CHECK(atomics_consumer_abort_on(rx, flag) == ATOMICS_OK);
    CHECK(atomics_flag_set(flag, "why") == ATOMICS_OK);
    atomics_flag_close(flag);
    CHECK(get(rx, 0) == ATOMICS_ABORTED && strstr(atomics_error(), "why"));
    atomics_consumer_close(rx);
    CHECK(!at_os_exists(made.path));
    finish_ring(&ring);
}
