// Every width and ceiling. The compiler is given BLOCKS and SLOTS, which make a profile.

#define PROTOCOL_VERSION 2

// The width of one addition. Software switches pay for each field, so it is wide; a hardware
// port would make it 32 and repeat the words below 44 times as often.
#define WORD_BITS 1408
#define WORDS_PER_BLOCK 8
#define WORDS (BLOCKS * WORDS_PER_BLOCK)

#define EACH_WORD_OF(F, B) F(B, 0) F(B, 1) F(B, 2) F(B, 3) F(B, 4) F(B, 5) F(B, 6) F(B, 7)
#if BLOCKS == 1
#define EACH_WORD(F) EACH_WORD_OF(F, 0)
#elif BLOCKS == 6
#define EACH_WORD(F) EACH_WORD_OF(F, 0) EACH_WORD_OF(F, 1) EACH_WORD_OF(F, 2) \
                     EACH_WORD_OF(F, 3) EACH_WORD_OF(F, 4) EACH_WORD_OF(F, 5)
#else
#error "EACH_WORD is spelled out only for 1 and 6 blocks"
#endif
#define EACH_EXPONENT(F) F(0) F(1) F(2) F(3) F(4) F(5)

typedef bit<WORD_BITS> word_t;
typedef bit<9> port_t;
typedef bit<48> mac_t;
typedef bit<48> microseconds_t;
typedef bit<64> nanoseconds_t;
typedef bit<16> job_t;
typedef bit<32> epoch_t;
typedef bit<56> sequence_t;
// The ranks on a host that share memory are a domain, and send one sum between them. So the
// switch's sets of ranks hold whole domains: domain d is the bit of value 2^d.
typedef bit<256> ranks_t;
typedef bit<4> local_t;  // A rank's position in its domain.

const bit<32> JOBS = 1024;
const bit<32> TICKETS = 65536;
const bit<32> PORTS = 512;
const bit<32> ENTRIES = 65536;
const bit<32> ADDRESSES = 1048576;  // A job has up to 4,096: 16 for each domain.

const port_t CPU_PORT = 510;
const bit<16> SERVICE_PORT = 30547;
const bit<16> CONTRIBUTION_IP_BYTES = 20 + 8 + 64 + WORDS * WORD_BITS / 8;

// All ones divided by 2^32 - 1 has the lowest bit of each 32-bit lane set.
const word_t LANE_TOPS = (word_t) ((((1 << WORD_BITS) - 1) / 0xffffffff) << 31);
