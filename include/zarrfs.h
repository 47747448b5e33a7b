/* The ioctl of an open NAME.raw or NAME.npy in a zarrfs mount. See docs/ioctl.md. */
#ifndef ZARRFS_H
#define ZARRFS_H

#include <stdint.h>
#include <sys/ioctl.h>

#define ZARRFS_VERSION 1
#define ZARRFS_PAYLOAD_WORDS 1968
#define ZARRFS_MAX_BOXES 65536 /* of a request, with those that were listed for it */

/* Where a handle opened with O_DIRECT reads what it has selected. */
#define ZARRFS_SELECTION ((int64_t)1 << 62)

enum zarrfs_operation {
    ZARRFS_DESCRIBE = 1,  /* select a JSON description of the array */
    ZARRFS_SELECT = 2,    /* select the boxes */
    ZARRFS_READ_GPU = 3,  /* place the boxes in the GPU buffer */
    ZARRFS_WRITE_GPU = 4, /* write the boxes from the GPU buffer */
    ZARRFS_WRITE = 5,     /* write part of the boxes from the payload */
    ZARRFS_LIST = 6,      /* keep the boxes for a later request */
    ZARRFS_READ = 7       /* read the boxes into the payload */
};

/* Little-endian, with no padding. Zero it first. */
struct zarrfs_request {
    uint32_t version;
    uint32_t operation;
    uint32_t rank;
    uint32_t box_count;
    int64_t offset;
    int64_t length;
    uint8_t device[16]; /* from cuDeviceGetUuid; zeros for the mount's own GPU */
    uint8_t handle[64]; /* from cuIpcGetMemHandle */
    uint8_t reserved[12];
    uint32_t listed;    /* how many boxes of ZARRFS_LIST requests come ahead of these */
    char reason[384];   /* set on failure: UTF-8, ends with NUL */
    /* For each box, its origin and then its shape; then the bytes of a ZARRFS_WRITE. */
    int64_t payload[ZARRFS_PAYLOAD_WORDS];
};

#define ZARRFS_IOCTL _IOWR('Z', 0xA0, struct zarrfs_request)

#endif
