/* What a program can ask of the strict driver beyond CUDA. */
#pragma once

/* Runs once, in the middle of the next call that can block. */
void strictDuring(void (*work)(void));
/* What the calls that end a context return from now on, as after a fault. They end it all the same. */
void strictEndWith(int code);
/* How many copies have been made on non-blocking streams, which only cuvet makes, since this was last asked. */
int strictCopies(void);
