/* State that the whole core shares: its settings, its counters and its lock. */
#ifndef LT_CORE_H
#define LT_CORE_H

#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)
#define HUGE_CHUNK (2 * MIB)
/* The smaller it is, the more streams fit the budget. It must hold whole pages. */
#ifdef __x86_64__
#define SMALL_CHUNK (32 * KIB)
#else
#define SMALL_CHUNK (64 * KIB)
#endif

typedef enum {
    STOP_NONE,
    STOP_INCOMPRESSIBLE,
    STOP_THRASHING,
    STOP_SYSTEM,
    /* These are about one call of the program's. */
    STOP_UNKNOWN_BUFFER,
    STOP_TOO_MUCH_PINNED,
    STOP_INTERLEAVED,
    STOP_HALF_REFUSED,
    STOP_NO_ANSWER,
} StopReason;
typedef enum { ACCESS_UNKNOWN, ACCESS_READ, ACCESS_WRITE, ACCESS_EXECUTE } Access;

/* Mirrored by Status in core.py. A supervisor maps it too, so it outlives a crash. */
typedef struct {
    int64_t frame_bytes;  /* real memory in frames */
    int64_t mapped_bytes; /* the part of it that regions map just now */
    int64_t huge_frames;  /* frames that ever got a huge page */
    int64_t stored_bytes; /* real memory in stored forms and their tables */
    int64_t spilled_bytes;
    int64_t mocked_bytes;  /* the size of all live regions */
    int64_t touched_bytes; /* what those would occupy in physical memory */
    int64_t peak_touched_bytes;
    int64_t faults;
    int64_t paging_ns;
    int64_t refused_bytes; /* the last allocation that was turned down */
    int64_t stop_reason;
    int64_t stop_errno;
    int64_t crash_access; /* 1 + Access of the last fault that was not the pager's */
    int64_t crash_address;
    int64_t crash_base; /* the region whose guard it hit, if any */
    int64_t crash_size;
    int64_t fatal_signal;               /* that the core saw, and let end the process */
    _Atomic int64_t largest_allocation; /* while allocations are captured */
    int64_t peak_mocked_bytes;
    int64_t inherited_bytes; /* mocked before the fork that made this process */
    int64_t frame_limit;     /* set by a supervisor whose processes share a budget; 0 for none */
    /* The region that last had enough faults to be passed over twice, and the farthest of them. */
    int64_t lap_base, lap_size, lap_reach;
    int64_t aliased_bytes;   /* the part of `mapped_bytes` that takes no frames */
    int64_t wanted_bytes;    /* the frames that would have ended a stall */
    int64_t stalls_on_reads; /* whether it only reads those, so that aliases could serve them */
    int64_t gives_up_reads;  /* set by a program that has other values to try after such a stall */
    /* Set by a program whose buffers may have this many rows, which repeat with this period. */
    int64_t rows, row_period;
    /* Set by a supervisor: the call has had its chance to fit; a smaller one had no room. */
    int64_t gives_up_storing, expects_no_room;
    char stop_call[32];
} Status;

/* The allocator's hooks read the atomic ones without the lock. */
typedef struct {
    int64_t budget;
    _Atomic int64_t threshold; /* allocations from this size are mocked; 0 mocks none */
    int64_t spill_limit;
    _Atomic int64_t poison;
    bool preloaded;           /* by `largetensor exec` */
    _Atomic bool transparent; /* small allocations are left as the allocator gives them */
    char folder[PATH_MAX];    /* for temporary files */
} Settings;

extern Status *status;
extern Settings settings;

/* Holders block all signals and never touch mocked memory, so the fault handler can lock too. */
void core_lock(sigset_t *saved);
void core_unlock(const sigset_t *saved);
void core_lock_in_handler(void);
void core_unlock_in_handler(void);
/* Handlers may share the lock instead. They then take turns at the books: all that they change.
 * The books count as the lock for the store and the codecs. A share begins and ends with them. */
void core_share_lock(void);
void core_unshare_lock(void);
void core_take_books(void);
void core_put_books_down(void);

/* Ends the process: a fault cannot fail, and going on would mean serving wrong bytes. */
_Noreturn void core_stop(StopReason reason, int error);
_Noreturn void core_stop_call(const char *call, StopReason reason);
/* Writes to standard error, from a signal handler too. */
void core_say(const char *text);
bool core_is_supervised(void);
/* Moves the counters into a file that a supervising process maps. Returns an errno or 0. */
int core_share_status(int descriptor);
void core_unshare_status(void);
void core_note_peak(void);

/* Cuts a mapping of `size + unit` bytes down to `size`, from a multiple of `unit`. */
void *aligned_within(uint8_t *start, int64_t size, int64_t unit);

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }
static inline int64_t floor_mod(int64_t n, int64_t unit) { return (n % unit + unit) % unit; }

#endif
