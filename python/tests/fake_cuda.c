/* A libcuda over host memory, strict where the real one would fail only by chance:
 *
 * - its pointers fault if the host follows them;
 * - queued work runs only when its stream is waited for;
 * - every call needs the right device's context.
 *
 * fake_ioctl stands in for the daemon's GPU worker. It serves the two GPU operations with the
 * host ones of a real mount, and reads requests through the C header.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "zarrfs.h"

#define __global__ static
static struct { long long x; } gridDim, blockDim, blockIdx, threadIdx;
#include "strided.cu"

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NO_CONTEXT = 201, DEVICES = 2, BLOCKS = 4096, JOBS = 64 };
typedef uint64_t Pointer;
#define TAG ((Pointer)1 << 55)
#define HOST(pointer) ((char *)((pointer) & ~TAG))

static struct Block { Pointer base; size_t size; int device, exportable; } blocks[BLOCKS];
static struct Job { long stream, blocks, threads; Pointer dst, src; size_t size; struct Layout layout; int upload; } jobs[JOBS];
static int job_count;
static __thread long contexts[16], depth;
long fake_live, fake_largest, fake_requests, fake_launches;

#define DEVICE ((int)contexts[depth - 1] - 1)
#define IN_CONTEXT if (!depth) return NO_CONTEXT

static struct Block *find(Pointer p, size_t size) {
    for (struct Block *b = blocks; b < blocks + BLOCKS; b++)
        if (b->base && p >= b->base && p < b->base + b->size && p + size <= b->base + b->size) return b;
    return NULL;
}

static void run(long stream) {
    int kept = 0;
    for (struct Job *j = jobs; j < jobs + job_count; j++) {
        if (stream && j->stream != stream) {
            jobs[kept++] = *j;
            continue;
        }
        assert(find(j->dst, j->size) && (j->upload || find(j->src, j->size)));
        memcpy(HOST(j->dst), HOST(j->src), j->size);
        for (struct Axis *a = j->layout.axes; a < j->layout.axes + j->layout.rank; a++)
            if (a->table) {
                assert(find((Pointer)a->table, 16 * a->length));
                a->table = (long long *)HOST((Pointer)a->table);
                for (long long i = 0; i < 2 * a->length; i++) assert(a->table[i] % j->layout.unit == 0);
            }
        gridDim.x = j->blocks, blockDim.x = j->threads;
        for (blockIdx.x = 0; blockIdx.x < j->blocks; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < j->threads; threadIdx.x++)
                strided_copy(HOST(j->dst), HOST(j->src), j->layout);
    }
    job_count = kept;
}

static int enqueue(struct Job job) {
    IN_CONTEXT;
    struct Block *dst = find(job.dst, job.size), *src = job.upload ? dst : find(job.src, job.size);
    if (!dst || !src || dst->device != DEVICE || src->device != DEVICE) return INVALID_VALUE;
    assert(job_count < JOBS);
    jobs[job_count++] = job;
    return OK;
}

/* With `exportable` off, it is memory like that of an expandable segment. */
Pointer fake_allocate(size_t size, int device, int exportable) {
    struct Block *b = blocks;
    while (b->base) assert(++b < blocks + BLOCKS);
    *b = (struct Block){(Pointer)memset(malloc(size), 0xAB, size) | TAG, size, device, exportable};
    return b->base;
}

char *fake_host(Pointer p) { return HOST(p); }
long fake_depth(void) { return depth; }

/* What a DLPack producer does: makes a consumer's stream wait for its own. */
void fake_chain(long from, long to) {
    for (struct Job *j = jobs; j < jobs + job_count; j++)
        if (j->stream == from) j->stream = to;
}

int cuInit(unsigned flags) { return flags; }
int cuGetErrorString(int code, const char **text) { return *text = code == OUT_OF_MEMORY ? "out of memory" : "error", OK; }
int cuDeviceGetCount(int *count) { return *count = DEVICES, OK; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 0, 16), uuid[15] = 'A' + device, OK; }
int cuDevicePrimaryCtxRetain(long *context, int device) { return *context = device + 1, OK; }
int cuCtxPushCurrent_v2(long context) { return contexts[depth++] = context, OK; }
int cuCtxPopCurrent_v2(long *context) { IN_CONTEXT; return *context = contexts[--depth], OK; }
int cuCtxGetDevice(int *device) { IN_CONTEXT; return *device = DEVICE, OK; }
int cuCtxSynchronize(void) { IN_CONTEXT; return run(0), OK; }
int cuStreamCreate(long *stream, unsigned flags) { IN_CONTEXT; return *stream = (1L << 40) + DEVICE, flags != 1; }
int cuStreamSynchronize(long stream) { IN_CONTEXT; return run(stream), OK; }
int cuModuleLoadData(long *module, const char *code) { IN_CONTEXT; return *module = 1, !strstr(code, ".entry strided_copy("); }
int cuModuleGetFunction(long *function, long module, const char *name) { return *function = module, !!strcmp(name, "strided_copy"); }

