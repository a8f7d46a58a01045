/* When a short busy wait is worth it. These are private guesses: they change speed, never results.
 */
#pragma once

#include "../../os/os.h"

/* Longer than a kernel wake-up, so that two sides that both fell asleep find back to spinning. */
#define AT_SPIN_NS 40000
/* After this long a spin yields between polls, in case the peer is waiting for this very CPU. */
#define AT_SPIN_SELFISH_NS 1000
/* Where spinning never pays (a slow peer, busy CPUs), one wait in this many still tries it. */
#define AT_SPIN_MAX_BACKOFF 255
/* Reading the peer's index takes its cache line away. In a stream, letting the peer work for this
 * long first spreads that cost over many messages. */
#define AT_STREAM_PAUSE_NS 2000
/* It is a stream if the peer moved by this many messages between two looks. */
#define AT_STREAM_MESSAGES 3
/* A side that keeps up sees one message a look, so one look in this many pauses to find out. */
#define AT_STREAM_PROBE_EVERY 64
/* This is slow for memcpy, so that a spin outlasts a copy. */
#define AT_COPY_BYTES_PER_NS 8
/* Beside a longer copy, a wake-up costs too little to spin for. */
#define AT_SPIN_MAX_COPY_NS 200000

/* A step that goes out to several processes and comes back takes longer than one round trip. If the
 * spins do not outlast it, all of them fall asleep at every step. */
#define AT_SPIN_FAN_OUT_NS 60000

typedef struct {
    uint32_t extra_ns; /* beyond AT_SPIN_NS, where several wake-ups follow one another */
    uint16_t backoff, spins_to_skip, looks;
    bool streaming;
} at_pacer;

static inline bool at_spin_failed(at_pacer *pacer) {
    pacer->backoff = (uint16_t)((2 * pacer->backoff + 1) & AT_SPIN_MAX_BACKOFF);
    pacer->spins_to_skip = pacer->backoff;
    return false;
}

/* Call before each poll, with *deadline 0 at first. False means: give up and sleep. */
static inline bool at_spin(at_pacer *pacer, uint64_t *deadline) {
    if (*deadline == 0 && pacer->spins_to_skip) {
        pacer->spins_to_skip--;
        return false;
    }
    uint64_t now = at_os_now_ns();
    uint64_t span = (uint64_t)AT_SPIN_NS + pacer->extra_ns;
    if (*deadline == 0)
        *deadline = now + span;
    if (now < *deadline - span + AT_SPIN_SELFISH_NS) {
        at_os_relax();
        return true;
    }
    at_os_yield();
    /* Also a failure if the peer has moved by now: a sleeper would have been woken sooner. */
    return at_os_now_ns() < *deadline || at_spin_failed(pacer);
}

/* The extra_ns after a record of this size. The peer may be copying the next, and waking a sleeper
 * would cost it a good part of that time. */
static inline uint32_t at_spin_for_copy(uint64_t bytes) {
    uint64_t ns = bytes / AT_COPY_BYTES_PER_NS;
    return ns < AT_SPIN_MAX_COPY_NS ? (uint32_t)ns : AT_SPIN_MAX_COPY_NS;
}

static inline void at_spin_paid(at_pacer *pacer) { pacer->backoff /= 2; }

static inline void at_pause(void) {
    for (uint64_t until = at_os_now_ns() + AT_STREAM_PAUSE_NS; at_os_now_ns() < until;)
        at_os_relax();
}

static inline void at_pace_look(at_pacer *pacer) {
    if (pacer->streaming || ++pacer->looks % AT_STREAM_PROBE_EVERY == 0)
        at_pause();
}

static inline void at_pace_saw(at_pacer *pacer, uint64_t messages) {
    pacer->streaming = messages >= AT_STREAM_MESSAGES;
}
