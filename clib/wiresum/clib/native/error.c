#include "error.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[WS_MESSAGE_BYTES];

wiresum_status ws_fail(wiresum_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

const char *wiresum_last_error(void) { return message; }
