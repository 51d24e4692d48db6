/* The calls, other than those that move data in bulk, in which the system uses a caller's memory.
 * linux_calls.c includes this twice. A name is a function of the C library, a system call, or both.
 *
 * CALL(name, n)              any of the first n arguments may point to a path or a structure
 * NUMBER(name, n)            the same, for a system call whose function is not to be hooked
 * ARRAY(at, count, size)     and this argument points to as many items as that one says
 * MASK(at)                   and this one is a set of signals to block or to wait for
 * MASK_BY(at, function)      the same, where the set lies deeper
 * PREPARE(function)          and they point to further memory, which this function pins
 * OPAQUE                     and they may point to further memory, in unknown ways
 */
/* clang-format off */

/* Transfers get here only with no paged data, so a failure is the program's own. */
NUMBER(read, 0) NUMBER(write, 0) NUMBER(pread64, 0) NUMBER(pwrite64, 0) NUMBER(getrandom, 0)
NUMBER(readv, 0) NUMBER(writev, 0) NUMBER(preadv, 0) NUMBER(pwritev, 0) NUMBER(vmsplice, 0)
NUMBER(preadv2, 0) NUMBER(pwritev2, 0) NUMBER(process_vm_readv, 0) NUMBER(process_vm_writev, 0)
NUMBER(sendto, 5) NUMBER(recvfrom, 6) NUMBER(sendmsg, 0) NUMBER(recvmsg, 0)
NUMBER(sendmmsg, 0) NUMBER(recvmmsg, 5)

/* Paths */
CALL(open, 1) CALL(open64, 1) CALL(__open_2, 1) CALL(__open64_2, 1) CALL(creat, 1) CALL(creat64, 1)
CALL(openat, 2) CALL(openat64, 2) CALL(__openat_2, 2) CALL(__openat64_2, 2) CALL(openat2, 3)
CALL(fopen, 1) CALL(fopen64, 1) CALL(freopen, 1) CALL(freopen64, 1) CALL(setmntent, 1)
CALL(opendir, 1) CALL(scandir, 1) CALL(scandir64, 1) CALL(scandirat, 2) CALL(scandirat64, 2)
CALL(glob, 1) CALL(glob64, 1) CALL(ftw, 1) CALL(ftw64, 1) CALL(nftw, 1) CALL(nftw64, 1)
CALL(access, 1) CALL(eaccess, 1) CALL(euidaccess, 1) CALL(faccessat, 2) CALL(faccessat2, 2)
CALL(chdir, 1) CALL(chroot, 1) CALL(getcwd, 1) CALL(getwd, 1) CALL(__getcwd_chk, 1)
CALL(chmod, 1) CALL(lchmod, 1) CALL(fchmodat, 2) CALL(chown, 1) CALL(lchown, 1) CALL(fchownat, 2)
CALL(mkdir, 1) CALL(mkdirat, 2) CALL(mkfifo, 1) CALL(mkfifoat, 2) CALL(mknod, 1) CALL(mknodat, 2)
CALL(__xmknod, 2) CALL(__xmknodat, 3) CALL(rmdir, 1) CALL(remove, 1) CALL(unlink, 1) CALL(unlinkat, 2)
CALL(link, 2) CALL(linkat, 4) CALL(symlink, 2) CALL(symlinkat, 3)
CALL(rename, 2) CALL(renameat, 4) CALL(renameat2, 4) CALL(truncate, 1) CALL(truncate64, 1)
CALL(readlink, 2) CALL(readlinkat, 3) CALL(__readlink_chk, 2) CALL(__readlinkat_chk, 3)
CALL(realpath, 2) CALL(__realpath_chk, 2) CALL(pathconf, 1) CALL(ftok, 1) CALL(acct, 1)
CALL(mkstemp, 1) CALL(mkstemp64, 1) CALL(mkstemps, 1) CALL(mkstemps64, 1) CALL(mkdtemp, 1)
CALL(mkostemp, 1) CALL(mkostemp64, 1) CALL(mkostemps, 1) CALL(mkostemps64, 1) CALL(mktemp, 1)
CALL(tmpnam, 1) CALL(tmpnam_r, 1) CALL(tempnam, 1) CALL(memfd_create, 1) CALL(inotify_add_watch, 2)
CALL(fanotify_mark, 5) CALL(name_to_handle_at, 4) CALL(open_by_handle_at, 2)
CALL(mount, 5) CALL(umount, 1) CALL(umount2, 1) CALL(pivot_root, 2) CALL(swapon, 1) CALL(swapoff, 1)
CALL(fsopen, 1) CALL(fspick, 2) CALL(fsconfig, 4, OPAQUE) CALL(open_tree, 2) CALL(move_mount, 4)
CALL(mount_setattr, 4) CALL(quotactl, 4)

