/* A plain water heater in place of the hardware. Its thermometer fails for a while. */
#include <stdio.h>

#include "board.h"

enum { TICKS = 200, FAILURE_BEGINS = 100, FAILURE_ENDS = 103 };
static const float SECONDS = 2.0f, KILOGRAMS = 4.0f, KILOGRAMS_A_SECOND = 0.04f, INLET = 289.0f, CAPACITY = 4186.0f;
static float outlet = 312.0f, command, element;
static int tick, alarm_is_on;

int board_wait_for_tick(void) {
    if (tick % 25 == 1 || alarm_is_on) {
        printf("%3d s  %.1f K  %5.0f W%s\n", 2 * tick, outlet, command, alarm_is_on ? "  alarm" : "");
    }
    element += 0.25f * (command - element);
    outlet += SECONDS * (0.9f * element / CAPACITY - KILOGRAMS_A_SECOND * (outlet - INLET)) / KILOGRAMS;
    return ++tick <= TICKS;
}

float board_outlet_kelvin(void) { return tick >= FAILURE_BEGINS && tick < FAILURE_ENDS ? 0.0f : outlet; }
float board_set_point_kelvin(void) { return 320.0f; }
float board_flow_cubic_metres_a_second(void) { return KILOGRAMS_A_SECOND / 1000.0f; }
void board_set_heater_watts(float watts) { command = watts; }
void board_set_alarm(int is_on) { alarm_is_on = is_on; }
