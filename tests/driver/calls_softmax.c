/* Calls an exported softmax, alone and then on two threads of its own. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "softmax.h"

enum { ROWS = 9, LENGTH = 5003 };
static float x[ROWS][LENGTH], serial[ROWS][LENGTH], threaded[ROWS][LENGTH];

struct half {
    lanewise_task task;
    void *closure;
    int64_t begin, end, status;
};

static void *run_half(void *argument) {
    struct half *half = argument;
    if (half->begin < half->end) half->status = half->task(half->closure, half->begin, half->end);
    return NULL;
}

static int used_threads;

static int64_t on_two_threads(lanewise_task task, void *closure, int64_t extent, int64_t work) {
    struct half low = {task, closure, 0, extent / 2, 0}, high = {task, closure, extent / 2, extent, 0};
    pthread_t thread;
    (void)work;
    if (pthread_create(&thread, NULL, run_half, &low)) return -1;
    run_half(&high);
    pthread_join(thread, NULL);
    used_threads = 1;
    return low.status ? low.status : high.status;
}

int main(void) {
    for (int row = 0; row < ROWS; row++)
        for (int at = 0; at < LENGTH; at++) x[row][at] = (float)((row + 7 * at) % 23) - 9;
    if (lw_softmax(x[0], serial[0], ROWS, LENGTH)) return 1;
    for (int row = 0; row < ROWS; row++) {
        double total = 0;
        for (int at = 0; at < LENGTH; at++) total += exp(x[row][at]);
        for (int at = 0; at < LENGTH; at++)
            if (!(fabs(serial[row][at] * total / exp(x[row][at]) - 1) < 1e-5)) return 2;
    }
    puts("serial ok");
    if (lw_softmax_parallel(x[0], threaded[0], ROWS, LENGTH, on_two_threads)) return 3;
    if (!used_threads || memcmp(serial, threaded, sizeof serial)) return 4;
    puts("threaded ok");
    puts(lw_softmax_error(lw_softmax(x[0], serial[0], -1, LENGTH)));
    return 0;
}
