#include "../../csrc/core/ring/array_record.h"
#include "fuzz.h"

static void fuzz_array_record(Script *script) {
    static const char dtype[] = "{\"names\": [\"], [\"]}";
    at_array sent = {dtype,
                     draw_below(script, sizeof dtype),
                     (int)draw_below(script, 5),
                     draw_below(script, 2),
                     {0}};
    for (int i = 0; i < sent.ndim; i++)
        sent.shape[i] = (int64_t)(draw(script, 8) >> (1 + draw_below(script, 63)));
    size_t bytes = at_array_prefix_bytes(&sent);
    char *payload = malloc(bytes);
    at_array_write_prefix(&sent, payload);

    at_array got;
    REQUIRE(at_array_read_prefix(&got, payload, bytes) == bytes);
    REQUIRE(got.ndim == sent.ndim && got.fortran == sent.fortran);
    REQUIRE(got.dtype_bytes == sent.dtype_bytes && !memcmp(got.dtype, dtype, got.dtype_bytes));
    REQUIRE(!memcmp(got.shape, sent.shape, (size_t)got.ndim * sizeof *got.shape));

    while (has_more(script))
        payload[draw_below(script, bytes)] = (char)draw(script, 1);
    size_t read = at_array_read_prefix(&got, payload, bytes);
    if (read) {
        REQUIRE(read <= bytes && got.dtype + got.dtype_bytes <= payload + read);
        REQUIRE(at_array_data_bytes(&got, 8) >= -1);
    }
    free(payload);
}

FUZZ(fuzz_array_record)
