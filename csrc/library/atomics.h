/* Rings, numbers, flags and arrays that a Python program has made with `atomics`, from C and C++.
 *
 *     cc camera.c $(python -m atomics config --cflags --libs)
 *
 * A call that can fail returns a status, and atomics_error() then says why. `seconds` is the
 * longest that a call waits: 0 does not wait, and a number below 0 waits for ever. A signal does
 * not end a wait. Threads may share any handle but a ring's end, which serves one at a time. No
 * handle may be used once its closing has begun, and closing a null pointer does nothing. */
#ifndef ATOMICS_H
#define ATOMICS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ATOMICS_OK = 0,
    ATOMICS_TIMED_OUT,
    ATOMICS_CLOSED,     /* The peer has closed its end on purpose. */
    ATOMICS_PEER_LOST,  /* The peer has died, or abandoned its end. */
    ATOMICS_ABORTED,    /* The end's abort flag is set. */
    ATOMICS_NOT_FOUND,  /* Nothing had the name in time. */
    ATOMICS_MISMATCH,   /* The object is of another kind or dtype, or of a newer version. */
    ATOMICS_CORRUPT,    /* Something has written over the object. */
    ATOMICS_ROLE_TAKEN, /* A live process has that end of the ring. */
    ATOMICS_TOO_LARGE,  /* The message can never fit the ring, or does not fit your buffer. */
    ATOMICS_INVALID,    /* An argument is wrong, or the call is out of order. */
    ATOMICS_SYSTEM      /* The system has refused something, and errno says why. */
} atomics_status;

/* Says why this thread's last failed call failed. The text lasts until its next failure. */
const char *atomics_error(void);

/* An AbortFlag is set once, and never cleared. */
typedef struct atomics_flag atomics_flag;

/* Every open waits for the name to appear, and keeps the object alive until its handle is closed.
 * After a failure the handle is null. */
atomics_status atomics_flag_open(const char *name, double seconds, atomics_flag **flag);
/* Lets go of the flag. An end that was given it goes on watching it. */
void atomics_flag_close(atomics_flag *flag);
/* A null flag counts as set. */
bool atomics_flag_is_set(atomics_flag *flag);
/* The first reason stays, cut at 500 bytes of UTF-8. A signal handler may call this. */
atomics_status atomics_flag_set(atomics_flag *flag, const char *reason);
/* Copies as much of the reason as fits, with a final NUL. It is empty while the flag is clear. */
atomics_status atomics_flag_reason(atomics_flag *flag, char *buffer, size_t capacity);
/* Waits until the flag is set. */
atomics_status atomics_flag_wait(atomics_flag *flag, double seconds);

/* The sending end of a Ring. A full ring gives ATOMICS_TIMED_OUT, ATOMICS_CLOSED or
 * ATOMICS_PEER_LOST. An end belongs to the process that opened it, and not to a forked child. */
typedef struct atomics_producer atomics_producer;

/* Claims the end, which a closed or dead producer has left free. */
atomics_status atomics_producer_open(const char *name, double seconds, atomics_producer **tx);
/* The consumer gets what was sent, and then Closed. */
void atomics_producer_close(atomics_producer *tx);
/* Closes the end after a failure: the consumer gets what was sent, and then PeerLost. */
void atomics_producer_abandon(atomics_producer *tx);
/* Once the flag is set, every call that can wait gives ATOMICS_ABORTED. */
atomics_status atomics_producer_abort_on(atomics_producer *tx, atomics_flag *flag);
/* Waits for a consumer, or for a new one after ATOMICS_CLOSED or ATOMICS_PEER_LOST. */
atomics_status atomics_producer_wait_for_peer(atomics_producer *tx, double seconds);
/* Sends a copy of the bytes. */
atomics_status atomics_put(atomics_producer *tx, const void *data, size_t size, double seconds);
/* Sends a copy of an array in C order. The dtype is "bool", "int8" to "int64", "uint8" to
 * "uint64", "float16" to "float64", "complex64" or "complex128". */
atomics_status atomics_put_array(atomics_producer *tx, const char *dtype, int ndim,
                                 const int64_t *shape, const void *data, double seconds);
/* Gives room in the ring, aligned to 8 and with arbitrary contents. Fill it, and commit. */
atomics_status atomics_reserve(atomics_producer *tx, size_t size, double seconds, void **data);
/* As atomics_reserve, for an array in C order, which is aligned to 64. */
atomics_status atomics_reserve_array(atomics_producer *tx, const char *dtype, int ndim,
                                     const int64_t *shape, double seconds, void **data);
/* Sends what was reserved. Its memory is no longer yours. */
atomics_status atomics_commit(atomics_producer *tx);
/* Gives back what was reserved, and sends nothing. */
atomics_status atomics_cancel(atomics_producer *tx);

/* Bytes or an array. The dtype and shape last until the next call on the handle that gave them. */
typedef struct {
    const void *data;
    size_t size; /* in bytes */
    /* This is null for bytes. Otherwise it is a name that atomics_put_array takes, or NumPy's type
     * string such as ">u2", or JSON for a dtype with fields or metadata. */
    const char *dtype;
    int ndim;
    const int64_t *shape;
    bool fortran_order; /* Whether the first index varies fastest. */
} atomics_message;

