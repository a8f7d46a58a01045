// A camera that writes its frames straight into a ring. cpp_camera.py builds and runs it.
//
//     c++ -std=c++17 camera.cpp -o camera $(python -m atomics config --cflags --libs)
#include <atomics.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

static void check(atomics_status status) {
    if (status != ATOMICS_OK) {
        std::fprintf(stderr, "camera: %s\n", atomics_error());
        std::exit(1); // The detector gets PeerLost, as after any exit without closing.
    }
}

int main(int argc, char **argv) {
    const std::string name = argc > 1 ? argv[1] : "frames";
    const int64_t shape[] = {1080, 1920, 3};
    atomics_flag *stop;
    atomics_counter *taken;
    atomics_producer *tx;
    check(atomics_flag_open((name + "-stop").c_str(), 10, &stop));
    check(atomics_counter_open((name + "-taken").c_str(), 10, &taken));
    check(atomics_producer_open(name.c_str(), 10, &tx));
    check(atomics_producer_abort_on(tx, stop));

    for (;;) {
        void *pixels;
        atomics_status status = atomics_reserve_array(tx, "uint8", 3, shape, -1, &pixels);
        if (status == ATOMICS_ABORTED)
            break;
        check(status);
        int64_t number;
        check(atomics_counter_fetch_add(taken, 1, &number));
        std::memset(pixels, static_cast<int>(number % 256), 1080 * 1920 * 3);
        check(atomics_commit(tx));
    }

    atomics_producer_close(tx);
    atomics_counter_close(taken);
    atomics_flag_close(stop);
}
