/* Starts the core, and carries it through a fork. */
#ifndef LT_START_H
#define LT_START_H

/* Both return an errno or 0, and may be called again. Most processes of a command never need the
 * pager. */
int start_hooks(void);
int start_pager(void);

#endif
