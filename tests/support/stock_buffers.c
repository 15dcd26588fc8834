/* Preloaded, this holds a process to the socket buffers that a stock kernel allows an ordinary
 * user, whatever this machine's own limits are. */
#include <asm/socket.h>
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STOCK_LIMIT 212992 /* net.core.rmem_max and net.core.wmem_max */

int setsockopt(int socket, int level, int option, const void *value, socklen_t length) {
    int bytes;
    switch (level == SOL_SOCKET ? option : 0) {
    case SO_RCVBUFFORCE:
    case SO_SNDBUFFORCE: errno = EPERM; return -1;
    case SO_RCVBUF:
    case SO_SNDBUF:
        bytes = *(const int *)value < STOCK_LIMIT ? *(const int *)value : STOCK_LIMIT;
        value = &bytes;
    }
    return syscall(SYS_setsockopt, socket, level, option, value, length);
}
