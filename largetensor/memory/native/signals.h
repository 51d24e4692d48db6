/* The fault handler. It stays in front of any other, and passes real crashes on to that one. */
#ifndef LT_SIGNALS_H
#define LT_SIGNALS_H

#include "core.h"

/* Both return an errno or 0. */
int install_fault_handler(void);
int install_crash_reports(void);
void signals_after_fork(void);

/* One more may be taken, by a handler that passes on what is not its own. Returns an errno or 0. */
int take_another_signal(int number, const struct sigaction *action);
void pass_signal_on(int number, siginfo_t *info, void *context);
bool is_cores_signal(int number);

/* What the program has asked for a signal that the core handles. Null for any other signal. */
struct sigaction *action_behind_handler(int number);
/* Says that hooks now keep the handler in front. */
void signals_are_hooked(void);
/* Without such hooks, puts the handler back in front. Call with the lock. */
void reclaim_fault_signals(void);

#endif
