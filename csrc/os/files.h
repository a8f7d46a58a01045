/* The system calls behind the lifetime of segments and tokens. Failure is a negated errno. */
#pragma once

#include "os.h"

/* A child that is forked while a file is open shares that file's locks, and keeps them if its
 * parent dies. So forks wait while any thread is between these two calls. They do not nest. */
void at_os_block_forks(void);
void at_os_allow_forks(void);

/* None of these follows a symbolic link, and the last three open only regular files. */
int at_os_open(int folder, const char *path, int flags);
int at_os_create(const char *path); /* The file must be new. */
int at_os_open_regular(const char *path);
/* A file of this user's, to read and write. Any other gives -EACCES. */
int at_os_open_own(const char *path, bool create);
/* To read a file of a user whom this process may share objects with. */
int at_os_open_trusted(const char *path);

size_t at_os_size(int fd); /* This is 0 if it cannot be known. */
bool at_os_exists(const char *path);
int at_os_link(const char *path, const char *second);
int at_os_link_count(int fd);
int at_os_remove(const char *path);
void at_os_close(int fd);
void at_os_let_all_read(int fd);

/* Whether the path leads to the open file. */
bool at_os_is_at(int fd, const char *path);

void at_os_unlock_all(int fd);
/* Whether another description locks the byte exclusively. In doubt it does. */
bool at_os_byte_is_exclusive(int fd, int64_t offset);
/* A lock that shows this process's pid, until it closes any descriptor of the file. */
void at_os_sign_byte(int fd, int64_t offset);
int at_os_signer_of_byte(int fd, int64_t offset); /* 0 if none, or in another container */

uint64_t at_os_user(void);
int at_os_pid(void);

/* A descriptor that stays open. Programs close descriptors in bulk, and the number is then reused.
 */
typedef struct {
    int fd;
    uint64_t device, inode;
} at_os_kept;
at_os_kept at_os_keep(int fd);
bool at_os_is_still_ours(at_os_kept kept);
void at_os_close_if_ours(at_os_kept kept);

/* Keeps a descriptor's locks by a descriptor and by a mapping, since either may fail to. On success
 * the caller's descriptor is no longer its own. Forks must be blocked. */
typedef struct {
    void *page; /* NULL if it keeps nothing */
    at_os_kept file;
} at_os_keeper;
int at_os_keep_locks(int fd, at_os_keeper *keeper);
void at_os_drop_locks(at_os_keeper *keeper);

/* Call this on mapping a locked file. Where a mapping keeps no lock, it keeps a duplicate. */
int at_os_keep_hold(int fd, at_os_kept *kept);

/* folder.c */
#define AT_OS_PATH_BYTES (4096 + 128)
/* Nobody else opens a directory to append to it, so this flag marks the descriptor as ours. */
#define AT_OS_FOLDER_FLAG O_APPEND
const char *at_os_folder(void);
int at_os_open_folder(void);
/* A number that is the same wherever the folder is mounted, and differs between folders. */
uint64_t at_os_folder_identity(void);
bool at_os_mappings_keep_locks(void);
/* In both, `format` spells a number as the name of a file in the folder. */
void at_os_path_of(char *out, const char *format, uint64_t number);
void at_os_for_each_file(const char *format, void (*visit)(uint64_t number));
