#include "os.h"

#include <execinfo.h>

#define MOST_FRAMES 48

/* The first backtrace loads the unwinder, which a signal handler must not do. */
void os_prepare_stack(void) {
    void *frame;
    backtrace(&frame, 1);
}

void os_write_stack(int descriptor) {
    void *frames[MOST_FRAMES];
    backtrace_symbols_fd(frames, backtrace(frames, MOST_FRAMES), descriptor);
}
