/* Score rows.bin on the Cortex-M4 into answers.bin, and write what that cost to cost.bin.
 *
 * subject.h defines NUMBER, N_COLUMNS, N_VALUES, PREDICT(row) and FILL(row, values). Only PREDICT
 * is measured. With WITHOUT_PREDICT or WITHOUT_FILL, the program's size shows what each adds. */
#include "board.h"
#include "subject.h"

#include <stdint.h>

#define SYSTICK ((volatile uint32_t *)0xE000E010)

enum { CONTROL, RELOAD, CURRENT, RUN_ON_CPU_CLOCK = 5, TICK_MASK = 0xFFFFFF };
enum { PAINT = 0x5AC35AC3, PAINTED_WORDS = 512 };

static NUMBER row[N_COLUMNS], answer[1 + N_VALUES];
static struct {
    uint32_t stack_bytes, most_ticks;
    uint64_t ticks;
} cost;

static void measure(void)
{
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int depth = PAINTED_WORDS; depth; depth--)
        top[-depth] = PAINT;
    const uint32_t start = SYSTICK[CURRENT];
#ifndef WITHOUT_PREDICT
    answer[0] = (NUMBER)PREDICT(row);
#endif
    const uint32_t ticks = (start - SYSTICK[CURRENT]) & TICK_MASK;
    int depth = PAINTED_WORDS;
    while (depth && top[-depth] == PAINT)
        depth--;
    if (4 * (uint32_t)depth > cost.stack_bytes)
        cost.stack_bytes = 4 * (uint32_t)depth;
    if (ticks > cost.most_ticks)
        cost.most_ticks = ticks;
    cost.ticks += ticks;
}

int main(void)
{
    const int rows = board_open("rows.bin", 0), answers = board_open("answers.bin", 1);
    SYSTICK[RELOAD] = TICK_MASK;
    SYSTICK[CONTROL] = RUN_ON_CPU_CLOCK;
    while (board_read(rows, row, sizeof row)) {
        measure();
#ifndef WITHOUT_FILL
        FILL(row, answer + 1);
#endif
        board_write(answers, answer, sizeof answer);
    }
    return !board_write(board_open("cost.bin", 1), &cost, sizeof cost);
}
