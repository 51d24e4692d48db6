/* Other signal handlers, and real crashes, beside mocked memory. */
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <time.h>
#include <ucontext.h>

#include "driver.h"
#include "probes.h"
#include "raw_calls.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define SIZE (64 * MIB)
#define HANDLED 42

static char *block;
static volatile sig_atomic_t calls;

static void touch(void) {
    static size_t turn;
    char *place = block + turn++ * 7 % 32 * 2 * MIB;
    memset(place, (int)turn, 64);
    CHECK(all(place, 64, (char)turn));
}

static void on_signal(int number) { (void)number, touch(), calls++; }

static void *churn_heap(void *unused) {
    for (size_t size = 2000; calls < 300; size = size % 9000 + 2000) free(malloc(size));
    return unused;
}

/* A handler that blocks every signal, and touches mocked memory in the middle of a malloc. */
static void interrupts(void) {
    struct sigaction action = {.sa_handler = on_signal};
    sigfillset(&action.sa_mask);
    sigset_t all_signals = action.sa_mask;
    TRY(sigaction(SIGALRM, &action, NULL) == 0 && sigaction(SIGALRM, NULL, &action) == 0);
    CHECK(action.sa_handler == on_signal);
    pthread_t thread;
    TRY(pthread_create(&thread, NULL, churn_heap, NULL) == 0);
    TRY(pthread_sigmask(SIG_BLOCK, &all_signals, NULL) == 0);
    for (int sent = 0; calls < 300; usleep(20))
        if (sent == calls) pthread_kill(thread, SIGALRM), sent++;
    pthread_join(thread, NULL);
}

static void masks(void) {
    sigset_t every, now;
    sigfillset(&every);
    TRY(sigprocmask(SIG_SETMASK, &every, NULL) == 0);
    touch();
    TRY(pthread_sigmask(SIG_BLOCK, NULL, &now) == 0);
    CHECK(sigismember(&now, SIGUSR1));
    signal(SIGUSR1, on_signal), raise(SIGUSR1);
    CHECK(calls == 0);
    TRY(pthread_sigmask(SIG_UNBLOCK, &every, NULL) == 0);
    CHECK(calls == 1);
}

static void *touch_and_count(void *unused) { return touch(), calls++, unused; }
static void on_timer(union sigval value) { touch(), calls += value.sival_int; }

static void raise_user_signal(void) { await(fork() ?: (_exit(0), 0)), raise(SIGUSR1); }

static void other_masks(void) {
    sigset_t every, all_but_one;
    sigfillset(&every);
    all_but_one = every, sigdelset(&all_but_one, SIGUSR1);
    signal(SIGUSR1, on_signal);
    TRY(sigprocmask(SIG_SETMASK, &every, NULL) == 0);
    raise(SIGUSR1), sigsuspend(&all_but_one);
    raise(SIGUSR1), ppoll(NULL, 0, NULL, &all_but_one);
    raise(SIGUSR1), pselect(0, NULL, NULL, NULL, NULL, &all_but_one);
    CHECK(calls == 3);
    raise(SIGUSR1), BY_NUMBER(SYS_pselect6, 0, 0, 0, 0, 0, ((long[]){(long)&all_but_one, 8}));
    CHECK(calls-- == 4);
    TRY(BY_NUMBER(SYS_rt_sigprocmask, SIG_BLOCK, &every, 0, 8) == 0);
    touch();
    TRY(BY_INSTRUCTION(SYS_rt_sigprocmask, SIG_SETMASK, &all_but_one, 0, 8) == 0);
    touch(), raise(SIGUSR1);
    CHECK(calls == 4);

    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD,
                             .sigev_notify_function = on_timer,
                             .sigev_value = {.sival_int = 10}};
    TRY(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    TRY(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL) == 0);
    while (calls != 14) usleep(100);
    timer_delete(timer);
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 32
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setsigmask_np(&attributes, &every);
    TRY(pthread_create(&thread, &attributes, touch_and_count, NULL) == 0 &&
        pthread_join(thread, NULL) == 0);
    CHECK(calls == 15 && pthread_attr_destroy(&attributes) == 0);
    sigblock(~0), touch(), sigsetmask(~0), touch(), sighold(SIGSEGV), touch();
    sysv_signal(SIGSEGV, SIG_DFL), touch(), sigset(SIGSEGV, SIG_DFL), touch();
#ifndef ADDRESSES /* that sanitizer warns of contexts */
    static ucontext_t context, back;
    static char stack[256 * KIB];
    getcontext(&context);
    context.uc_stack = (stack_t){stack, 0, sizeof stack}, context.uc_link = &back,
    context.uc_sigmask = every;
    makecontext(&context, touch, 0);
    TRY(swapcontext(&back, &context) == 0);
    context.uc_stack = (stack_t){allocated(16 * MIB), 0, 8 * MIB + 64},
    context.uc_sigmask = all_but_one;
    makecontext(&context, raise_user_signal, 0);
    TRY(swapcontext(&back, &context) == 0);
    CHECK(calls == 16);
#endif
#endif
}

static void note_stack(int number) {
    stack_t stack;
    calls = sigaltstack(NULL, &stack) == 0 && !(stack.ss_flags & SS_ONSTACK) ? number : -1;
}

/* A garbage collector's handler scans the stack that it finds itself on. */
static void handler_during_a_raw_call(void) {
    sigset_t none, only;
    sigemptyset(&none), sigemptyset(&only), sigaddset(&only, SIGUSR1);
    signal(SIGUSR1, note_stack), sigprocmask(SIG_BLOCK, &only, NULL), raise(SIGUSR1);
    BY_INSTRUCTION(SYS_rt_sigsuspend, &none, 8);
    CHECK(calls == SIGUSR1);
}