/* Files */
CALL(stat, 2) CALL(stat64, 2) CALL(lstat, 2) CALL(lstat64, 2) CALL(fstat, 2) CALL(fstat64, 2)
CALL(fstatat, 3) CALL(fstatat64, 3) CALL(newfstatat, 3) CALL(statx, 5)
CALL(__xstat, 3) CALL(__xstat64, 3) CALL(__lxstat, 3) CALL(__lxstat64, 3)
CALL(__fxstat, 3) CALL(__fxstat64, 3) CALL(__fxstatat, 4) CALL(__fxstatat64, 4)
CALL(statfs, 2) CALL(statfs64, 2) CALL(fstatfs, 2) CALL(fstatfs64, 2)
CALL(statvfs, 1) CALL(statvfs64, 1)
CALL(utime, 2) CALL(utimes, 2) CALL(lutimes, 2) CALL(futimes, 2) CALL(futimesat, 3)
CALL(utimensat, 3) CALL(futimens, 2)
CALL(getdents, 2, ARRAY(1, 2, 1)) CALL(getdents64, 2, ARRAY(1, 2, 1))
CALL(getdirentries, 2, ARRAY(1, 2, 1)) CALL(getdirentries64, 2, ARRAY(1, 2, 1))
CALL(getxattr, 3, ARRAY(2, 3, 1)) CALL(lgetxattr, 3, ARRAY(2, 3, 1)) CALL(fgetxattr, 3, ARRAY(2, 3, 1))
CALL(setxattr, 3, ARRAY(2, 3, 1)) CALL(lsetxattr, 3, ARRAY(2, 3, 1)) CALL(fsetxattr, 3, ARRAY(2, 3, 1))
CALL(listxattr, 2, ARRAY(1, 2, 1)) CALL(llistxattr, 2, ARRAY(1, 2, 1)) CALL(flistxattr, 2, ARRAY(1, 2, 1))
CALL(removexattr, 2) CALL(lremovexattr, 2) CALL(fremovexattr, 2)
CALL(pipe, 1) CALL(pipe2, 1) CALL(fcntl, 3) CALL(fcntl64, 3) CALL(ioctl, 3, OPAQUE)
CALL(sendfile, 3) CALL(sendfile64, 3) CALL(splice, 4) CALL(copy_file_range, 4)
CALL(eventfd_read, 2) CALL(tcgetattr, 2) CALL(tcsetattr, 3) CALL(openpty, 5) CALL(forkpty, 4)
CALL(ttyname_r, 2) CALL(__ttyname_r_chk, 2) CALL(ptsname_r, 2) CALL(__ptsname_r_chk, 2)

/* Sockets */
CALL(socketpair, 4) CALL(bind, 2) CALL(connect, 2) CALL(accept, 3) CALL(accept4, 3)
CALL(getsockname, 3) CALL(getpeername, 3) CALL(getsockopt, 5, OPAQUE)
CALL(setsockopt, 4, ARRAY(3, 4, 1), OPAQUE)
CALL(res_query, 4, ARRAY(3, 4, 1)) CALL(res_search, 4, ARRAY(3, 4, 1)) CALL(res_send, 3, ARRAY(2, 3, 1))
CALL(res_nquery, 5, ARRAY(4, 5, 1)) CALL(res_nsearch, 5, ARRAY(4, 5, 1)) CALL(res_nsend, 4, ARRAY(3, 4, 1))

