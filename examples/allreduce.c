/* cc examples/allreduce.c -o allreduce $(wiresum config --cflags --libs)
 * wiresum run -n 4 -- ./allreduce
 *
 * It makes the same call as allreduce.py, so one job can have ranks of both. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <wiresum.h>

enum { COUNT = 100000 };

static void check(wiresum_status status) {
    if (status == WIRESUM_OK) return;
    fprintf(stderr, "%s\n", wiresum_last_error());
    exit(1);
}

int main(void) {
    static float x[COUNT];
    wiresum_comm *comm;
    check(wiresum_init(NULL, &comm));
    for (int i = 0; i < COUNT; i++) x[i] = (float)wiresum_rank(comm) + 1;

    check(wiresum_allreduce(comm, x, x, COUNT, WIRESUM_FLOAT32, WIRESUM_SUM, 0));
    printf("1 + ... + %d = %g\n", wiresum_size(comm), x[0]);

    uint64_t chunks;
    check(wiresum_counter(comm, "chunks_in_switch", &chunks));
    printf("%" PRIu64 " chunks were summed in switches\n", chunks);
    check(wiresum_close(comm));
    return 0;
}
