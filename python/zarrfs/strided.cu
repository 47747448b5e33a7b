// Copies between two strided views of one shape, for stepped slices, index arrays and broadcasts.
//
// It is also C, for the fake driver of the tests. PTX loads on its target and every later GPU, so it
// is made for the V100, the oldest that the daemon supports, which takes CUDA 12's nvcc. Older drivers
// refuse a newer PTX version even when no instruction needs it, so the version is lowered, and ptxas
// checks that it may be:
//
//   nvcc -ptx -arch=compute_70 -o - strided.cu | sed 's/^.version .*/.version 6.3/' > strided.ptx
//   ptxas -arch=sm_70 -o /dev/null strided.ptx

struct Axis {
    long long length, dst_stride, src_stride;
    const long long *table; // if not null, each index's two offsets, in place of the strides
};

// Counts are in units of 1, 2, 4 or 8 bytes; strides are in bytes. The innermost axis is first.
struct Layout {
    long long count, unit, rank;
    struct Axis axes[64];
};

#ifdef __cplusplus
extern "C"
#endif
__global__ void strided_copy(char *dst, const char *src, const struct Layout layout) {
    const long long threads = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < layout.count; i += threads) {
        char *to = dst;
        const char *from = src;
        long long rest = i;
#pragma unroll 1
        for (long long a = 0; a < layout.rank; a++) {
            const long long index = rest % layout.axes[a].length;
            rest /= layout.axes[a].length;
            const long long *table = layout.axes[a].table;
            to += table ? table[2 * index] : index * layout.axes[a].dst_stride;
            from += table ? table[2 * index + 1] : index * layout.axes[a].src_stride;
        }
        switch (layout.unit) {
        case 8: *(long long *)to = *(const long long *)from; break;
        case 4: *(int *)to = *(const int *)from; break;
        case 2: *(short *)to = *(const short *)from; break;
        default: *to = *from;
        }
    }
}
