/* Forced into one build, to take every ordering away. The tests that hand data from thread to
 * thread must then fail under ThreadSanitizer, or their passing would show nothing. */
#include <stdatomic.h>

#define memory_order_seq_cst memory_order_relaxed
#define memory_order_release memory_order_relaxed
#define memory_order_acquire memory_order_relaxed
