/* Prints both ways' CRC of the header on standard input, and the weighted sum of all the input. */
#include <stdio.h>

#include "wire/check.c"

int main(void) {
    static uint8_t bytes[1 << 16];
    size_t length = fread(bytes, 1, sizeof bytes, stdin);
    printf("%u %u %u\n", ws_header_crc(bytes), crc_by_tables(bytes),
           ws_weighted_sum(bytes, length / 4));
}
