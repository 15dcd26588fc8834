/* Gives a summing server's gateway its socket and its clock. */
#include "io/udp.h"
#include "monotonic.h"
#include "port.h"

static void send_burst(void *udp, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                       size_t each) {
    ws_udp_send_burst(udp, to, bytes, length, each);
}

bool port_open_gateway(Port *port) {
    port->flush_at = WS_NEVER;
    port->udp = ws_udp_new(port->fd);
    port->gateway = port->udp ? gateway_create(send_burst, port->udp) : NULL;
    return port->gateway != NULL;
}

void port_close_gateway(Port *port) {
    gateway_destroy(port->gateway);
    ws_udp_free(port->udp);
}

typedef struct {
    Port *port;
    FrameHandler *handle;
    void *context;
} Recipient;

static void pass_frame(void *context, const uint8_t *frame, size_t length) {
    const Recipient *recipient = context;
    recipient->handle(recipient->context, recipient->port, frame, length);
}

void port_enter_gateway(Port *port, const uint8_t *datagram, size_t length, FrameHandler *handle,
                        void *context) {
    gateway_receive(port->gateway, datagram, length, port->read_at, pass_frame,
                    &(Recipient){port, handle, context});
}

void port_flush_gateway(Port *port) {
    port->flush_at = gateway_flush(port->gateway, (ws_time)monotonic_ns());
}
