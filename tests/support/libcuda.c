/* Stands in for NVIDIA's driver: one device, whose memory is the host's.
   A module is the path of a library that was built with gpu_shim.h. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT = 201, LAUNCH_FAILED = 719,
       NOT_SUPPORTED = 801 };
enum { MAJOR_VERSION = 75, SHARED_BYTES = 97, POOLS_SUPPORTED = 115 };
enum { NON_BLOCKING = 1, BLOCKING_STREAM = 1000, NON_BLOCKING_STREAM = 1001, MOST_ARGUMENTS = 512 };
typedef int Launcher(unsigned, unsigned, unsigned, void **);
typedef struct { Launcher *launch; unsigned shared_limit; int count; } Function;
typedef struct { int type, handles, location, device; } PoolProperties;

static __thread int contexts;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Tests read these. A pool's handle is the address of its release threshold. */
size_t launch_stream, waits, live_allocations, context_syncs, stream_syncs, synced_stream;
size_t default_pool, created_pool, graph_launches, node_updates;
/* Tests set these. */
size_t has_pools = 1, driver_version = 13000, is_capturing, runs_kernels = 1;

#define IN_CONTEXT(status) (contexts ? (status) : INVALID_CONTEXT)

int cuInit(void) { return OK; }
int cuGetExportTable(void) { return INVALID_VALUE; } /* NVRTC asks. */
int cuDriverGetVersion(int *version) { *version = driver_version; return OK; }
int cuDeviceGetCount(int *count) { *count = 1; return OK; }
int cuDeviceGet(int *device) { *device = 0; return OK; }
int cuDeviceGetAttribute(int *value, int which) {
  switch (which) {
    case MAJOR_VERSION: *value = 9; break;
    case SHARED_BYTES: *value = 227 << 10; break;
    case POOLS_SUPPORTED: *value = has_pools; break;
    default: *value = 0;
  }
  return OK;
}
int cuDevicePrimaryCtxRetain(void **context) { *context = &lock; return OK; }
int cuDeviceGetDefaultMemPool(size_t **pool) { *pool = &default_pool; return has_pools ? OK : NOT_SUPPORTED; }
int cuMemPoolCreate(size_t **pool, PoolProperties *properties) {
  if (!has_pools) return NOT_SUPPORTED;
  *pool = &created_pool;
  return properties->type == 1 && properties->location == 1 ? OK : INVALID_VALUE; /* Pinned, on a device. */
}
int cuMemPoolSetAttribute(size_t *pool, int which, size_t *value) { *pool = *value; return OK; }
int cuCtxPushCurrent(void *context) { contexts++; return context == &lock ? OK : INVALID_CONTEXT; }
int cuCtxPopCurrent(void) { contexts--; return OK; }
int cuCtxSynchronize(void) { context_syncs++; return IN_CONTEXT(OK); }
int cuStreamCreate(size_t *stream, unsigned flags) {
  *stream = flags & NON_BLOCKING ? NON_BLOCKING_STREAM : BLOCKING_STREAM;
  return IN_CONTEXT(OK);
}
int cuStreamSynchronize(size_t stream) { stream_syncs++; synced_stream = stream; return IN_CONTEXT(OK); }
int cuEventCreate(void **event) { *event = &lock; return IN_CONTEXT(OK); }
int cuEventRecord(void) { return IN_CONTEXT(OK); }
int cuStreamWaitEvent(void) { waits++; return IN_CONTEXT(OK); }
int cuEventDestroy(void) { return IN_CONTEXT(OK); }

int cuMemAlloc(void **memory, size_t size) {
  if (size > 4UL << 30 || posix_memalign(memory, 256, size)) return OUT_OF_MEMORY;
  memset(*memory, 0xA5, size);
  __sync_fetch_and_add(&live_allocations, 1);
  return IN_CONTEXT(OK);
}
int cuMemFree(void *memory) {
  free(memory);
  __sync_fetch_and_sub(&live_allocations, 1);
  return IN_CONTEXT(OK);
}
int cuMemAllocFromPoolAsync(void **memory, size_t size) { return has_pools ? cuMemAlloc(memory, size) : NOT_SUPPORTED; }
int cuMemAllocAsync(void **memory, size_t size) { return cuMemAllocFromPoolAsync(memory, size); }
int cuMemFreeAsync(void *memory) { return has_pools ? cuMemFree(memory) : NOT_SUPPORTED; }
int cuMemcpyHtoDAsync(void *to, void *from, size_t size) { memcpy(to, from, size); return IN_CONTEXT(OK); }
int cuMemcpyDtoHAsync(void *to, void *from, size_t size) { memcpy(to, from, size); return IN_CONTEXT(OK); }

