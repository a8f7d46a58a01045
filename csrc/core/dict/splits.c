/* Linear hashing: buckets are split in order, one at a time. And undoing all that, to shrink.
 *
 *   splits | 63..32 round | 31..1 buckets split in this round | 0 the last split is unfinished |
 *
 * Buckets form rows as wide as the home's. Each round doubles the rows. As many low bits of a hash
 * as there have been rounds choose its row, and one bit more if that bucket has been split since.
 *
 * Under the parent's lock, the child first gets the same chains, and one store of `splits` then
 * puts it in use. The two chains of each pair share a tail, and each store takes one foreign entry
 * out of one of them. So a reader of either finds all its entries at every moment. The next store
 * follows from the chains alone, so anyone can go on after a death. Writers of both buckets do that
 * first, under the parent's lock. */
#include "steps.h"

#define PREFETCH_DEPTH 3

typedef struct {
    uint64_t parent, child, bit;
} Split;

static Split last_split(const at_dict *dict, uint64_t splits) {
    uint64_t parent = ((uint32_t)splits >> 1) - 1, bit = at_dict_rows(splits);
    return (Split){parent, parent + bit * dict->home_buckets, bit};
}

static uint64_t one_more(const at_dict *dict, uint64_t splits) {
    bool ends_round = (uint32_t)splits >> 1 == at_dict_rows(splits) * dict->home_buckets;
    return (ends_round ? ((splits >> 32) + 1) << 32 : splits) + 2;
}

static at_dict_walk walk_of(at_dict_bucket *bucket, uint32_t chain) {
    at_dict_walk walk = {.bucket = bucket, .version = RELAXED_LOAD(&bucket->version)};
    at_dict_rewind(&walk, chain);
    return walk;
}

/* Walks on to a unit, or to the first entry whose hash has this bit as `foreign` has it. */
static bool walk_to(const at_dict *dict, at_dict_walk *walk, uint32_t unit, uint64_t bit,
                    uint64_t foreign) {
    at_dict_status status;
    while ((status = at_dict_advance(dict, walk)) == AT_DICT_OK && walk->unit != unit &&
           (walk->hash & bit) != foreign)
        continue;
    return status != AT_DICT_CORRUPT;
}

/* Takes the walks to the start of the tail that they share, which is foreign to one of them. */
static bool find_shared_tail(const at_dict *dict, at_dict_walk *parent, at_dict_walk *child,
                             uint64_t bit) {
    at_dict_walk scout = *parent;
    if (parent->next == child->next) /* This is what a split starts with. */
        return at_dict_advance(dict, child) != AT_DICT_CORRUPT &&
               at_dict_advance(dict, parent) != AT_DICT_CORRUPT;
    return walk_to(dict, &scout, 0, bit, bit) && walk_to(dict, child, scout.unit, bit, 0) &&
           walk_to(dict, parent, child->unit, bit, bit) && parent->unit == child->unit;
}

static bool separate_chains(const at_dict *dict, at_dict_walk parent, at_dict_walk child,
                            uint64_t bit) {
    if (!find_shared_tail(dict, &parent, &child, bit))
        return false;
    at_dict_bucket *buckets[] = {parent.bucket, child.bucket};
    uint32_t previous[] = {parent.previous, child.previous};
    while (parent.unit) {
        /* A reader that stands on an entry which the last store took out has to start again. */
        at_dict_change_version(buckets[0]);
        at_dict_change_version(buckets[1]);
        bool side = parent.hash & bit;
        at_dict_store_link(dict, buckets[!side], parent.chain, previous[!side], parent.next);
        previous[side] = parent.unit;
        parent.version++;
        if (at_dict_advance(dict, &parent) == AT_DICT_CORRUPT)
            return false;
    }
    return true;
}

/* The parent's lock is held. */
static at_dict_status separate(const at_dict *dict, uint64_t splits) {
    Split split = last_split(dict, splits);
    at_dict_bucket *parent = at_dict_bucket_at(dict, split.parent);
    at_dict_bucket *child = at_dict_bucket_at(dict, split.child);
    for (uint32_t i = 0; i < AT_DICT_CHAINS; i++)
        if (!separate_chains(dict, walk_of(parent, i), walk_of(child, i), split.bit))
            return AT_DICT_CORRUPT;
    at_dict_change_version(parent);
    at_dict_change_version(child);
    atomic_store_explicit(&dict->head->splits, splits - AT_DICT_SPLIT_IS_UNFINISHED,
                          memory_order_release);
    return AT_DICT_OK;
}

