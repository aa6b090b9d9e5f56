/* A firmware loop around the heater's controller, exported with --format c --prefix heater. */
#include <string.h>

#include "board.h"
#include "heater.h"

int main(void) {
    heater_inputs in;
    heater_outputs out;

    /* This compiler and this processor must reproduce the decisions that were verified. */
    if (heater_selftest() != 0) {
        board_set_alarm(1);
        return 1;
    }
    memset(&in, 0, sizeof in); /* a state of zeros starts an episode */
    while (board_wait_for_tick()) {
        in.observation[0] = board_outlet_kelvin();
        in.observation[1] = board_set_point_kelvin();
        in.observation[2] = board_flow_cubic_metres_a_second();

        heater_act(&in, &out);

        /* On an unusable reading the action is the fallback, which is safe to apply. */
        board_set_heater_watts(out.action[0]);
        board_set_alarm(out.valid[0] == 0.0f);
        in.observation[3] = out.action[0];
        memcpy(in.state, out.next_state, sizeof in.state);
    }
    return 0;
}
