/* The calls that hand memory to the system, whether they are made by name or by number. */
#ifndef LT_LINUX_CALLS_H
#define LT_LINUX_CALLS_H

#include <sys/syscall.h>
#include <sys/types.h>

#include "core.h"

#define ARGUMENTS 6 /* that a system call can have */

/* Newer than some headers, and the same on every processor. */
#ifndef SYS_clone3
#define SYS_io_uring_setup 425
#define SYS_io_uring_enter 426
#define SYS_io_uring_register 427
#define SYS_clone3 435
#endif

/* As `syscall`. */
long call_by_number(long number, const long *arguments);
bool makes_process(long number);

/* Each makes the call if it is one of its kind and needs the core, and says whether it did. */
bool route_io_call(long number, const long *arguments, long *result);
bool route_socket_call(long number, const long *arguments, long *result);
bool route_peer_call(long number, const long *arguments, long *result);
bool route_mapping_call(long number, const long *arguments, long *result);
bool route_signal_call(long number, const long *arguments, long *result);

ssize_t hooked_read(int file, void *bytes, size_t size);
ssize_t hooked_write(int file, const void *bytes, size_t size);
/* What _FORTIFY_SOURCE asks when it knows the buffer's size. */
void check_fits(size_t size, size_t room);

/* These pin what the arguments lead to. */
typedef void Preparation(const char *call, const long *arguments);
Preparation prepare_aio, prepare_aio_list, prepare_io_submit, prepare_ring_setup,
    prepare_ring_register, prepare_ring_enter;
Preparation prepare_command, prepare_exec, prepare_execve, prepare_execveat, prepare_spawn;
Preparation prepare_mutex, prepare_futex, prepare_signal_stack, prepare_context, prepare_swap;
/* Stops the process if it has both mocked memory and such a ring. */
void refuse_hidden_ring(const char *call);

#endif
