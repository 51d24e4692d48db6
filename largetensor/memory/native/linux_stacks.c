/* Stacks in mocked memory are pinned, since the system writes a signal's frame to them. */
#include <stdarg.h>
#include <ucontext.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_masks.h"
#include "linux_pins.h"

#define USUAL_STACK (8 * MIB)

static void (*real_makecontext)(ucontext_t *, void (*)(void), int, ...);
static int (*real_clone)(void *, void *, int, void *, ...);

void prepare_signal_stack(const char *call, const long *arguments) {
    stack_t stack;
    if (any_region() && read_safely(&stack, (void *)arguments[0], sizeof stack) &&
        !(stack.ss_flags & SS_DISABLE))
        pin(call, stack.ss_sp, stack.ss_size);
}

void prepare_context(const char *call, const long *arguments) {
    (void)call;
    if (arguments[0]) remove_cores_signals(&((ucontext_t *)arguments[0])->uc_sigmask);
}

void prepare_swap(const char *call, const long *arguments) { prepare_context(call, arguments + 1); }

static void hooked_makecontext(ucontext_t *context, void (*function)(void), int count, ...) {
    long a[16] = {0};
    va_list rest;
    va_start(rest, count);
    for (int i = 0; i < count && i < COUNT(a); i++) a[i] = va_arg(rest, long);
    va_end(rest);
    if (count > COUNT(a)) core_stop_call("makecontext", STOP_UNKNOWN_BUFFER);
    pin("makecontext", context->uc_stack.ss_sp, context->uc_stack.ss_size);
    real_makecontext(context, function, count, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8],
                     a[9], a[10], a[11], a[12], a[13], a[14], a[15]);
}

/* It is given only the top of the stack. */
static int hooked_clone(void *function, uint8_t *top, int flags, void *argument, long a, long b,
                        long c) {
    Region *region = top ? region_at(top - 1) : NULL;
    int64_t size = region ? min64(USUAL_STACK, top - region->base) : 0;
    if (size > 0) pin("clone", top - size, (size_t)size);
    return real_clone(function, top, flags, argument, a, b, c);
}

int install_stack_hooks(void) {
    static const Hook hooks[] = {HOOK_KEEPING(makecontext, real_makecontext),
                                 HOOK_KEEPING(clone, real_clone)};
    return redirect(hooks, COUNT(hooks));
}
