/* Reads frames from an interface's packet ring, or datagrams from a UDP socket. */
#define _GNU_SOURCE
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "io/monotonic.h"
#include "offload.h"

/* Batches are small, so that frames reach the program in about the order that they came. */
#define RING_FRAMES_PER_BATCH 64
#define COALESCED_MESSAGES_PER_BATCH 2

/* The kernel moves a frame's VLAN tag into the slot's header. */
static uint8_t *restore_vlan_tag(const struct tpacket2_hdr *slot, uint8_t *frame) {
    bool has_type = slot->tp_status & TP_STATUS_VLAN_TPID_VALID;
    uint16_t tag[] = {htons(has_type ? slot->tp_vlan_tpid : ETH_P_8021Q), htons(slot->tp_vlan_tci)};
    memmove(frame - sizeof tag, frame, 2 * ETH_ALEN);
    memcpy(frame - sizeof tag + 2 * ETH_ALEN, tag, sizeof tag);
    return frame - sizeof tag;
}

/* Returns how many frames the slot stood for, or 0 if too long or a burst that is not UDP. */
static size_t receive_slot(Port *port, struct tpacket2_hdr *slot, Inbox *inbox,
                           FrameHandler *handle, void *context) {
    struct virtio_net_hdr request = {0};
    uint8_t *frame = (uint8_t *)slot + slot->tp_mac;
    size_t length = slot->tp_len;
    if (slot->tp_status & TP_STATUS_COPY) {
        /* What does not fit a slot also waits, whole, in the socket's queue. */
        ssize_t got = recv(port->fd, inbox->messages[0], INBOX_MESSAGE_BYTES, MSG_DONTWAIT);
        if (got != (ssize_t)(sizeof request + length)) return 0;
        frame = inbox->messages[0] + sizeof request;
    } else if (slot->tp_snaplen < length) {
        return 0;
    }
    if (port->offloads) memcpy(&request, frame - sizeof request, sizeof request);
    if (slot->tp_status & TP_STATUS_VLAN_VALID) {
        frame = restore_vlan_tag(slot, frame);
        length += VLAN_TAG_BYTES;
        request.csum_start += VLAN_TAG_BYTES;
    }
    return offload_finish(&request, frame, length, port, handle, context);
}

static bool receive_from_ring(Port *port, Inbox *inbox, FrameHandler *handle, void *context) {
    for (size_t taken = 0; taken < RING_FRAMES_PER_BATCH;) {
        struct tpacket2_hdr *slot = (struct tpacket2_hdr *)(port->ring + port->next_slot);
        if (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER)) return false;
        size_t frames = receive_slot(port, slot, inbox, handle, context);
        port->ingress_losses.too_long += frames == 0;
        taken += frames ? frames : 1;
        __atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
        port->next_slot = (port->next_slot + port->slot_bytes) % port->ring_bytes;
    }
    return true;
}

static void split_message(Port *port, struct mmsghdr *message, FrameHandler *handle,
                          void *context) {
    const struct sockaddr_in *source = message->msg_hdr.msg_name;
    uint8_t *datagram = message->msg_hdr.msg_iov->iov_base;
    size_t left = message->msg_len, segment = ws_datagram_bytes(&message->msg_hdr, left);
    port->coalescing |= segment < left;
    do {
        size_t length = left < segment ? left : segment;
        if (port->is_edge) {
            /* The headers overwrite the end of the datagram before, which has been handled. */
            edge_wrap(port->edge_header, datagram - EDGE_HEADER_BYTES, length, source->sin_port);
            handle(context, port, datagram - EDGE_HEADER_BYTES, EDGE_HEADER_BYTES + length);
        } else if (port->gateway) {
            port_enter_gateway(port, datagram, length, handle, context);
        } else {
            handle(context, port, datagram, length);
        }
        datagram += length;
        left -= length;
    } while (left);
}

static bool receive_datagrams(Port *port, int fd, Inbox *inbox, FrameHandler *handle,
                              void *context) {
    struct mmsghdr messages[INBOX_MESSAGES];
    struct {
        struct iovec data;
        struct sockaddr_in source;
        ws_controls controls;
    } parts[INBOX_MESSAGES];
    unsigned wanted = port->coalescing ? COALESCED_MESSAGES_PER_BATCH : INBOX_MESSAGES;
    for (unsigned i = 0; i < wanted; i++) {
        parts[i].data.iov_base = inbox->messages[i] + EDGE_HEADER_BYTES;
        parts[i].data.iov_len = INBOX_MESSAGE_BYTES - EDGE_HEADER_BYTES;
        messages[i].msg_hdr = (struct msghdr){
            .msg_name = &parts[i].source,
            .msg_namelen = sizeof parts[i].source,
            .msg_iov = &parts[i].data,
            .msg_iovlen = 1,
            .msg_control = &parts[i].controls,
            .msg_controllen = sizeof parts[i].controls,
        };
    }
    int count = recvmmsg(fd, messages, wanted, MSG_DONTWAIT, NULL);
    port->coalescing = false;
    if (port->gateway) port->read_at = ws_monotonic_now();
    if (port->workers.need_sockets) {
        uint64_t now_ns = ws_monotonic_now();
        for (int i = 0; i < count; i++) workers_notice(port, &parts[i].source, now_ns);
    }
    for (int i = 0; i < count; i++) split_message(port, &messages[i], handle, context);
    return count == (int)wanted;
}

bool port_receive(Port *port, int fd, Inbox *inbox, FrameHandler *handle, void *context) {
    return port->ring ? receive_from_ring(port, inbox, handle, context)
                      : receive_datagrams(port, fd, inbox, handle, context);
}
