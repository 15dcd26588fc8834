/* Checks for the tests' C programs. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (condition) break;                                                                      \
        fprintf(stderr, "line %d: expected %s\n", __LINE__, #condition);                           \
        exit(1);                                                                                   \
    } while (0)
#define OK(call) EXPECT((call) == 0)
