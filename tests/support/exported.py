"""Runs a built model or jitted function from a C program, on this machine or an emulated one."""

import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from lanewise.driver.export import symbol_of
from tests.support.machines import SANITIZERS, STRICT_C
from tests.support.tools import need_program

# Each call on standard input is its sizes, and then each array's length and bytes. The workspace
# is dirty, starts at an odd address, and is no longer than it must be.
_HOSTED = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include "module.h"

#if THREADS
typedef struct { lanewise_task task; void *closure; int64_t begin, end, status; } share;
static void *work(void *given) {
    share *part = given;
    if (part->begin < part->end) part->status = part->task(part->closure, part->begin, part->end);
    return NULL;
}
static int64_t in_halves(lanewise_task task, void *closure, int64_t extent, int64_t nanoseconds) {
    share first = {task, closure, 0, extent / 2, 0}, last = {task, closure, extent / 2, extent, 0};
    pthread_t thread;
    (void)nanoseconds;
    pthread_create(&thread, NULL, work, &first);
    work(&last);
    pthread_join(thread, NULL);
    return first.status ? first.status : last.status;
}
#endif

static int64_t word(void) {
    int64_t value;
    if (fread(&value, sizeof value, 1, stdin) != 1) exit(0);
    return value;
}

static char *before_a_guard_page(int64_t bytes) {
    int64_t page = 1 << 16, room = (bytes + page) / page * page;
    char *memory = mmap(NULL, room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(memory, room, PROT_READ | PROT_WRITE)) exit(2);
    return memset(memory + room - bytes, 0xA5, bytes);
}

int main(void) {
    for (;;) {
        int64_t sizes[SIZES + 1], lengths[ARRAYS], bytes, status;
        void *arrays[ARRAYS];
        for (int axis = 0; axis < SIZES; axis++) sizes[axis] = word();
        for (int number = 0; number < ARRAYS; number++) {
            size_t length = lengths[number] = word();
            arrays[number] = before_a_guard_page(length);
            if (fread(arrays[number], 1, length, stdin) != length) return 3;
        }
        (void)sizes;
        bytes = MEASURE;
        status = bytes < 0 ? -bytes : RUN(before_a_guard_page(bytes + 1) + 1, bytes);
        if (status) return fputs(ERROR(status), stderr), 1;
        for (int number = 0; number < ARRAYS; number++)
            fwrite(arrays[number], 1, lengths[number], stdout);
    }
}
"""


def run_from_c(module, calls, processor="cortex-a53"):
    """Each call is a list of the module's arrays, which are updated. A failure is a RuntimeError.

    C source is built under the sanitizers, and a library for AArch64 runs under qemu-user.
    """
    signature, request = module.signature, b""
    for arrays in calls:
        sizes = signature.bind([array.shape for array in arrays], ()).values()
        request += np.int64([*sizes]).tobytes()
        request += b"".join(np.int64(array.nbytes).tobytes() + array.tobytes() for array in arrays)
    with tempfile.TemporaryDirectory() as folder:
        command = _built_program(module, Path(folder), processor)
        reply = subprocess.run(command, input=request, capture_output=True)
    if reply.returncode:
        raise RuntimeError(f"status {reply.returncode}: {reply.stderr.decode()}")
    position = 0
    for array in (array for arrays in calls for array in arrays):
        array[...] = np.frombuffer(reply.stdout, array.dtype, array.size, position).reshape(
            array.shape
        )
        position += array.nbytes


def _built_program(module, folder, processor):
    signature, name = module.signature, symbol_of(module.entry_name)
    is_source = module.target.is_source
    arrays = [f"arrays[{number}]" for number in range(len(signature.buffers))]
    sizes = [f"sizes[{number}]" for number in range(len(signature.sizes))]
    threads, pool = ([], []) if is_source else (["3"], ["in_halves"])
    macros = {
        "_DEFAULT_SOURCE": 1,
        "THREADS": int(not is_source),
        "SIZES": len(sizes),
        "ARRAYS": len(arrays),
        "MEASURE": f"{name}_workspace_bytes({', '.join(sizes + threads)})",
        "RUN(...)": f"{name}_run({', '.join([*arrays, *sizes, '__VA_ARGS__', *pool, *threads])})",
        "ERROR": f"{name}_error",
    }
    defined = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    (folder / "main.c").write_text(defined + _HOSTED)
    compiler, emulator = "cc", []
    if is_source:
        module.save(folder / "module.c")
        inputs = [*SANITIZERS, "module.c"]
    else:
        if module.target.architecture == "aarch64":
            compiler = "aarch64-linux-gnu-gcc"
            libraries = "/usr/aarch64-linux-gnu"
            emulator = [need_program("qemu-aarch64"), "-cpu", processor, "-L", libraries]
        module.export_library(folder / "module.so", cc=need_program(compiler))
        inputs = [folder / "module.so", "-pthread"]
    command = [need_program(compiler), *STRICT_C, "main.c", *inputs, "-lm", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return [*emulator, folder / "main"]


# All that a bare Cortex-M needs: a vector table, zeroed memory, and a debugger's way to print.
_BARE = """
#include <string.h>
#include "module.h"

