/* process_vm_readv and process_vm_writev, by which local MPI ranks copy each other's buffers. Only
 * its own process can page mocked memory in, so it is asked to copy through its mailbox. */
#ifndef LT_LINUX_PEERS_H
#define LT_LINUX_PEERS_H

#include "core.h"

/* For the handler of SIGSYS. False if the signal is no request. */
bool answer_peer(const siginfo_t *info, void *context);
void peers_after_fork(void);

#endif
