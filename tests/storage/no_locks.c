/* Loaded with LD_PRELOAD, it makes every file system answer a lock as NFS and Lustre can. */
#include <errno.h>
#include <stdlib.h>

int flock(int descriptor, int operation) {
    errno = atoi(getenv("LOCK_ERRNO"));
    return -1;
}
