/* Simulates the exported controller in a 16×16 maze from standard input, calling it as firmware would.
 * The mouse turns in its cell, misreads each wall with probability MISREAD, and fails if it hits one.
 * Usage: drive MISREAD STEP_LIMIT < maze.txt */
#include <stdio.h>
#include <stdlib.h>

#include "mouse.h"

enum { RUN_COUNT = 20000, LINE_COUNT = 33 };
static char maze[LINE_COUNT][80];

/* The text offsets from a cell's center to each of its sides, clockwise from north. */
static const int row_offsets[4] = {-1, 0, 1, 0};
static const int column_offsets[4] = {0, 2, 0, -2};

static int has_wall(int row, int column, int side) {
    return maze[row + row_offsets[side % 4]][column + column_offsets[side % 4]] != ' ';
}

static int add_noise(int bit, double flip_probability) { return bit != (rand() < flip_probability * RAND_MAX); }

/* Returns the number of steps to the goal, or 0 if the mouse fails. */
static int run_episode(double misread, int step_limit) {
    mouse_controller controller;
    mouse_reset(&controller);
    /* Start in the bottom left cell, facing north. */
    int row = 31;
    int column = 2;
    int heading = 0;
    for (int step = 1; step <= step_limit; step++) {
        int left = add_noise(has_wall(row, column, heading + 3), misread);
        int front = add_noise(has_wall(row, column, heading), misread);
        int right = add_noise(has_wall(row, column, heading + 1), misread);
        switch (mouse_act(&controller, mouse_walls(left, front, right))) {
        case MOUSE_ACTION_LEFT: heading = (heading + 3) % 4; break;
        case MOUSE_ACTION_RIGHT: heading = (heading + 1) % 4; break;
        case MOUSE_ACTION_FORWARD:
            if (has_wall(row, column, heading)) return 0;
            row += 2 * row_offsets[heading];
            column += 2 * column_offsets[heading];
            break;
        default: return 0;
        }
        if (maze[row][column] == 'G') return step;
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    for (int line = 0; line < LINE_COUNT; line++)
        if (!fgets(maze[line], sizeof maze[line], stdin)) return 2;

    double success_count = 0;
    double total_steps = 0;
    for (int run = 0; run < RUN_COUNT; run++) {
        int step_count = run_episode(atof(argv[1]), atoi(argv[2]));
        success_count += step_count > 0;
        total_steps += step_count;
    }
    printf("In C, the mouse arrived in %.2f%% of %d runs, in %.2f steps.\n", 100 * success_count / RUN_COUNT,
           RUN_COUNT, total_steps / success_count);
    return 0;
}
