/* Whatever is written comes back from its stored form. For libFuzzer, or: codecs SEED ROUNDS */
#include "driver.h"
#include "values.h"

#define LARGEST (14 * MIB)

static uint8_t plain[LARGEST];

static void round_trip(Source *source) {
    /* Huge chunks take other paths, and far longer. */
    int64_t size =
        16 * KIB + below(source, below(source, 64) == 63 ? LARGEST - 16 * KIB : 640 * KIB);
    /* The small budget holds no huge frame, and sizes are rounded up to pages. */
    bool spills = round_up(size, sysconf(_SC_PAGESIZE)) < HUGE_CHUNK && below(source, 4) == 0;
    lt_configure(spills ? 448 * KIB : 256 * MIB, 16 * KIB, POISON);
    uint8_t *paged = calloc((size_t)size, 1);
    TRY(paged);
    memset(plain, 0, (size_t)size);
    /* Later passes meet the forms and hints that earlier ones left. */
    for (int64_t pass = 0, passes = 1 + below(source, 3); pass < passes; pass++) {
        int64_t at = pass ? below(source, size) : 0;
        int64_t length = pass ? length_up_to(source, size - at) : size;
        fill(source, plain + at, length, at);
        memcpy(paged + at, plain + at, (size_t)length);
        check_stored(paged, plain, size);
        for (at = 0; at < size;) at += check_stretch(paged + at, plain + at, size - at);
    }
    CHECK(memcmp(paged, plain, (size_t)size) == 0);
    free(paged);
    lt_trim();
    CHECK(lt_status()->stored_bytes == 0 && lt_status()->spilled_bytes == 0);
}

#ifdef FUZZER
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    start_core(256 * MIB, 16 * KIB); /* only now, so that its handler is in front of the fuzzer's */
    round_trip(&(Source){0, bytes, size});
    return 0;
}
#else
int main(int count, char **arguments) {
    CHECK(count == 3);
    start_core(256 * MIB, 16 * KIB);
    Source source = {.state = noise(&(Source){.state = (uint64_t)atoll(arguments[1])})};
    for (int64_t rounds = atoll(arguments[2]); rounds--;) round_trip(&source);
    return 0;
}
#endif
