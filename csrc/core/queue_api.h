/* The queue, as Python calls it. */
#pragma once

#include "api.h"

/* Sizes and offsets of queue_layout.h. */
typedef struct {
    size_t bytes, ring, put_bell, get_bell;
} at_queue_layout_facts;
extern const at_queue_layout_facts at_queue_layout;

void at_queue_shut(void *queue);
