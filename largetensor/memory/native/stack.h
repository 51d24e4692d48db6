/* The native stack of a crash, where the C library can walk it. */
#ifndef LT_STACK_H
#define LT_STACK_H

void stack_prepare(void);
/* One line a frame, as `library(symbol+offset)[address]`. Once prepared, a handler may call it. */
void stack_write(int descriptor);

#endif
