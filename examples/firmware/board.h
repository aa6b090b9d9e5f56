/* What the control loop needs of the hardware. simulated_board.c stands in for it. */
#ifndef BOARD_H
#define BOARD_H

/* Sleeps until the next step of 2 s. Returns 0 once the plant is switched off. */
int board_wait_for_tick(void);

float board_outlet_kelvin(void);
float board_set_point_kelvin(void);
float board_flow_cubic_metres_a_second(void);
void board_set_heater_watts(float watts);
void board_set_alarm(int is_on);

#endif
