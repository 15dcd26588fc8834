const bit<16> ETHER_TYPE_IPV4 = 0x0800;
const bit<16> ETHER_TYPE_ARP = 0x0806;
const bit<16> ETHER_TYPE_PROBE = 0x88b5;
const bit<8> PROTOCOL_UDP = 17;
const bit<8> FRESH_TTL = 64;
const bit<3> MORE_FRAGMENTS = 1;

// The switch reads these two kinds. It delivers every other without looking.
const bit<4> KIND_CONTRIBUTION = 1;
const bit<4> KIND_RESULT = 2;

header ethernet_t {
    mac_t destination;
    mac_t source;
    bit<16> ether_type;
}

header arp_t {
    bit<48> formats;
    bit<16> operation;
    mac_t sender_mac;
    bit<32> sender_ip;
    mac_t target_mac;
    bit<32> target_ip;
}

header ipv4_t {
    bit<4> version;
    bit<4> header_words;
    bit<8> service_type;
    bit<16> length;
    bit<16> identification;
    bit<3> flags;
    bit<13> fragment_offset;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

header udp_t {
    bit<16> source;
    bit<16> destination;
    bit<16> length;
    bit<16> checksum;
}

#define DECLARE_EXPONENT(B) bit<8> exponent##B;
header wiresum_t {
    bit<4> version;
    bit<4> kind;
    bit<3> host_flags;
    bit<1> for_owner;  // In a contribution: the owner adds its own values, and keeps the sum.
    bit<1> repair;
    bit<1> by_switch;  // A switch completed this result.
    bit<1> to_all;     // For every domain but the source, not for `target`.
    bit<1> congested;
    job_t job;
    epoch_t epoch;
    local_t source_local;
    local_t target_local;  // Picks the rank in each domain that the packet goes to.
    sequence_t sequence;
    bit<8> source;  // A domain.
    bit<8> target;  // In a contribution or a result, the domain of the chunk's owner.
    EACH_EXPONENT(DECLARE_EXPONENT)
    ranks_t ranks;
    bit<32> payload_check;  // Linear in the payload, so that checks add as payloads do.
    bit<32> header_crc;
}

#define DECLARE_WORD(B, W) word_t word##B##W;
header payload_t {
    EACH_WORD(DECLARE_WORD)
}

// inspection.p4 says what these fields mean.
@controller_header("packet_out")
header packet_out_t {
    bit<8> operation;
    bit<32> tag;
    bit<32> index;
    bit<16> job;
}

@controller_header("packet_in")
header packet_in_t {
    bit<8> operation;
    bit<32> tag;
    bit<32> index;
    bit<16> job;
    bit<32> epoch;
    bit<64> sequence;
    bit<256> ranks;
    bit<48> age;
    bit<32> held;
    bit<32> in_use;
    bit<32> ever_used;
    bit<16> last_evictor;
}

struct headers_t {
    packet_out_t packet_out;
    packet_in_t packet_in;
    ethernet_t ethernet;
    arp_t arp;
    ipv4_t ipv4;
    udp_t udp;
    wiresum_t wiresum;
    payload_t payload;
}

// The control that ingress applies next. STOP ends the packet's processing.
enum bit<3> Step { STOP = 0, AGGREGATE = 1, STEER = 2, ROUTE = 3, INSPECT = 4 }

struct metadata_t {
    Step next;
    bool flooded;
    bool completed_here;

    bit<32> pool_slots;
    microseconds_t stale_after;

    bool has_tickets;
    bit<32> first_ticket;
    bit<32> window_mask;
    bit<32> priority;
    bit<32> quota;
    bit<32> guarantee;
    bit<8> stripe;
    ranks_t ranks_below;

    // The embedded switch finds these two by name, and orders its queues by them. BMv2 does not.
    job_t queue_flow;
    bit<32> queue_rank;

    // Scratch space. Controls share it, since each wide variable is cleared for every packet.
    word_t word;
}
