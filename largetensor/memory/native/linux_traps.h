/* System calls that code makes with an instruction of its own, which no hook would see. Linux on
 * x86-64 can turn those into SIGSYS, from 5.11 on. It needs no privilege, and ends at exec. */
#ifndef LT_LINUX_TRAPS_H
#define LT_LINUX_TRAPS_H

#include "core.h"

/* Returns an errno or 0. A system that has no such traps is no error. */
int install_traps(void);
void trap_this_thread(void);
/* They rest while nothing is mocked and no thread starts. */
void resume_trapping(void);
/* For good, in every thread. */
void stop_trapping(void);

#endif
