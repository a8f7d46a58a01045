/* Segments and liveness, as Python calls them. */
#pragma once

#include "../base/api.h"

/* header.c */
typedef struct {
    uint32_t version;
    size_t description_offset, description_bytes, payload_offset, payload_bytes;
} at_header_view;
size_t at_header_bytes(size_t description_bytes);
void at_header_write(void *segment, uint32_t version, const char *description,
                     size_t description_bytes, size_t payload_bytes);
/* AT_MISMATCH if only the checksum is wrong. The view then lies inside the segment. */
at_status at_header_read(const void *segment, size_t segment_bytes, at_header_view *view);

/* hold.c */
enum {
    AT_MAX_NAME_BYTES = 200, /* This leaves room for the prefix in a file name of 255. */
    AT_SEGMENT_ID_BYTES = 33,
};
extern const char at_name_prefix[], at_segment_prefix[];
bool at_is_name(const char *name, size_t bytes);
/* The inode tells a copied file from its original. */
void at_segment_id(char *out, uint64_t nonce, uint64_t inode);
/* Takes the hold on a file that was opened at `path`, and whose id should be at `segment`. After
 * -EINTR, call it again. After -ENOENT the file has gone, and the caller has to reclaim it, since
 * its last holder may have taken our lock for a hold. */
int at_hold(int fd, const char *path, const char *segment);

/* reclaim.c */
enum {
    AT_HOLD_BYTE,   /* Each holder of a file has a shared lock on this byte. */
    AT_CHANGE_BYTE, /* Whoever removes a name or migrates a segment locks this one exclusively. */
};
bool at_reclaim(const char *path);
/* Returns one of these, or a negated errno. With a `segment`, the name must still be that file's.
 */
enum { AT_NAME_REMOVED, AT_NAME_GONE, AT_NAME_HELD, AT_NAME_PINNED, AT_NAME_BUSY };
int at_remove_name(const char *path, const char *segment, bool only_if_unused);

/* token.c */
uint64_t at_token_take(void);
uint64_t at_token_peek(void); /* 0 if none has been taken */
bool at_token_alive(uint64_t token);
int at_token_pid(uint64_t token); /* 0 if it cannot be known */
void at_token_retire(void);
void at_tokens_sweep(void);