int cuMemAlloc_v2(Pointer *p, size_t size) {
    IN_CONTEXT;
    if (!size || size > 1 << 28) return size ? OUT_OF_MEMORY : INVALID_VALUE;
    fake_live++;
    if ((long)size > fake_largest) fake_largest = size;
    return *p = fake_allocate(size, DEVICE, 1), OK;
}

int cuMemFree_v2(Pointer p) {
    IN_CONTEXT;
    struct Block *b = find(p, 1);
    assert(b && b->base == p && job_count == 0);
    free(HOST(p));
    return b->base = 0, fake_live--, OK;
}

int cuMemGetAddressRange_v2(Pointer *base, size_t *size, Pointer p) {
    IN_CONTEXT;
    struct Block *b = find(p, 1);
    return b ? (*base = b->base, *size = b->size, OK) : INVALID_VALUE;
}

int cuPointerGetAttribute(int *ordinal, int attribute, Pointer p) {
    struct Block *b = find(p, 1);
    return b && attribute == 9 ? (*ordinal = b->device, OK) : INVALID_VALUE;
}

int cuIpcGetMemHandle(char *handle, Pointer p) {
    IN_CONTEXT;
    struct Block *b = find(p, 1);
    if (!b || !b->exportable || b->device != DEVICE) return INVALID_VALUE;
    return memset(handle, 0, 64), memcpy(handle + 56, &b->base, 8), OK;
}

int cuMemcpyDtoDAsync_v2(Pointer dst, Pointer src, size_t size, long stream) {
    return enqueue((struct Job){.stream = stream, .dst = dst, .src = src, .size = size});
}

int cuMemcpyHtoDAsync_v2(Pointer dst, Pointer src, size_t size, long stream) {
    if (src & TAG) return INVALID_VALUE;
    return enqueue((struct Job){.stream = stream, .dst = dst, .src = src, .size = size, .upload = 1});
}

int cuMemcpyDtoH_v2(void *dst, Pointer src, size_t size) {
    IN_CONTEXT;
    return find(src, size) ? (memcpy(dst, HOST(src), size), OK) : INVALID_VALUE;
}

int cuLaunchKernel(long function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, long stream, void **values, void **extra) {
    struct Job job = {stream, gx, bx, *(Pointer *)values[0], *(Pointer *)values[1], 0, *(struct Layout *)values[2]};
    if (function != 1 || !gx || gy * gz * by * bz != 1 || shared || extra) return INVALID_VALUE;
    long long misaligned = job.dst | job.src;
    for (int a = 0; a < job.layout.rank; a++) misaligned |= job.layout.axes[a].dst_stride | job.layout.axes[a].src_stride;
    fake_launches++;
    return misaligned & (job.layout.unit - 1) ? INVALID_VALUE : enqueue(job);
}

/* The boxes of the thread's batch, which a write needs one by one. */
static __thread int64_t listed[8 * ZARRFS_MAX_BOXES];

static int write_boxes(int fd, const struct zarrfs_request *from, const char *memory) {
    size_t count = from->listed + from->box_count, box_bytes = from->length / count, words = 2 * from->rank;
    const size_t step = 9 * 16 * 100; /* whole elements of every type in the tests */
    for (size_t box = 0; box < count; box++)
        for (size_t at = 0; at < box_bytes; at += step) {
            struct zarrfs_request r = {ZARRFS_VERSION, ZARRFS_WRITE, from->rank, 1, at};
            r.length = box_bytes - at < step ? box_bytes - at : step;
            memcpy(r.payload, listed + box * words, 8 * words);
            memcpy(r.payload + words, memory + box * box_bytes + at, r.length);
            if (ioctl(fd, ZARRFS_IOCTL, &r)) return -1;
        }
    return 0;
}

int fake_ioctl(int fd, unsigned long command, struct zarrfs_request *request) {
    assert(command == ZARRFS_IOCTL && request->rank <= 4);
    memcpy(listed + 2 * request->rank * request->listed, request->payload, 16 * request->rank * request->box_count);
    if (request->operation != ZARRFS_READ_GPU && request->operation != ZARRFS_WRITE_GPU) return ioctl(fd, command, request);
    fake_requests++;
    Pointer base;
    memcpy(&base, request->handle + 56, 8);
    struct Block *b = find(base + request->offset, request->length);
    assert(b && b->base == base && request->device[15] == 'A' + b->device);

    struct zarrfs_request select = *request;
    select.operation = ZARRFS_SELECT;
    if (ioctl(fd, command, &select)) return memcpy(request->reason, select.reason, sizeof select.reason), -1;
    assert(select.length == request->length);
    char *memory = HOST(base) + request->offset;
    if (request->operation == ZARRFS_WRITE_GPU) return write_boxes(fd, request, memory);
    return pread(fd, memory, request->length, ZARRFS_SELECTION) == request->length ? 0 : -1;
}
