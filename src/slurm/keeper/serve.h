/* The life of a step's keeper: it answers the tasks, supervises them, and ends when they have. */
#pragma once

/* `channel` is the plugin's socket. Returns an exit status. */
int serve_step(int channel);
