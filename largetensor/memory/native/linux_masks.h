/* A fault in a thread that blocks it would kill the process, so no thread may block the core's
 * signals. */
#ifndef LT_LINUX_MASKS_H
#define LT_LINUX_MASKS_H

#include "core.h"

void remove_cores_signals(sigset_t *set);
/* Fills `copy` and returns it. Passes null on. */
const sigset_t *without_cores_signals(const sigset_t *set, sigset_t *copy);

/* Each points an argument of a call at a copy that lacks them. */
typedef struct {
    sigset_t set;
    long structure[4];
} MaskCopy;
typedef void Unmasking(long *argument, MaskCopy *copy);
Unmasking unmask_set, unmask_pair, unmask_action, unmask_ring;

void unblock_cores_signals(void);
/* As they are only in the core itself. */
bool faults_are_blocked(void);
/* Unblocks them in each thread and each handler that is older than the hooks. */
void unblock_everywhere(void);
/* For a handler of the core's, so that the program does not see its sleep cut short. */
void resume_interrupted_wait(void *context);

#endif
