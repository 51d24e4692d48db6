/* The core's own files, which must outlive a program's closing of all that it does not know. */
#ifndef LT_DESCRIPTORS_H
#define LT_DESCRIPTORS_H

/* Moves a descriptor out of the program's way, and returns its new number. Passes -1 on. */
int descriptor_keep(int descriptor);
void descriptor_close(int descriptor);

#endif