/* Waiting */
CALL(poll, 1, ARRAY(0, 1, 8)) CALL(__poll_chk, 1, ARRAY(0, 1, 8))
CALL(ppoll, 4, ARRAY(0, 1, 8), MASK(3)) CALL(__ppoll_chk, 4, ARRAY(0, 1, 8), MASK(3))
CALL(select, 5) CALL(pselect, 6, MASK(5)) NUMBER(pselect6, 6, MASK_BY(5, unmask_pair)) CALL(epoll_ctl, 4)
CALL(epoll_wait, 2, ARRAY(1, 2, 16)) CALL(epoll_pwait, 5, ARRAY(1, 2, 16), MASK(4))
CALL(epoll_pwait2, 5, ARRAY(1, 2, 16), MASK(4))
CALL(wait, 1) CALL(waitpid, 2) CALL(wait3, 3) CALL(wait4, 4) CALL(waitid, 5)

/* Locks, whose waiting the system does */
NUMBER(futex, 1, PREPARE(prepare_futex)) CALL(pthread_mutex_init, 0, PREPARE(prepare_mutex))
CALL(pthread_once, 1) CALL(call_once, 1) CALL(pthread_barrier_wait, 1)
CALL(pthread_mutex_timedlock, 2) CALL(pthread_mutex_clocklock, 3) CALL(mtx_lock, 1) CALL(mtx_timedlock, 2)
CALL(pthread_cond_wait, 2) CALL(pthread_cond_timedwait, 3) CALL(pthread_cond_clockwait, 4)
CALL(cnd_wait, 2) CALL(cnd_timedwait, 3) CALL(sem_timedwait, 2) CALL(sem_clockwait, 3)
CALL(pthread_rwlock_timedrdlock, 2) CALL(pthread_rwlock_clockrdlock, 3)
CALL(pthread_rwlock_timedwrlock, 2) CALL(pthread_rwlock_clockwrlock, 3)
CALL(pthread_timedjoin_np, 3) CALL(pthread_clockjoin_np, 4)

/* Time */
NUMBER(clock_gettime, 2) CALL(clock_getres, 2) CALL(clock_settime, 2) CALL(clock_adjtime, 2)
CALL(gettimeofday, 2) CALL(settimeofday, 2) CALL(time, 1) CALL(times, 1) CALL(adjtimex, 1)
CALL(ntp_adjtime, 1) CALL(nanosleep, 2) CALL(clock_nanosleep, 4)
CALL(thrd_sleep, 2) CALL(getitimer, 2) CALL(setitimer, 3) CALL(timer_gettime, 2) CALL(timer_settime, 4)
CALL(timerfd_gettime, 2) CALL(timerfd_settime, 4) NUMBER(timer_create, 3)

/* Signals */
CALL(sigsuspend, 1, MASK(0)) CALL(rt_sigsuspend, 1, MASK(0)) CALL(sigwait, 1, MASK(0))
CALL(sigwaitinfo, 2, MASK(0)) CALL(sigtimedwait, 3, MASK(0)) CALL(rt_sigtimedwait, 3, MASK(0))
CALL(signalfd, 2, MASK(1)) CALL(signalfd4, 2, MASK(1)) CALL(sigpending, 1) CALL(rt_sigpending, 1)
CALL(rt_sigprocmask, 3) NUMBER(rt_sigaction, 3, MASK_BY(1, unmask_action)) CALL(pidfd_send_signal, 3)
CALL(sigaltstack, 2, PREPARE(prepare_signal_stack))
CALL(setcontext, 1, PREPARE(prepare_context)) CALL(swapcontext, 2, PREPARE(prepare_swap))

