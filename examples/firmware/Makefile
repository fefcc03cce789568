# make cortex-m4    a model compiled into a bare-metal program, run under QEMU
# make score-file   a program that opens a .cfrf at run time
PYTHON ?= python3
BUILD ?= build
CORE = $(shell $(PYTHON) -c "import cfrf_runtime; print(cfrf_runtime.__path__[0])")/core
WARNINGS = -std=c99 -Wall -Wextra -Wpedantic -Wconversion
CORTEX_M4 = -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16

.PHONY: cortex-m4 score-file

cortex-m4: $(BUILD)/firmware.elf
	arm-none-eabi-size $<
	cd $(BUILD) && qemu-system-arm -M mps2-an386 -display none -monitor none -serial none \
		-semihosting -kernel firmware.elf 2>&1

score-file: $(BUILD)/score_file $(BUILD)/model.c
	$< $(BUILD)/model.cfrf < $(BUILD)/rows.csv

$(BUILD)/model.c: export_iris.py
	mkdir -p $(BUILD)
	$(PYTHON) export_iris.py $(BUILD)

$(BUILD)/firmware.elf: $(BUILD)/model.c $(wildcard cortex_m4/*)
	arm-none-eabi-gcc $(CORTEX_M4) $(WARNINGS) -Os -ffunction-sections -fdata-sections -I$(BUILD) \
		$(filter %.c,$^) -nostartfiles -T cortex_m4/board.ld -Wl,--gc-sections -lm -o $@

$(BUILD)/score_file: score_file.c
	mkdir -p $(BUILD)
	core="$(CORE)"; $(CC) $(WARNINGS) -O2 -I"$$core" $< "$$core"/*.c -lm -o $@
