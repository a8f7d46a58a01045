/* SipHash-1-3. Without a dict's seed, nobody can choose keys that share a chain or a lock. */
#include "dict.h"

static inline uint64_t rotate(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t *v) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t *v, uint64_t word) {
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

AT_DICT_INLINE void absorb_key(uint64_t *v, const uint64_t *seed, uint64_t tweak,
                               at_dict_key *key) {
    v[0] = seed[0] ^ UINT64_C(0x736f6d6570736575);
    v[1] = seed[1] ^ UINT64_C(0x646f72616e646f6d) ^ tweak;
    v[2] = seed[0] ^ UINT64_C(0x6c7967656e657261);
    v[3] = seed[1] ^ UINT64_C(0x7465646279746573);
    uint32_t whole = key->bytes / 8;
    key->words[whole] &= (UINT64_C(1) << key->bytes % 8 * 8) - 1;
    for (uint32_t i = 0; i < whole; i++)
        absorb(v, key->words[i]);
    absorb(v, key->words[whole] | (uint64_t)key->bytes << 56);
}

static inline uint64_t squeeze(uint64_t *v) {
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

void at_dict_seal_key(const uint64_t *seed, at_dict_key *key) {
    uint64_t v[4];
    absorb_key(v, seed, 0, key);
    v[2] ^= 0xff;
    key->hash = (uint32_t)squeeze(v);
}

void at_dict_digest_key(const uint64_t *seed, at_dict_key *key, uint8_t purpose, uint64_t *digest) {
    uint64_t v[4];
    absorb_key(v, seed, 0xee | (uint64_t)purpose << 8, key);
    v[2] ^= 0xee;
    digest[0] = squeeze(v);
    v[1] ^= 0xdd;
    digest[1] = squeeze(v);
}
