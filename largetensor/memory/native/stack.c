#include "stack.h"

#if __has_include(<execinfo.h>)
#include <execinfo.h>

#define MOST_FRAMES 48

/* The first backtrace loads the unwinder, which a signal handler must not do. */
void stack_prepare(void) {
    void *frame;
    backtrace(&frame, 1);
}

void stack_write(int descriptor) {
    void *frames[MOST_FRAMES];
    backtrace_symbols_fd(frames, backtrace(frames, MOST_FRAMES), descriptor);
}
#else
void stack_prepare(void) {}
void stack_write(int descriptor) { (void)descriptor; }
#endif
