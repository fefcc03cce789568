/* Classify readings on a Cortex-M4, with no operating system and no heap. */
#include "board.h"
#include "model.h"

int main(void)
{
    float row[MODEL_N_COLUMNS];
    const int sensor = board_open("rows.bin", 0);
    if (sensor < 0) {
        board_print("cannot open rows.bin\n");
        return 1;
    }
    while (board_read(sensor, row, sizeof row)) {
        board_print(model_classes[model_predict(row)]);
        board_print("\n");
    }
    return 0;
}
