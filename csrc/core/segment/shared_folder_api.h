/* The words of shared_folder.h, as Python calls them. */
#pragma once

#include "../base/api.h"

enum { AT_FOLDER_SECRET, AT_FOLDER_TAG, AT_FOLDER_TAG_ON_DISK };

uint64_t at_folder_word(void *names, int word);
bool at_folder_swap(void *names, int word, uint64_t from, uint64_t to);
