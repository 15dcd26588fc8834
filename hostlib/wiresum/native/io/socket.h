/* What workers and the embedded switch both do with a UDP socket.
 *
 * A burst is datagrams of one length, which the kernel takes in one piece and cuts up late. It may
 * also join those that arrive into one. */
#pragma once

#include <sys/socket.h>
#include <time.h>

#include "wire/tunnels.h"

typedef struct {
    int fd, family; /* The descriptor stays the caller's. */
    bool is_connected;
    bool can_segment; /* The kernel takes bursts. */
    int error;        /* The latest errno, or 0. */
    ws_time error_at;
} ws_socket;

/* Room for what the kernel says of one read. With less, it leaves out the length of a burst's
 * datagrams, which comes after the time of arrival. */
typedef struct {
    _Alignas(struct cmsghdr)
        uint8_t bytes[CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct timespec))];
} ws_controls;

/* Readies a socket for sending, and forbids it fragments. */
ws_socket ws_socket_prepare(int fd);
void ws_socket_note_error(ws_socket *socket, int error);
/* Waits a moment for a full send buffer. False if it stays full. */
bool ws_socket_await_room(const ws_socket *socket);
/* Its context is a ws_socket that is not connected. The datagrams leave at once. */
ws_burst_sender ws_socket_send_burst;

bool ws_set_option(int fd, int level, int name, int value);
/* Makes a message a burst of datagrams of `each` bytes. */
void ws_ask_to_segment(struct msghdr *message, ws_controls *controls, uint16_t each);
/* Copies out one thing that the kernel has said of a read. False if it has not. */
bool ws_read_control(struct msghdr *message, int level, int type, void *value, size_t bytes);
/* The length of each datagram in a read of `total` bytes. The last may be shorter. */
size_t ws_datagram_bytes(struct msghdr *message, size_t total);
