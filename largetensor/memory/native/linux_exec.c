/* Starting a program: the system reads its arguments and its environment, string by string. */
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_pins.h"

static void pin_string(const char *call, const char *text) {
    if (region_at(text)) pin(call, text, strlen(text) + 1);
}

static void pin_strings(const char *call, char *const *strings) {
    if (!strings || !any_region()) return;
    size_t count = 0;
    while (strings[count]) pin_string(call, strings[count++]);
    pin(call, strings, (count + 1) * sizeof *strings);
}

void prepare_command(const char *call, const long *arguments) {
    pin_string(call, (char *)arguments[0]);
    pin_strings(call, environ);
}

void prepare_exec(const char *call, const long *arguments) {
    pin_strings(call, (char **)arguments[1]);
    pin_strings(call, environ);
}

void prepare_execve(const char *call, const long *arguments) {
    pin_strings(call, (char **)arguments[1]);
    pin_strings(call, (char **)arguments[2]);
}

void prepare_execveat(const char *call, const long *arguments) {
    prepare_execve(call, arguments + 1);
}
void prepare_spawn(const char *call, const long *arguments) { prepare_execve(call, arguments + 3); }

typedef int Exec(const char *path, char *const *arguments, char *const *environment);

static int exec_list(Exec *exec, bool has_environment, const char *path, char *first,
                     va_list rest) {
    size_t count = 1;
    va_list counted;
    va_copy(counted, rest);
    for (char *each = first; each; each = va_arg(counted, char *)) count++;
    va_end(counted);
    char *arguments[count];
    for (size_t i = 0; i < count; i++) arguments[i] = i ? va_arg(rest, char *) : first;
    char **environment = has_environment ? va_arg(rest, char **) : environ;
    pin_string("execl", path);
    pin_strings("execl", arguments);
    pin_strings("execl", environment);
    return exec(path, arguments, environment);
}

#define LIST_HOOK(name, exec, has_environment)                                                     \
    static int hooked_##name(const char *path, char *first, ...) {                                 \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int result = exec_list(exec, has_environment, path, first, rest);                          \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }
LIST_HOOK(execl, execve, false)
LIST_HOOK(execle, execve, true)
LIST_HOOK(execlp, execvpe, false)

bool makes_process(long number) {
#ifdef SYS_fork
    if (number == SYS_fork || number == SYS_vfork) return true;
#endif
    return number == SYS_clone || number == SYS_clone3;
}

int install_exec_hooks(void) {
    static const Hook hooks[] = {HOOK(execl), HOOK(execle), HOOK(execlp)};
    return redirect(hooks, COUNT(hooks));
}
