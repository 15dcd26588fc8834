/* Each thread's latest error. */
#pragma once

#include "wiresum.h"

enum { WS_MESSAGE_BYTES = 2048 };

/* Sets the text of wiresum_last_error, and returns `status`. */
__attribute__((format(printf, 2, 3))) wiresum_status ws_fail(wiresum_status status,
                                                             const char *format, ...);
