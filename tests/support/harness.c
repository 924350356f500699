/* Runs a kernel under an emulator. Each call on standard input is the counts of arrays and
 * scalars; each array's size, origin and bytes; and the scalars. The arrays go to standard output.
 * Every array ends at a page that faults. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int64_t lanewise_kernel(int64_t *words);

int64_t lanewise_parallel_for(int64_t (*task)(void *, int64_t, int64_t), void *closure,
                              int64_t extent, int64_t work) {
    int64_t middle = extent / 2;
    return (extent > 0 && task(closure, middle, extent)) || (middle > 0 && task(closure, 0, middle));
}

static int64_t word(void) {
    int64_t value;
    if (fread(&value, sizeof value, 1, stdin) != 1) exit(0);
    return value;
}

int main(void) {
    const int64_t page = 1 << 16;
    for (;;) {
        int64_t arrays = word(), scalars = word(), words[256], sizes[256];
        char *data[256];
        for (int at = 0; at < arrays; at++) {
            int64_t size = sizes[at] = word(), room = (size + page - 1) / page * page;
            char *memory = mmap(0, room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (room && mprotect(memory, room, PROT_READ | PROT_WRITE)) return 2;
            data[at] = memory + room - size;
            words[at] = (int64_t)data[at] + word();
            if (fread(data[at], 1, size, stdin) != (size_t)size) return 3;
        }
        for (int at = 0; at < scalars; at++) words[arrays + at] = word();
        if (lanewise_kernel(words)) return 4;
        for (int at = 0; at < arrays; at++) fwrite(data[at], 1, sizes[at], stdout);
    }
}