/* Makes the split that gives this word, unless `splits` has ceased to be `before`. */
static at_dict_status make_split(at_dict_writer *writer, uint64_t before, uint64_t unfinished) {
    const at_dict *dict = writer->dict;
    Split split = last_split(dict, unfinished);
    at_dict_bucket *parent = at_dict_bucket_at(dict, split.parent);
    at_dict_bucket *child = at_dict_bucket_at(dict, split.child);
    if (!parent || !child)
        return AT_DICT_CORRUPT;
    at_pacer *pacer = before == unfinished ? &writer->hints.pacer : NULL;
    AT_DICT_TRY(at_dict_lock_with(writer, &parent->lock, pacer));
    at_dict_status status = AT_DICT_OK;
    if (at_dict_splits(dict) == before) {
        if (before != unfinished) {
            for (int i = 0; i < AT_DICT_CHAINS; i++)
                RELAXED_STORE(&child->chain[i], RELAXED_LOAD(&parent->chain[i]));
            atomic_store_explicit(&dict->head->splits, unfinished, memory_order_release);
        }
        status = separate(dict, unfinished);
    }
    at_lock_release(&parent->lock);
    return status;
}

static at_dict_status finish_last_split(at_dict_writer *writer) {
    uint64_t splits = at_dict_splits(writer->dict);
    return splits & AT_DICT_SPLIT_IS_UNFINISHED ? make_split(writer, splits, splits) : AT_DICT_OK;
}

at_dict_status at_dict_check_bucket(at_dict_writer *writer, at_dict_spot spot, at_dict_walk *walk) {
    const at_dict *dict = writer->dict;
    at_dict_bucket *locked = walk->bucket;
    uint64_t splits = at_dict_splits(dict), number = walk->number;
    Split split = last_split(dict, splits);
    bool is_right = at_dict_locate(dict, spot, splits, walk) && walk->bucket == locked;
    bool is_being_split =
        splits & AT_DICT_SPLIT_IS_UNFINISHED && (number == split.parent || number == split.child);
    if (is_right && !is_being_split)
        return AT_DICT_OK;
    at_lock_release(&locked->lock);
    if (is_right)
        AT_DICT_TRY(finish_last_split(writer));
    return AT_DICT_UNMET;
}

/* Splitting is bound by cache misses, so they are started a few buckets ahead. */
static void prefetch_entries(const at_dict *dict, uint64_t number, int depth) {
    at_dict_bucket *bucket = at_dict_bucket_at(dict, number);
    for (int i = 0; bucket && i < AT_DICT_CHAINS; i++) {
        uint32_t unit = RELAXED_LOAD(&bucket->chain[i]);
        /* Unit 0 is never used, so its link leads to itself. */
        for (int step = 0; step < depth; step++)
            unit = (uint32_t)RELAXED_LOAD(
                &at_dict_words(dict, unit < dict->end_unit ? unit : 0)[AT_DICT_LINK]);
        __builtin_prefetch((const void *)at_dict_words(dict, unit < dict->end_unit ? unit : 0));
    }
}

at_dict_status at_dict_split(at_dict_writer *writer, uint32_t count) {
    const at_dict *dict = writer->dict;
    at_dict_status status;
    while ((status = finish_last_split(writer)) == AT_DICT_OK && count--) {
        uint64_t splits = at_dict_splits(dict) & ~(uint64_t)AT_DICT_SPLIT_IS_UNFINISHED;
        uint64_t next = one_more(dict, splits) | AT_DICT_SPLIT_IS_UNFINISHED;
        Split split = last_split(dict, next);
        if (split.child >= dict->end_bucket)
            break;
        for (int depth = 0; depth < PREFETCH_DEPTH; depth++)
            prefetch_entries(dict, split.parent + PREFETCH_DEPTH - (uint64_t)depth, depth);
        if ((status = make_split(writer, splits, next)) != AT_DICT_OK)
            break;
    }
    return status;
}

/* Nobody can add an entry without a lane, and any bucket is right for no entries. */
at_dict_status at_dict_shrink(at_dict_writer *writer) {
    const at_dict *dict = writer->dict;
    at_dict_status status = AT_DICT_OK;
    int taken = 0;
    while (taken < AT_DICT_LANES &&
           (status = at_dict_take_lane(writer, &dict->lanes[taken])) == AT_DICT_OK)
        taken++;
    if (status == AT_DICT_OK)
        status = at_dict_units_in_chains(dict) ? AT_DICT_UNMET : finish_last_split(writer);
    if (status == AT_DICT_OK) {
        atomic_store(&dict->head->splits, 0);
        atomic_store(&dict->head->hand, 0);
        atomic_store(&dict->head->shape, ((dict->shape >> 32) + 1) << 32);
    }
    while (taken)
        at_lock_release(&dict->lanes[--taken].lock);
    return status;
}
