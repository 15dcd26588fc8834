/* Gives a summing server's gateway its socket and its clock. */
#include "io/monotonic.h"
#include "port.h"

bool port_open_gateway(Port *port) {
    port->flush_at = WS_NEVER;
    port->socket = ws_socket_prepare(port->fd);
    port->gateway = gateway_create(ws_socket_send_burst, &port->socket);
    return port->gateway != NULL;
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
    port->flush_at = gateway_flush(port->gateway, ws_monotonic_now());
}