/* The receiving end of a Ring. An empty ring gives ATOMICS_TIMED_OUT, ATOMICS_CLOSED or
 * ATOMICS_PEER_LOST. A lost producer is reported at its place even if it has a successor. */
typedef struct atomics_consumer atomics_consumer;

/* Claims the end, which a closed or dead consumer has left free. */
atomics_status atomics_consumer_open(const char *name, double seconds, atomics_consumer **rx);
/* The producer gets Closed when the ring is full. A borrowed message stays for a successor. */
void atomics_consumer_close(atomics_consumer *rx);
/* As closing, after a failure: the producer gets PeerLost. */
void atomics_consumer_abandon(atomics_consumer *rx);
/* Once the flag is set, every call that can wait gives ATOMICS_ABORTED. */
atomics_status atomics_consumer_abort_on(atomics_consumer *rx, atomics_flag *flag);
/* Waits for a producer, or for a new one after ATOMICS_CLOSED or ATOMICS_PEER_LOST. */
atomics_status atomics_consumer_wait_for_peer(atomics_consumer *rx, double seconds);
/* Copies the next message into the buffer. With ATOMICS_TOO_LARGE it stays in the ring, and
 * message->size is the capacity that it needs. */
atomics_status atomics_get(atomics_consumer *rx, void *buffer, size_t capacity, double seconds,
                           atomics_message *message);
/* Shows the next message where it lies. Read it, and release. */
atomics_status atomics_borrow(atomics_consumer *rx, double seconds, atomics_message *message);
/* Consumes the borrowed message. Its memory is no longer yours. */
atomics_status atomics_release(atomics_consumer *rx);

/* A Counter is an int64 that wraps, and wakes those who wait for a value. */
typedef struct atomics_counter atomics_counter;

/* Opens it as atomics_flag_open does. */
atomics_status atomics_counter_open(const char *name, double seconds, atomics_counter **counter);
/* Lets go of the counter. */
void atomics_counter_close(atomics_counter *counter);
/* Adds the amount, which may be negative. */
atomics_status atomics_counter_add(atomics_counter *counter, int64_t amount);
/* Adds the amount, and gives the value from before. */
atomics_status atomics_counter_fetch_add(atomics_counter *counter, int64_t amount, int64_t *old);
/* Gives the value. */
atomics_status atomics_counter_load(atomics_counter *counter, int64_t *value);
/* Replaces the value. */
atomics_status atomics_counter_store(atomics_counter *counter, int64_t value);
/* Waits until the value is the target or more. */
atomics_status atomics_counter_wait_at_least(atomics_counter *counter, int64_t target,
                                             double seconds);

/* An Atomic is one number, whose operations are sequentially consistent. Those that end in _float
 * need a float dtype, and the others an integer one. A uint64 travels as the same 64 bits in an
 * int64_t. Wherever there is an `old`, it gets the value from before, and may be null. */
typedef struct atomics_atomic atomics_atomic;

/* Opens it as atomics_flag_open does. */
atomics_status atomics_atomic_open(const char *name, double seconds, atomics_atomic **atomic);
/* Lets go of the number. */
void atomics_atomic_close(atomics_atomic *atomic);
/* Gives the value. */
atomics_status atomics_atomic_load(atomics_atomic *atomic, int64_t *value);
/* Replaces the value with one that the dtype can hold. */
atomics_status atomics_atomic_store(atomics_atomic *atomic, int64_t value);
/* As atomics_atomic_store, with the value from before. */
atomics_status atomics_atomic_exchange(atomics_atomic *atomic, int64_t value, int64_t *old);
/* Stores the value if the present one is as expected, which `old` then is too. */
atomics_status atomics_atomic_compare_exchange(atomics_atomic *atomic, int64_t expected,
                                               int64_t value, int64_t *old);
/* Adds the amount, which may be negative. The sum wraps. */
atomics_status atomics_atomic_fetch_add(atomics_atomic *atomic, int64_t amount, int64_t *old);
/* Gives the value. */
atomics_status atomics_atomic_load_float(atomics_atomic *atomic, double *value);
/* Replaces the value. */
atomics_status atomics_atomic_store_float(atomics_atomic *atomic, double value);
/* Adds the amount. */
atomics_status atomics_atomic_fetch_add_float(atomics_atomic *atomic, double amount, double *old);
/* Sleeps while a 32- or 64-bit integer is as expected. A notify ends the wait even if it still is,
 * so look at the value afterwards. */
atomics_status atomics_atomic_wait(atomics_atomic *atomic, int64_t expected, double seconds);
/* Wakes this many sleepers, or all if the count is below 0. Change the value first. */
atomics_status atomics_atomic_notify(atomics_atomic *atomic, int count);

/* A SharedArray is plain memory in C order. */
typedef struct atomics_array atomics_array;

/* All of this lasts until the array is closed. The dtype is as in a message. */
typedef struct {
    void *data;
    size_t size; /* in bytes */
    const char *dtype;
    int ndim;
    const int64_t *shape;
} atomics_view;

/* Opens it as atomics_flag_open does. */
atomics_status atomics_array_open(const char *name, double seconds, atomics_array **array);
/* Lets go of the array. Its memory is no longer yours. */
void atomics_array_close(atomics_array *array);
/* Says where the array's data is, and what it is like. */
atomics_status atomics_array_view(atomics_array *array, atomics_view *view);

#ifdef __cplusplus
}
#endif

#endif
