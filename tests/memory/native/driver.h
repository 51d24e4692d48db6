/* How the test programs reach the core. Include it last.
 *
 * By default they call the C library, and the core's hooks catch them. DIRECT calls the hooks by
 * name, where a sanitizer has its own. PORTABLE allocates as NumPy does. PLAIN has no core. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core.h"
#include "form.h"

enum { WRONG = 1, REFUSED = 3 };

static inline void give_up(int code, const char *what, const char *file, int line) {
    fprintf(stderr, "%s, %s:%d: %s\n", code == WRONG ? "wrong" : strerror(errno), file, line, what);
    _exit(code);
}

/* A call may be refused when a fault is injected. Nothing may ever be wrong. */
#define TRY(call) ((call) ? (void)0 : give_up(REFUSED, #call, __FILE__, __LINE__))
#define CHECK(fact) ((fact) ? (void)0 : give_up(WRONG, #fact, __FILE__, __LINE__))
#define POISON 0x7D

/* Ends as the child did, unless it succeeded. */
static inline void await(pid_t child) {
    int ending;
    TRY(child > 0);
    while (waitpid(child, &ending, 0) != child) CHECK(errno == EINTR);
    if (WIFSIGNALED(ending)) signal(WTERMSIG(ending), SIG_DFL), raise(WTERMSIG(ending));
    if (ending) _exit(WEXITSTATUS(ending));
}

typedef struct {
    int64_t size, period, ramps;
} Stretch;

Status *lt_status(void);
int lt_start(void);
void lt_set_spill(const char *folder, int64_t limit);
void lt_configure(int64_t budget, int64_t threshold, int64_t poison);
void lt_trim(void);
Form *lt_form_of_bytes(const uint8_t *bytes, int64_t period);
void lt_form_release(Form *form);
void *lt_allocate(int64_t size, Form *form);
void lt_free(void *base);
bool lt_gather(const void *address, int64_t size, const int64_t *offsets, int64_t count,
               int64_t item, void *out);
bool lt_read(const void *address, int64_t item, int64_t stride, int64_t count, void *out);
bool lt_stretch(const void *address, int64_t size, Stretch *stretch);

static inline void start_core(int64_t budget, int64_t threshold) {
#ifdef PLAIN
    (void)budget, (void)threshold;
#else
    lt_set_spill(".", GIB);
    lt_configure(budget, 0, POISON);
    TRY((errno = lt_start()) == 0);
    lt_configure(budget, threshold, POISON);
#endif
}

#if defined(DIRECT)
void *hook_named(const char *name, void *otherwise);
#define HOOKED(name) ((__typeof__(&name))hook_named(#name, (void *)name))
#include "hooked_names.h"
#elif defined(PORTABLE)
extern const struct {
    char name[128];
    void *context;
    void *(*allocate)(void *, size_t);
    void *(*zeroed)(void *, size_t, size_t);
    void *(*resize)(void *, void *, size_t);
    void (*release)(void *, void *, size_t);
} lt_numpy_handler;
#define malloc(size) lt_numpy_handler.allocate(NULL, size)
#define calloc(count, item) lt_numpy_handler.zeroed(NULL, count, item)
#define realloc(block, size) lt_numpy_handler.resize(NULL, block, size)
#define free(block) lt_numpy_handler.release(NULL, block, 0)
#endif

#define SCENARIO(name)                                                                             \
    if (count == 2 && strcmp(arguments[1], #name) == 0) return name(), 0