int cuModuleLoadData(void **module, const char *path) {
  return IN_CONTEXT((*module = dlopen(path, RTLD_NOW)) ? OK : INVALID_VALUE);
}
int cuModuleGetFunction(Function **function, void *module, const char *name) {
  char symbol[256];
  snprintf(symbol, sizeof symbol, "launch_%s", name);
  *function = malloc(sizeof(Function));
  **function = (Function){dlsym(module, symbol), 48 << 10};
  snprintf(symbol, sizeof symbol, "arguments_of_%s", name);
  if (!(*function)->launch) return INVALID_VALUE;
  (*function)->count = *(int *)dlsym(module, symbol);
  return OK;
}
int cuFuncSetAttribute(Function *function, int which, int value) {
  function->shared_limit = value;
  return which == 8 && value <= 227 << 10 ? OK : INVALID_VALUE;
}
int cuLaunchKernel(Function *function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                   size_t stream, void **words) {
  if (!blocks || threads > 1024 || shared > function->shared_limit) return INVALID_VALUE;
  pthread_mutex_lock(&lock);
  launch_stream = stream;
  int failed = runs_kernels && function->launch(blocks, threads, shared, words);
  pthread_mutex_unlock(&lock);
  return IN_CONTEXT(failed ? LAUNCH_FAILED : OK);
}

int cuStreamIsCapturing(size_t stream, int *status) { *status = is_capturing; return IN_CONTEXT(OK); }

/* A graph is a chain. As in the real driver, a node copies its arguments when it is given them. */
typedef struct { Function *function; unsigned grid[3], block[3], shared; void **words; } NodeParameters;
typedef struct Node { NodeParameters parameters; size_t values[MOST_ARGUMENTS]; struct Node *next; } Node;
typedef struct { Node *first, *last; } Graph;

int cuGraphCreate(Graph **graph) { *graph = calloc(1, sizeof(Graph)); return OK; }
int cuGraphExecKernelNodeSetParams(Graph *graph, Node *node, NodeParameters *parameters) {
  node->parameters = *parameters;
  for (int at = 0; at < parameters->function->count; at++) node->values[at] = *(size_t *)parameters->words[at];
  node_updates++;
  return IN_CONTEXT(OK);
}
int cuGraphAddKernelNode(Node **node, Graph *graph, Node **before, size_t count, NodeParameters *parameters) {
  if (graph->last != (count ? before[0] : NULL)) return INVALID_VALUE;
  *node = calloc(1, sizeof(Node));
  *(graph->last ? &graph->last->next : &graph->first) = *node;
  graph->last = *node;
  return cuGraphExecKernelNodeSetParams(graph, *node, parameters);
}
int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph) { *executable = graph; return IN_CONTEXT(OK); }
int cuGraphLaunch(Graph *graph, size_t stream) {
  graph_launches++;
  for (Node *node = graph->first; node; node = node->next) {
    NodeParameters *p = &node->parameters;
    void *words[MOST_ARGUMENTS];
    for (int at = 0; at < MOST_ARGUMENTS; at++) words[at] = &node->values[at];
    int status = cuLaunchKernel(p->function, p->grid[0], 1, 1, p->block[0], 1, 1, p->shared, stream, words);
    if (status) return status;
  }
  return OK;
}
int cuGraphExecDestroy(void) { return OK; }
int cuGraphDestroy(Graph *graph) {
  for (Node *node = graph->first, *next; node; node = next) next = node->next, free(node);
  free(graph);
  return OK;
}

int cuGetProcAddress_v2(const char *name, void **function) {
  static void *self;
  if (!self) self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, name);
  return OK;
}
