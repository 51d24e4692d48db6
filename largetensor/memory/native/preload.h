/* The core in a process of `largetensor exec`. Elsewhere these do nothing. Call with the lock. */
#ifndef LT_PRELOAD_H
#define LT_PRELOAD_H

/* Amends settings that the program itself has just chosen. */
void preload_amend_settings(void);
/* Moves the counters to where the launcher reads them. */
void preload_share_status(void);
void preload_after_fork(void);
/* For a worker, which has a supervisor and settings of its own. */
void preload_resign(void);

#endif