static pthread_t sleeper, waiter;
static _Atomic bool has_started;

static void *sleep_then_touch(void *unused) {
    while (!has_started) CHECK(poll(NULL, 0, 20) == 0 || !RESUMES_WAITS);
    return touch_and_count(unused);
}

static void *wait_then_touch(void *every) {
    CHECK(sigwait(every, &(int){0}) == 0);
    return touch_and_count(NULL);
}

/* Before the core starts. */
static void block_everything(void) {
    static struct sigaction action = {.sa_handler = on_signal};
    sigfillset(&action.sa_mask);
    TRY(sigaction(SIGALRM, &action, NULL) == 0 &&
        sigprocmask(SIG_BLOCK, &action.sa_mask, NULL) == 0);
    TRY(pthread_create(&sleeper, NULL, sleep_then_touch, NULL) == 0);
    TRY(pthread_create(&waiter, NULL, wait_then_touch, &action.sa_mask) == 0);
    usleep(5000);
}

static void older_threads(void) {
    touch();
    has_started = true;
    pthread_join(sleeper, NULL), pthread_kill(waiter, SIGUSR2), pthread_join(waiter, NULL);
    sigset_t none;
    sigemptyset(&none), sigprocmask(SIG_SETMASK, &none, NULL), raise(SIGALRM);
    CHECK(calls == 3);
    TRY(setgid(getgid()) == 0); /* which needs the C library's own signal */
}

/* With the stack register in the middle of some data, as in code that JAX generates. */
static void *touch_from_data(void *place) {
    enum { HALF = 32 * 1024 };
    _Alignas(16) static char data[2 * HALF];
    memset(data, 7, sizeof data);
#ifdef __x86_64__
    __asm__ volatile("xchg %0, %%rsp; movb $1, (%1); xchg %0, %%rsp"
                     : "+&r"((char *){data + HALF})
                     : "r"(place)
                     : "memory");
#else
    __asm__ volatile("mov x9, sp; mov sp, %0; strb %w2, [%1]; mov sp, x9"
                     :
                     : "r"(data + HALF), "r"(place), "r"(1)
                     : "x9", "memory");
#endif
    CHECK(all(data, sizeof data, 7) && *(char *)place == 1);
    return place;
}

static void *leave_early(void *answer) { pthread_exit(answer); }

static void *joined(void *(*function)(void *), void *argument) {
    pthread_t thread;
    void *answer;
    TRY(pthread_create(&thread, NULL, function, argument) == 0);
    TRY(pthread_join(thread, &answer) == 0);
    return answer;
}

static int mapping_count(void) {
    int lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int letter; (letter = fgetc(maps)) != EOF;) lines += letter == '\n';
    fclose(maps);
    return lines;
}

static void borrowed_stacks(void) {
    touch_from_data(block);
    CHECK(joined(touch_from_data, block + SIZE / 2) == block + SIZE / 2);
    int before = mapping_count();
    for (int i = 0; i < 200; i++) CHECK(joined(leave_early, block) == block);
    CHECK(mapping_count() < before + 100);
}

static int ending_of(void (*crash)(void)) {
    int ending;
    pid_t child = fork();
    if (child == 0) touch(), crash(), _exit(0);
    TRY(child > 0 && waitpid(child, &ending, 0) == child);
    return WIFSIGNALED(ending) ? -WTERMSIG(ending) : WEXITSTATUS(ending);
}

static char *volatile nowhere = (char *)64;

static void on_crash(int number, siginfo_t *info, void *context) {
    (void)context, touch();
    _exit(number == SIGSEGV && info->si_addr == nowhere ? HANDLED : 1);
}

static void returns(int number) { CHECK(number == SIGSEGV && calls++ == 0); }
static void stray_write(void) { *nowhere = 1; }
static void jump_into_data(void) { ((void (*)(void))(void *)block)(); }
static void ignored_fault(void) { signal(SIGSEGV, SIG_IGN), stray_write(); }
static void ignored_signal(void) { signal(SIGBUS, SIG_IGN), kill(getpid(), SIGBUS), touch(); }
static void sent_signal(void) { signal(SIGBUS, SIG_DFL), kill(getpid(), SIGBUS); }

static void handled_fault(void) {
    struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO}, now;
    sigaction(SIGSEGV, &action, NULL), sigaction(SIGSEGV, NULL, &now);
    CHECK(now.sa_sigaction == on_crash);
    for (int i = 0; i < 64; i++) touch();
    stray_write();
}

static void handled_once(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = returns, .sa_flags = (int)SA_RESETHAND},
              NULL);
    stray_write();
}

static void truncated_file(void) {
    char *past_end = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
    signal(SIGBUS, SIG_DFL);
    _exit(*(volatile char *)past_end);
}

static void crashes(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGSEGV, SIG_DFL);
    CHECK(ending_of(stray_write) == -SIGSEGV && ending_of(jump_into_data) == -SIGSEGV);
    CHECK(ending_of(ignored_fault) == -SIGSEGV && ending_of(ignored_signal) == 0);
    CHECK(ending_of(sent_signal) == -SIGBUS && ending_of(truncated_file) == -SIGBUS);
    CHECK(ending_of(handled_fault) == HANDLED && ending_of(handled_once) == -SIGSEGV);
}

int main(int count, char **arguments) {
    if (count == 2 && strcmp(arguments[1], "older_threads") == 0) block_everything();
    start_core(40 * MIB, 4 * MIB);
    block = allocated(SIZE);
    SCENARIO(interrupts);
    SCENARIO(masks);
    SCENARIO(other_masks);
    SCENARIO(handler_during_a_raw_call);
    SCENARIO(older_threads);
    SCENARIO(borrowed_stacks);
    SCENARIO(crashes);
    return 2;
}
