/* Finding room for an entry, and making it when there is none. The writer holds a lane. */
#pragma once

#include "steps.h"

/* Fills the incoming list with pieces for this entry, writes its header, and gives their units.
 * With `may_evict_old`, the key's present entry goes first if the two can never fit together. */
at_dict_status at_dict_allocate(at_dict_writer *writer, const at_dict_key *key,
                                const at_dict_value *value, bool may_evict_old, uint32_t *units);

/* Each of these removes entries until `*units` have been freed, and lowers that as it goes. It
 * passes over an entry that is locked, and then returns AT_DICT_BUSY. */
at_dict_status at_dict_drop_expired(at_dict_writer *writer, uint64_t now, uint64_t *units);
at_dict_status at_dict_evict(at_dict_writer *writer, uint64_t *units, uint32_t spared_unit);

/* Removes the entry that starts at a unit, if one does, and if its expiry is due by `now`. */
#define AT_DICT_EXPIRED_OR_NOT 0
at_dict_status at_dict_drop(at_dict_writer *writer, uint32_t unit, uint64_t now, uint64_t *units);

/* The usage of an entry that is new at this unit. */
uint8_t at_dict_first_usage(const at_dict *dict, uint32_t unit);