/* Processes and threads */
CALL(system, 1, PREPARE(prepare_command)) CALL(popen, 1, PREPARE(prepare_command))
CALL(execv, 2, PREPARE(prepare_exec)) CALL(execvp, 2, PREPARE(prepare_exec))
CALL(execve, 3, PREPARE(prepare_execve)) CALL(execvpe, 3, PREPARE(prepare_execve))
CALL(fexecve, 3, PREPARE(prepare_execve)) CALL(execveat, 4, PREPARE(prepare_execveat))
CALL(posix_spawn, 6, PREPARE(prepare_spawn)) CALL(posix_spawnp, 6, PREPARE(prepare_spawn))
CALL(pthread_attr_setstack, 2, ARRAY(1, 2, 1)) CALL(pthread_setname_np, 2) CALL(pthread_getname_np, 2)
CALL(sched_getaffinity, 3) CALL(sched_setaffinity, 3) CALL(pthread_getaffinity_np, 3)
CALL(pthread_setaffinity_np, 3) CALL(sched_getparam, 2) CALL(sched_setparam, 2)
CALL(sched_setscheduler, 3) CALL(sched_getattr, 2) CALL(sched_setattr, 2) CALL(sched_rr_get_interval, 2)
CALL(pthread_setschedparam, 3) CALL(getcpu, 2) CALL(getrusage, 2) CALL(prctl, 5, OPAQUE)
CALL(getrlimit, 2) CALL(getrlimit64, 2) CALL(setrlimit, 2) CALL(setrlimit64, 2)
CALL(prlimit, 4) CALL(prlimit64, 4) CALL(getresuid, 3) CALL(getresgid, 3) CALL(capget, 2) CALL(capset, 2)
CALL(getgroups, 2, ARRAY(1, 0, 4)) CALL(__getgroups_chk, 2, ARRAY(1, 0, 4)) CALL(setgroups, 2, ARRAY(1, 0, 4))
CALL(ptrace, 4, OPAQUE)

/* Queues */
CALL(mq_open, 4) CALL(mq_unlink, 1) CALL(mq_getattr, 2) CALL(mq_setattr, 3) CALL(mq_getsetattr, 3)
CALL(mq_notify, 2) CALL(mq_send, 2, ARRAY(1, 2, 1)) CALL(mq_timedsend, 5, ARRAY(1, 2, 1))
CALL(mq_receive, 4, ARRAY(1, 2, 1)) CALL(mq_timedreceive, 5, ARRAY(1, 2, 1))
CALL(msgsnd, 2, ARRAY(1, 2, 1)) CALL(msgrcv, 2, ARRAY(1, 2, 1)) CALL(msgctl, 3) CALL(shmctl, 3)
CALL(semop, 2, ARRAY(1, 2, 6)) CALL(semtimedop, 4, ARRAY(1, 2, 6)) CALL(semctl, 4, OPAQUE)

/* Transfers that go on after the call */
CALL(aio_read, 1, PREPARE(prepare_aio)) CALL(aio_read64, 1, PREPARE(prepare_aio))
CALL(aio_write, 1, PREPARE(prepare_aio)) CALL(aio_write64, 1, PREPARE(prepare_aio))
CALL(lio_listio, 4, PREPARE(prepare_aio_list)) CALL(lio_listio64, 4, PREPARE(prepare_aio_list))
CALL(aio_fsync, 2) CALL(aio_fsync64, 2) CALL(aio_suspend, 3) CALL(aio_suspend64, 3) NUMBER(io_setup, 2) NUMBER(io_cancel, 3)
NUMBER(io_submit, 3, ARRAY(2, 1, 8), PREPARE(prepare_io_submit))
NUMBER(io_getevents, 5, ARRAY(3, 2, 32)) NUMBER(io_pgetevents, 6, ARRAY(3, 2, 32), MASK_BY(5, unmask_pair))
NUMBER(io_uring_setup, 2, PREPARE(prepare_ring_setup))
NUMBER(io_uring_register, 3, PREPARE(prepare_ring_register), OPAQUE)
NUMBER(io_uring_enter, 5, PREPARE(prepare_ring_enter), MASK_BY(4, unmask_ring), OPAQUE)

/* The machine */
CALL(uname, 1) CALL(sysinfo, 1) CALL(sethostname, 1) CALL(setdomainname, 1) CALL(getlogin_r, 1)
CALL(getentropy, 1) CALL(arc4random_buf, 1, ARRAY(0, 1, 1)) CALL(klogctl, 2, ARRAY(1, 2, 1))
CALL(init_module, 3, ARRAY(0, 1, 1)) CALL(delete_module, 1) CALL(modify_ldt, 2, ARRAY(1, 2, 1))
CALL(mincore, 0, PREPARE(prepare_mincore)) NUMBER(process_madvise, 2, ARRAY(1, 2, 16))
