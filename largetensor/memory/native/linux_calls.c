/* The hooks that linux_call_table.h lists, and `syscall`. They pin what a call will use. */
#include "linux_calls.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux_hooks.h"
#include "linux_masks.h"
#include "linux_pins.h"

#define MOST_NUMBERS 512
#define WORDS_SEARCHED 32 /* of a structure, for pointers */

/* Each takes at most six integers or pointers, so one signature passes them all on. */
typedef long Function(long, long, long, long, long, long);

typedef struct {
    const char *name;
    const char *number; /* in digits, if this machine has such a system call */
    int pointers;
    struct {
        int at, count_at;
        size_t item;
    } array;
    bool is_opaque;
    Unmasking *unmask;
    int mask_at;
    Preparation *prepare;
    Function *original;
} Call;

static const Call *by_number[MOST_NUMBERS];

static inline bool any_in_region(const long *arguments, int count) {
    for (int i = 0; i < count; i++)
        if (region_at((void *)arguments[i])) return true;
    return false;
}

static bool is_in_body(long address) {
    Region *region = region_at((void *)address);
    return region && (uintptr_t)address - (uintptr_t)region->base < (uintptr_t)region->length;
}

static bool leads_to_mocked_memory(long argument) {
    long word = argument;
    for (int i = 0; i < WORDS_SEARCHED && !is_in_body(word); i++)
        if (!read_safely(&word, (long *)argument + i, sizeof word)) return false;
    return is_in_body(word);
}

/* An EFAULT that mocked memory may have caused must not pass for the program's own. */
static long checked(const char *name, long result, const long *arguments, int count) {
    if ((int)result != -1 || errno != EFAULT || !any_region()) return result;
    for (int i = 0; i < count; i++)
        if (leads_to_mocked_memory(arguments[i])) core_stop_call(name, STOP_UNKNOWN_BUFFER);
    return result;
}

/* `mask` has to last for the call. */
static void prepare(const Call *call, long *arguments, MaskCopy *mask) {
    if (call->array.item) {
        size_t count = (size_t)arguments[call->array.count_at];
        count = count > LARGEST_REGION ? LARGEST_REGION : count;
        pin(call->name, (void *)arguments[call->array.at], count * call->array.item + PIN_SMALL);
    }
    for (int i = 0; i < call->pointers; i++) pin(call->name, (void *)arguments[i], PIN_SMALL);
    if (call->prepare) call->prepare(call->name, arguments);
    if (call->unmask) call->unmask(arguments + call->mask_at, mask);
}

static long call_by_name(const Call *call, long *a) {
    MaskCopy mask;
    prepare(call, a, &mask);
    long result = call->original(a[0], a[1], a[2], a[3], a[4], a[5]);
    return call->is_opaque ? checked(call->name, result, a, call->pointers) : result;
}

static void prepare_mincore(const char *call, const long *arguments) {
    pin(call, (void *)arguments[2], (size_t)arguments[1] / (size_t)getpagesize() + 1);
}

#define TEXT(value) #value
#define EXPANDED_TEXT(value) TEXT(value)
#define ARRAY(at, count_at, item) .array = {at, count_at, item}
#define MASK(at) MASK_BY(at, unmask_set)
#define MASK_BY(at, function) .unmask = function, .mask_at = at
#define PREPARE(function) .prepare = function
#define OPAQUE .is_opaque = true

/* `#__VA_ARGS__` is empty for a plain call, whose hook is then a few tests and a jump. */
#define NUMBER(name, count, ...)                                                                   \
    static Call call_##name = {#name, EXPANDED_TEXT(SYS_##name), .pointers = count, __VA_ARGS__};
#define CALL(name, count, ...)                                                                     \
    static Call call_##name = {#name, EXPANDED_TEXT(SYS_##name), .pointers = count, __VA_ARGS__};  \
    static long hooked_##name(long a, long b, long c, long d, long e, long f) {                    \
        if (sizeof #__VA_ARGS__ == 1 && !any_in_region((long[]){a, b, c, d, e, f}, count))         \
            return call_##name.original(a, b, c, d, e, f);                                         \
        return call_by_name(&call_##name, (long[]){a, b, c, d, e, f});                             \
    }
#include "linux_call_table.h"
#undef NUMBER
#undef CALL

/* By a copy, as a program may fill a large array with times. Off the vDSO, a clock is read by
 * number, since the vDSO's own call would be trapped. */
static int hooked_clock_gettime(clockid_t clock, struct timespec *time) {
    struct timespec copy, *given = region_at(time) ? &copy : time;
    bool is_cpu_time =
        clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID;
    int result =
        is_cpu_time ? (int)syscall(SYS_clock_gettime, clock, given) : clock_gettime(clock, given);
    if (result == 0 && given == &copy) *time = copy;
    return result;
}

long call_by_number(long number, const long *given) {
    long result, a[ARGUMENTS] = {given[0], given[1], given[2], given[3], given[4], given[5]};
    if (route_io_call(number, a, &result) || route_socket_call(number, a, &result) ||
        route_peer_call(number, a, &result) || route_mapping_call(number, a, &result) ||
        route_signal_call(number, a, &result))
        return result;
    MaskCopy mask;
    const Call *call = (unsigned long)number < MOST_NUMBERS ? by_number[number] : NULL;
    if (call) prepare(call, a, &mask);
    result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    if (!call) return checked("syscall", result, a, ARGUMENTS);
    return call->is_opaque ? checked(call->name, result, a, call->pointers) : result;
}

static long hooked_syscall(long number, long a, long b, long c, long d, long e, long f) {
    /* A child of these must not return through frames of ours. */
    if (makes_process(number)) return syscall(number, a, b, c, d, e, f);
    return call_by_number(number, (long[]){a, b, c, d, e, f});
}

int install_call_hooks(void) {
#define NUMBER(name, ...) {&call_##name, NULL},
#define CALL(name, ...) {&call_##name, hooked_##name},
    static const struct {
        Call *call;
        Function *hook;
    } table[] = {
#include "linux_call_table.h"
    };
    static Hook hooks[COUNT(table) + 2] = {HOOK(syscall), HOOK(clock_gettime)};
    int count = 2;
    for (int i = 0; i < COUNT(table); i++) {
        Call *call = table[i].call;
        long number = *call->number == 'S' ? MOST_NUMBERS : strtoll(call->number, NULL, 10);
        if (number < MOST_NUMBERS) by_number[number] = call;
        if (table[i].hook)
            hooks[count++] =
                (Hook){call->name, (void (*)(void))table[i].hook, (void (**)(void))&call->original};
    }
    return redirect(hooks, count);
}
