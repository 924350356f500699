// Runs CUDA C or HIP on the host. A block's threads are coroutines that take turns at each barrier.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <utility>

#define __global__
#define __device__
#if SUBGROUP == 64  // HIP declares each shared array, and CUDA C cuts them from block_memory.
#define __shared__ static
#else
#define __shared__
#endif
#define __launch_bounds__(threads)

static struct { unsigned x; } threadIdx, blockIdx;
alignas(16) char block_memory[256 << 10];

namespace shim {
constexpr int most_threads = 1024, stack_bytes = 64 << 10;
static ucontext_t scheduler, contexts[most_threads];
static unsigned exchanged[most_threads], threads, finished;
static void (*body)(void **);
static void **arguments;

static void start() { body(arguments); finished++; }

template <class... Types, size_t... At>
void call(void (*kernel)(Types...), void **words, std::index_sequence<At...>) {
  kernel(*(Types *)words[At]...);
}
template <class... Types> void call(void (*kernel)(Types...), void **words) {
  call(kernel, words, std::index_sequence_for<Types...>());
}

// Gives 1 if some threads of a block waited at a barrier that others never reached.
static int launch(void (*kernel)(void **), unsigned blocks, unsigned count, unsigned shared, void **words) {
  static char *stacks = (char *)malloc(most_threads * stack_bytes);
  body = kernel, arguments = words, threads = count;
  for (blockIdx.x = blocks; blockIdx.x--;) {
    memset(block_memory, 0xA5, shared);
    for (unsigned at = 0; at < threads; at++) {
      getcontext(&contexts[at]);
      contexts[at].uc_stack = {stacks + at * stack_bytes, 0, stack_bytes};
      contexts[at].uc_link = &scheduler;
      makecontext(&contexts[at], start, 0);
    }
    for (finished = 0; !finished;)
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
        swapcontext(&scheduler, &contexts[threadIdx.x]);
    if (finished != threads) return 1;
  }
  return 0;
}
}

static void __syncthreads() { swapcontext(&shim::contexts[threadIdx.x], &shim::scheduler); }
static int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }

static unsigned __shfl_xor(unsigned value, int mask) {
  if (mask >= SUBGROUP || (threadIdx.x ^ mask) >= shim::threads) abort();
  shim::exchanged[threadIdx.x] = value;
  __syncthreads();
  value = shim::exchanged[threadIdx.x ^ mask];
  __syncthreads();
  return value;
}
static unsigned __shfl_xor_sync(unsigned, unsigned value, int mask) { return __shfl_xor(value, mask); }

template <class... Types> constexpr int count_of(void (*)(Types...)) { return sizeof...(Types); }

#define LAUNCHER(kernel) \
  extern "C" { int arguments_of_##kernel = count_of(kernel); } \
  extern "C" int launch_##kernel(unsigned blocks, unsigned threads, unsigned shared, void **words) { \
    return shim::launch([](void **own) { shim::call(kernel, own); }, blocks, threads, shared, words); \
  }