extern char bss_start[], bss_end[], stack_top[];
static const unsigned char input[] __attribute__((aligned(8))) = {INPUT};
static unsigned char output[OUTPUT_BYTES] __attribute__((aligned(8)));
enum { WRITE_TEXT = 4, EXIT = 0x18, SUCCESS = 0x20026, PAINT = 0xA5 };

static void semihost(int operation, const void *argument) {
    register int first __asm__("r0") = operation;
    register const void *second __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(first) : "r"(second) : "memory");
}

static void print(const void *data, size_t length) {
    for (const unsigned char *byte = data; length--; byte++) {
        char text[3] = {"0123456789abcdef"[*byte >> 4], "0123456789abcdef"[*byte & 15], 0};
        semihost(WRITE_TEXT, text);
    }
}

static void fault(void) { semihost(EXIT, 0); }

void reset(void) {
    char *deepest = bss_end;
    int32_t stack_bytes;
    memset(bss_start, 0, bss_end - bss_start);
    memset(bss_end, PAINT, (uintptr_t)stack_top - (uintptr_t)bss_end - 128);
    if (FUNCTION((const void *)input, (void *)output)) fault();
    while (*(volatile char *)deepest == PAINT) deepest++;
    stack_bytes = stack_top - deepest;
    print(&stack_bytes, sizeof stack_bytes);
    print(output, sizeof output);
    semihost(EXIT, (const void *)SUCCESS);
}

__attribute__((section(".vectors"), used))
static const struct { char *stack; void (*handlers[3])(void); } vectors = {
    stack_top, {reset, fault, fault}};
"""
_LAYOUT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 256K  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K }
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) } > FLASH
    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
"""


def run_on_cortex_m(module, x, result):
    """On a Cortex-M3 with 256 KiB of flash, 64 KiB of RAM and no heap. Gives the bytes it used."""
    compiler, emulator = need_program("arm-none-eabi-gcc"), need_program("qemu-system-arm")
    macros = {
        "INPUT": ",".join(map(str, x.tobytes())),
        "OUTPUT_BYTES": math.prod(result.shape) * result.itemsize,
        "FUNCTION": symbol_of(module.entry_name),
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        module.save(folder / "module.c")
        defined = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
        (folder / "main.c").write_text(defined + _BARE)
        (folder / "layout.ld").write_text(_LAYOUT)
        options = ["-mcpu=cortex-m3", "-mthumb", "-Os", "-nostartfiles", "-T", "layout.ld"]
        sources = ["main.c", "module.c", "-lm", "-o", "firmware"]
        subprocess.run([compiler, *STRICT_C, *options, *sources], cwd=folder, check=True)
        sizes = subprocess.check_output([need_program("arm-none-eabi-size"), folder / "firmware"])
        board = ["-M", "mps2-an385", "-display", "none", "-serial", "none", "-monitor", "none"]
        console = ["-chardev", "file,id=out,path=out", "-semihosting-config", "chardev=out"]
        command = [emulator, *board, "-nic", "none", *console, "-kernel", "firmware"]
        subprocess.run(command, cwd=folder, check=True, timeout=60, capture_output=True)
        printed = bytes.fromhex((folder / "out").read_text())
    result[...] = np.frombuffer(printed, result.dtype, offset=4).reshape(result.shape)
    flash, _, static = map(int, sizes.splitlines()[1].split()[:3])
    return {"flash": flash, "static": static, "stack": int.from_bytes(printed[:4], "little")}
