#pragma once

/* Adds the native types and functions to atomics._core. Returns 0, or -1 after printing why. */
int at_install_natives(void);
