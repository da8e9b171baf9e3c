// Counts what a kernel executes, and records a sample of its memory requests. ptx/counting.py puts calls to the
// extern "C" functions into a kernel, and both devices run the result. jobs/counting.py lays out the memory.
//
// Each function ends by bringing its lanes together again, so that counting does not change which lanes run together.

typedef unsigned long long Word;

enum Space { GLOBAL, SHARED, GENERIC };
constexpr int SECTOR_BITS = 5, SECTORS_IN_A_LINE = 4, MOST_PROBES = 64;
constexpr Word GOLDEN = 0x9E3779B97F4A7C15;  // multiples of it are spread evenly over all words

struct Executions {
    Word warps, lanes;
};

struct Request {
    unsigned site, place;
    unsigned weight;  // how many of its block's requests it stands for
    unsigned global_lanes, shared_lanes;
    unsigned remote_lanes;  // the shared ones that go to another block of the cluster
    Word addresses[32];
};

struct Setup {
    const int* places;  // for every step-th block, its place among those that are counted
    Word step, other_place;
    Word stretches, rows;
    Executions* executions;  // by row and stretch. Places share rows, except for the first two
    unsigned* witnesses;     // for each stretch, a place that executed it
    unsigned* work;          // by place and warp, the instructions that it executed

    // The rest is 0 in a run that only counts.
    Word* requests_made;
    Request* requests;
    Word most_requests, keep_bits;
    Word* touched;  // a hash set of sectors, each with its place and whether it was written
    unsigned* first_sites;
    Word slot_mask, highest_hash;  // a cache line with a higher hash is left out, by all blocks alike
};

extern "C" {
__constant__ Setup __kl_counter;
}
#define setup __kl_counter
#define INLINE static __device__ __forceinline__
#define HOOK extern "C" __device__ __noinline__

INLINE unsigned own_thread() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
INLINE int first_of(unsigned lanes) { return __ffs(lanes) - 1; }

// The lanes that have come from the same call. On a GPU, lanes from different calls can run a function together.
INLINE unsigned lanes_from(unsigned call) {
    const unsigned lanes = __activemask();
    return __all_sync(lanes, call == __shfl_sync(lanes, call, first_of(lanes))) ? lanes : __match_any_sync(lanes, call);
}

HOOK int __kl_place() {
    const Word block = (Word(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    if (setup.step == 1) return setup.places[block];
    return block % setup.step ? int(setup.other_place) : setup.places[block / setup.step];
}

HOOK unsigned __kl_records() { return setup.requests != nullptr; }

// A block's first turns through a stretch are all recorded. Of later ones it is one in 2, then one in 4, and so on.
// That covers a loop of any length to its end, in little room. Gives 0 for a turn that is not recorded.
INLINE unsigned weight_of(Word turn) {
    const int group_bits = min(63 - __clzll(turn) - int(setup.keep_bits), 31);
    if (group_bits <= 0) return 1;
    const Word chosen = (turn >> group_bits) * GOLDEN >> (64 - group_bits);
    return (turn & ((1ull << group_bits) - 1)) == chosen ? 1u << group_bits : 0;
}

// Gives the weight with which this turn's requests are recorded.
HOOK unsigned __kl_enter(unsigned place, unsigned stretch, unsigned instructions) {
    const unsigned lanes = lanes_from(stretch), thread = own_thread();
    unsigned weight = 0;
    if (thread % 32 == first_of(lanes)) {
        const unsigned row = place < 2 ? place : 2 + (place - 2) % unsigned(setup.rows - 2);
        const unsigned warps = (blockDim.x * blockDim.y * blockDim.z + 31) / 32;
        Executions& executions = setup.executions[row * setup.stretches + stretch];
        const Word turn = atomicAdd(&executions.warps, 1);
        atomicAdd(&executions.lanes, __popc(lanes));
        atomicAdd(&setup.work[place * warps + thread / 32], instructions);
        if (turn == 0) atomicMax(&setup.witnesses[stretch], place);
        if (setup.requests) weight = weight_of(turn);
    }
    return __shfl_sync(lanes, weight, first_of(lanes));
}

INLINE void touch(Word sector, unsigned place, unsigned site, bool writes) {
    if (sector / SECTORS_IN_A_LINE * GOLDEN > setup.highest_hash) return;
    const Word key = (sector << PLACE_BITS | place) << 1 | writes;
    const Word mixed = key * GOLDEN, start = (mixed ^ mixed >> 29) * GOLDEN >> 32;
#pragma unroll 1
    for (int probe = 0; probe < MOST_PROBES; ++probe) {
        const Word slot = (start + probe) & setup.slot_mask;
        Word found = setup.touched[slot];
        if (found == 0) found = atomicCAS(&setup.touched[slot], 0, key);
        if (found == 0) setup.first_sites[slot] = site;
        if (found == 0 || found == key) return;
    }
}

// Only the first `used_lanes` give an address, as for a matrix with fewer than 32 rows.
HOOK void __kl_access(unsigned place, unsigned weight, unsigned site, Word address, unsigned size, unsigned space,
                      unsigned writes, unsigned used_lanes, unsigned is_remote) {
    const unsigned lanes = lanes_from(site), lane = own_thread() % 32;
    bool is_global = space == GLOBAL, is_shared = space == SHARED;
    if (space == GENERIC) {
        is_global = __isGlobal((void*)address);
        is_shared = __isShared((void*)address);
        if (is_shared) address = __cvta_generic_to_shared((void*)address);
    }
    is_global &= lane < used_lanes;
    is_shared &= lane < used_lanes;

    weight = __shfl_sync(lanes, weight, first_of(lanes));
    if (weight) {
        const unsigned global_lanes = __ballot_sync(lanes, is_global), shared_lanes = __ballot_sync(lanes, is_shared);
        const unsigned remote_lanes = __ballot_sync(lanes, is_shared && is_remote);
        Word number = lane == first_of(lanes) ? atomicAdd(setup.requests_made, 1) : 0;
        number = __shfl_sync(lanes, number, first_of(lanes));
        if (number < setup.most_requests) {
            Request& request = setup.requests[number];
            request.addresses[lane] = is_shared ? unsigned(address) : address;
            if (lane == first_of(lanes)) {
                request.site = site, request.place = place, request.weight = weight;
                request.global_lanes = global_lanes, request.shared_lanes = shared_lanes;
                request.remote_lanes = remote_lanes;
            }
        }
    }
    if (is_global) {
#pragma unroll 1
        for (Word sector = address >> SECTOR_BITS; sector << SECTOR_BITS < address + size; ++sector)
            touch(sector, place, site, writes);
    }
    __syncwarp(lanes);
}

// It is never launched. The compiler would drop functions that no kernel calls.
extern "C" __global__ void hooks(unsigned* n, Word address) {
    __kl_access(n[0], n[1], n[2], address, n[3], n[4], n[5], n[6], n[7]);
    *n = __kl_enter(n[0], n[1], n[2]) + __kl_place() + __kl_records();
}
