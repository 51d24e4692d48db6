#include "linux_masks.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "linux_pins.h"
#include "signals.h"

#define KERNEL_MASK_BYTES 8
/* The C library keeps this signal for itself, and lets no thread block it. */
#define RESERVED_SIGNAL 33
#define TRIES_OF_A_MILLISECOND 100

static const int cores_signals[] = {SIGSEGV, SIGBUS, SIGSYS};

void remove_cores_signals(sigset_t *set) {
    for (int i = 0; i < COUNT(cores_signals); i++) sigdelset(set, cores_signals[i]);
}

const sigset_t *without_cores_signals(const sigset_t *set, sigset_t *copy) {
    if (!set) return NULL;
    memset(copy, 0, sizeof *copy);
    memcpy(copy, set, KERNEL_MASK_BYTES); /* a call by number gives no more */
    remove_cores_signals(copy);
    return copy;
}

void unmask_set(long *argument, MaskCopy *copy) {
    *argument = (long)without_cores_signals((void *)*argument, &copy->set);
}

static bool copy_structure(long *argument, MaskCopy *copy, size_t words) {
    if (!read_safely(copy->structure, (void *)*argument, words * sizeof(long))) return false;
    *argument = (long)copy->structure;
    return true;
}

/* The set's address and its size. */
void unmask_pair(long *argument, MaskCopy *copy) {
    if (copy_structure(argument, copy, 2)) unmask_set(copy->structure, copy);
}

/* The kernel's form of an action ends with the set itself. */
void unmask_action(long *argument, MaskCopy *copy) {
    if (!copy_structure(argument, copy, 4)) return;
    for (int i = 0; i < COUNT(cores_signals); i++)
        copy->structure[3] &= ~(1L << (cores_signals[i] - 1));
}

/* The flags, which are the argument before, say whether it is the set or leads to it. */
void unmask_ring(long *argument, MaskCopy *copy) {
    enum { EXTENDED = 1 << 3, REGISTERED = 1 << 6 };
    if (!(argument[-1] & EXTENDED)) {
        unmask_set(argument, copy);
    } else if (!(argument[-1] & REGISTERED) && copy_structure(argument, copy, 3)) {
        unmask_set(copy->structure, copy);
        pin("io_uring_enter", (void *)copy->structure[2], sizeof(struct timespec));
    }
}

void unblock_cores_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    for (int i = 0; i < COUNT(cores_signals); i++) sigaddset(&set, cores_signals[i]);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

bool faults_are_blocked(void) {
    sigset_t now;
    return pthread_sigmask(SIG_BLOCK, NULL, &now) == 0 && sigismember(&now, SIGSEGV);
}

#ifdef __x86_64__
static bool has_signal_to_take(const sigset_t *blocked) {
    sigset_t pending;
    if (sigpending(&pending) != 0) return true;
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&pending, number) == 1 && !sigismember(blocked, number)) return true;
    return false;
}

/* SA_RESTART does not restart these calls. The result has replaced the call's number, so that is
 * read from the instructions: `mov $number, %eax` and `syscall`. */
void resume_interrupted_wait(void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    enum { MOVE_BYTES = 5, CALL_BYTES = 2 };
    /* The instruction leaves its return address in this register. */
    if (registers[REG_RAX] != -EINTR || registers[REG_RCX] != registers[REG_RIP]) return;
    const uint8_t *code = (const uint8_t *)registers[REG_RIP] - MOVE_BYTES - CALL_BYTES;
    if (code[0] != 0xB8 || memcmp(code + 3, "\0\0\x0F\x05", 4) != 0) return;
    int number = code[1] | code[2] << 8;
    if (number == SYS_close || has_signal_to_take(&((ucontext_t *)context)->uc_sigmask)) return;
    registers[REG_RAX] = number;
    registers[REG_RIP] -= CALL_BYTES;
}
#else
void resume_interrupted_wait(void *context) { (void)context; }
#endif

/* The kernel's form, since the C library refuses this signal. */
typedef struct {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags, rest[2];
} KernelAction;

static KernelAction librarys_action;

static void on_reserved_signal(int number, siginfo_t *info, void *context) {
    if (info->si_code == SI_QUEUE) {
        remove_cores_signals(&((ucontext_t *)context)->uc_sigmask);
        resume_interrupted_wait(context);
    } else if (librarys_action.flags & SA_SIGINFO) {
        librarys_action.handler(number, info, context);
    }
}

static bool take_reserved_signal(void) {
    static bool is_taken;
    KernelAction action; /* modelled on the fault handler's, which has a way to return */
    if (is_taken) return true;
    if (syscall(SYS_rt_sigaction, SIGSEGV, NULL, &action, KERNEL_MASK_BYTES) != 0) return false;
    action.handler = on_reserved_signal;
    action.flags |= SA_RESTART;
    return is_taken = syscall(SYS_rt_sigaction, RESERVED_SIGNAL, &action, &librarys_action,
                              KERNEL_MASK_BYTES) == 0;
}

/* What follows `start` on the first line of a thread's file that has it. */
static bool read_about(long thread, const char *name, const char *start, int base,
                       unsigned long *value) {
    char line[256];
    snprintf(line, sizeof line, "/proc/self/task/%ld/%s", thread, name);
    FILE *file = fopen(line, "re");
    if (!file) return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, start, strlen(start)) == 0;
    if (found) *value = strtoul(line + strlen(start), NULL, base);
    fclose(file);
    return found;
}

static bool blocks(long thread, int number, bool if_unknown) {
    unsigned long blocked;
    return read_about(thread, "status", "SigBlk:", 16, &blocked) ? blocked >> (number - 1) & 1
                                                                 : if_unknown;
}

/* The system shows the signals that a thread waits for as unblocked. */
static bool may_block_faults(long thread) {
    unsigned long call;
    return blocks(thread, SIGSEGV, true) || blocks(thread, SIGBUS, true) ||
           (read_about(thread, "syscall", "", 10, &call) && call == SYS_rt_sigtimedwait);
}

static void unblock_thread(long thread) {
    if (!may_block_faults(thread) || !take_reserved_signal()) return;
    siginfo_t info = {.si_signo = RESERVED_SIGNAL, .si_code = SI_QUEUE};
    syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, RESERVED_SIGNAL, &info);
    unsigned long unused;
    if (read_about(thread, "comm", "iou-", 10, &unused)) return; /* it runs only in the kernel */
    for (int i = 0; i < TRIES_OF_A_MILLISECOND; i++, usleep(1000))
        if (!blocks(thread, RESERVED_SIGNAL, false)) return;
    dprintf(
        STDERR_FILENO,
        "largetensor: thread %ld blocks every signal by a system call of its own. If it touches "
        "mocked memory, the process is killed by SIGSEGV\n",
        thread);
}

void unblock_everywhere(void) {
    unblock_cores_signals();
    if (settings.preloaded) return; /* nothing is older */
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (is_cores_signal(number) || sigaction(number, NULL, &action) != 0) continue;
        if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) continue;
        remove_cores_signals(&action.sa_mask);
        sigaction(number, &action, NULL);
    }
    DIR *threads = opendir("/proc/self/task");
    if (!threads) return;
    for (struct dirent *entry; (entry = readdir(threads));) {
        long thread = strtol(entry->d_name, NULL, 10);
        if (thread && thread != syscall(SYS_gettid)) unblock_thread(thread);
    }
    closedir(threads);
}
