/* Prints, in hexadecimal, the engine's header for each kind with each flag. No fields are equal. */
#include <stdio.h>

#include "wire/packet.h"

int main(void) {
    for (int kind = WS_CONTRIBUTION; kind <= WS_PREVIEW; kind++) {
        for (int bit = 0; bit < 8; bit++) {
            ws_header header = {.kind = kind,
                                .flags = 1 << bit,
                                .job = 1001,
                                .epoch = 4000000002,
                                .sequence = 70000000000000003,
                                .from = {204, 9},
                                .to = {205, 14},
                                .exponents = {21, 22, 23, 24, 25, 26},
                                .check = 0xfedcba98};
            if (kind == WS_SEGMENT || kind == WS_PREVIEW) {
                header.message.key = (ws_key){{7, 8}};
                header.message.length = 6000000000;
                header.message.offset = 5000000000;
            } else {
                header.domains = (ws_bitmap){{0x4f, 1, 0, UINT64_C(1) << 63}};
            }
            if (kind == WS_ACK) header.marks = 31, header.room = 32;
            uint8_t bytes[WS_HEADER_BYTES];
            ws_write_header(bytes, &header);
            for (int i = 0; i < WS_HEADER_BYTES; i++) printf("%02x", bytes[i]);
            puts("");
        }
    }
}
