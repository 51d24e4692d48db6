/* A system call by an instruction of the program's own, where the core can trap those. */
#include <sys/syscall.h>

/* Where the core can keep its own signals from cutting a wait short. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ < 41 && !defined(DIRECT)
#define RESUMES_WAITS 1
#else
#define RESUMES_WAITS 0
#endif

static inline long by_instruction(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__) && !defined(DIRECT) && !defined(NO_TRAPS)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return (unsigned long)number > -4096UL ? (errno = (int)-number, -1) : number;
#else
    return syscall(number, a, b, c, d, e, f);
#endif
}

#define FIRST_SEVEN(n, a, b, c, d, e, f, ...)                                                      \
    n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)
#define BY_INSTRUCTION(...) by_instruction(FIRST_SEVEN(__VA_ARGS__, 0, 0, 0, 0, 0, 0))
#define BY_NUMBER(...) syscall(FIRST_SEVEN(__VA_ARGS__, 0, 0, 0, 0, 0, 0))
