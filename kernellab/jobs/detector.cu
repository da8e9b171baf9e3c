// The race detector. ptx/watching.py puts calls to the extern "C" functions into a kernel, and both devices run the
// result. jobs/detecting.py lays out the memory, with a NumPy dtype for each struct here.
//
// For each cell of watched memory it keeps who last wrote it, read it and updated it atomically, as stamps. An access
// leaves its own stamp, and then asks of the stamps that it conflicts with whether anything orders them before it.
// So the memory that it needs does not grow with the length of the run.
//
// IS_ASYNC is 0 for a kernel with no channels and no work in the background. That makes the code much shorter.
//
// Order comes from logical time. Threads that meet, at a barrier or within a warp, all move on to a time that is later
// than any of theirs. What one of them did at an earlier time therefore came before the meeting.

typedef unsigned long long Word;

// A stamp, from its lowest bit: the site, a flag for work in the background, the time, the thread and the block.
// 0 is no access.
constexpr int TIME_SHIFT = SITE_BITS + 1, THREAD_SHIFT = TIME_SHIFT + TIME_BITS, BLOCK_SHIFT = THREAD_SHIFT + 10;
constexpr unsigned SITE_MASK = (1u << SITE_BITS) - 1, IS_COPY = 1u << SITE_BITS, LAST_TIME = (1u << TIME_BITS) - 1;
constexpr unsigned BLOCKS_BARRIER = 17;  // as ptx/watching_channels.py numbers it
constexpr unsigned PIECE = 16;  // the bytes that bulk copies and wgmma move as one
constexpr unsigned BLOCK_MASK = (1u << (64 - BLOCK_SHIFT)) - 1;

// Work in the background has, in place of a time, its queue and its group. A bulk load has its number for a group.
enum Queue : unsigned { COPIES, PRODUCTS, BULK_STORES, BULK_LOADS };
constexpr unsigned QUEUE_SHIFT = TIME_BITS - 2, LAST_GROUP = (1u << QUEUE_SHIFT) - 1, GROUPED_QUEUES = 3;

enum Kind { LOAD, STORE, ATOMIC, EXCHANGE };
enum Distance : unsigned { ORDERED, LANES, WARPS, BLOCKS };

struct Recent {
    Word last;
    Word other;  // of the earlier ones that `last` is not ordered after, the one from furthest away
};

struct Region {
    Word start, size, cell_shift;
    Word* writes;
    Recent* reads;  // null if there are none to watch
    Recent* atomics;
};

// An access to the shared memory of another block of the cluster.
struct Visit {
    unsigned site, rank, cluster_arrivals;
};

// Only the blocks that are followed have a Block, and their threads a Thread.
struct Thread {
    unsigned time;
    unsigned block_met, warp_met;  // the times of its last meetings with all of its block and all of its warp
    unsigned released;             // a fence has published what it did before this time
    unsigned barriers, last_barrier, last_access, calls;
    unsigned bulk_stores, last_bulk_store;  // the groups that have one, and its site
    unsigned cluster_arrivals, cluster_waits;
    unsigned arrived_at[2];  // the times of its last even and odd arrivals at the cluster's barrier
    Visit early_visit, last_visit;  // one before its first wait at the cluster's barrier, and its last of all
    unsigned committed[GROUPED_QUEUES], landed[GROUPED_QUEUES];  // groups
};

struct Block {
    Word arrivals;
    Word last_arrival;   // the barrier's count, its site, and the thread
    Word mismatched[2];  // two such arrivals, at different barriers at the same time
    unsigned time[2];    // for even and odd barriers, since a thread may reach the next before another leaves this one
    unsigned short_barrier;  // the first that not every thread reached
    unsigned acquired, released, unused;
    unsigned warp_time[32], warp_released[32];
};

struct Report {
    Word stamp, other_stamp, address, offset;
    unsigned distance, is_shared;
};

struct Pair {
    Word key, lowest;  // two sites and their distance; and the complement of the lowest thread that reported them
};

struct Results {
    unsigned count, trusted_a_fence, stored_elsewhere, has_too_many_channels;
    Pair pairs[PAIRS];
    Report reports[REPORTS];
};

struct Channels;

struct Setup {
    Word stride, last_cluster;  // every stride-th cluster is followed, and this one too. With a stride of 0, none is
    Word cluster[3];            // one block, unless the cluster's barrier is followed
    Word skips_others, only_counts, has_meetings, has_fences;
    Block* blocks;
    Thread* threads;
    unsigned* lanes_met;  // for each thread, when it last met each lane. Null if warps only ever meet whole
    unsigned* landed_at;  // for each thread and queue, when each of its last GROUPS groups was waited for
    Channels* channels;   // for each block. Null if the kernel has none
    Results* results;
    Region* regions;
    Word region_count;
    Region shared;  // that of the first followed block, and the others' come after it
};

extern "C" {
__constant__ Setup __kl_setup;
}
#define setup __kl_setup
#define INLINE static __device__ __forceinline__
#define HOOK extern "C" __device__ __noinline__

// For what another thread writes while this one runs.
template <class T> INLINE volatile T& live(T& value) { return value; }

INLINE unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
INLINE unsigned own_thread() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
INLINE unsigned own_block() { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }

#include "channels.cu"

INLINE unsigned cluster_size() { return IS_ASYNC ? setup.cluster[0] * setup.cluster[1] * setup.cluster[2] : 1; }

struct InCluster {
    unsigned cluster, rank;
};

INLINE InCluster in_cluster(unsigned block) {
    if (cluster_size() == 1) return {block, 0};
    const unsigned x = block % gridDim.x, y = block / gridDim.x % gridDim.y, z = block / gridDim.x / gridDim.y;
    const unsigned width = setup.cluster[0], height = setup.cluster[1], depth = setup.cluster[2];
    return {(z / depth * (gridDim.y / height) + y / height) * (gridDim.x / width) + x / width,
            (z % depth * height + y % height) * width + x % width};
}

// A block's place among those that are followed, or -1. The places of a cluster's blocks are in the order of their ranks.
INLINE int place_of(unsigned block) {
    const unsigned stride = setup.stride;
    const auto [cluster, rank] = in_cluster(block);
    if (!stride || (cluster % stride && cluster != setup.last_cluster)) return -1;
    return (cluster + stride - 1) / stride * cluster_size() + rank;
}

struct Who {
    int place;
    unsigned block, thread;

    __device__ bool is_followed() const { return place >= 0; }
    __device__ unsigned number() const { return place * block_size() + thread; }
    __device__ Thread& state() const { return setup.threads[number()]; }
    __device__ Block& block_state() const { return setup.blocks[place]; }
    __device__ unsigned rank() const { return place % cluster_size(); }
    __device__ Channels& channels() const { return setup.channels[place]; }
    __device__ unsigned& landed_at(unsigned queue, unsigned group) const {
        return setup.landed_at[(number() * GROUPED_QUEUES + queue) * GROUPS + group % GROUPS];
    }
};

INLINE Who who_at(int place) { return {place, own_block() & BLOCK_MASK, own_thread()}; }
INLINE unsigned block_of(Word stamp) { return stamp >> BLOCK_SHIFT; }
INLINE unsigned thread_of(Word stamp) { return stamp >> THREAD_SHIFT & 1023; }
INLINE unsigned time_of(Word stamp) { return stamp >> TIME_SHIFT & LAST_TIME; }

// Work in the background takes effect when its group is waited for. Until then this gives ~0.
INLINE unsigned time_of_effect(Who starter, unsigned queue, unsigned group) {
    const unsigned time = live(starter.landed_at(queue, group));
    const unsigned landed = live(starter.state().landed[queue]);
    if (group >= landed) return ~0u;
    return landed - group > GROUPS ? 0 : time;
}

// Whether what a thread of the same block did at that time is ordered before the present access.
INLINE bool came_before(Who me, unsigned thread, unsigned time) {
    if (thread == me.thread) return time != ~0u;
    if (time < me.state().block_met) return true;
    if (IS_ASYNC && setup.channels && time < live(me.channels().of_warp[me.thread / 32].known[thread / 32])) return true;
    if (thread / 32 != me.thread / 32) return false;
    return time < me.state().warp_met || (setup.lanes_met && time < setup.lanes_met[me.number() * 32 + thread % 32]);
}

// The four warps of a warpgroup have one wgmma between them, so it is enough that one has waited for it.
INLINE bool has_ended(Who me, Word stamp) {
    const unsigned queue = time_of(stamp) >> QUEUE_SHIFT, group = time_of(stamp) & LAST_GROUP;
    if (group == LAST_GROUP) return true;
    if (queue == BULK_LOADS) return knows_copy(me.channels(), group);
    const unsigned warps = queue == PRODUCTS ? 4 : 1;
#pragma unroll 1
    for (unsigned warp = 0; warp < warps; ++warp) {
        const Who starter = {me.place, me.block, thread_of(stamp) ^ warp * 32};
        if (came_before(me, starter.thread, time_of_effect(starter, queue, group))) return true;
    }
    return false;
}

// Whether the cluster's barrier came between another block's access and the present one.
INLINE bool cluster_met_since(Who me, Word stamp) {
    if (cluster_size() == 1 || !me.is_followed()) return false;
    const unsigned waits = me.state().cluster_waits;
    const auto [cluster, rank] = in_cluster(block_of(stamp));
    if (!waits || cluster != in_cluster(me.block).cluster) return false;
    Thread& other = Who{int(me.place - me.rank() + rank), block_of(stamp), thread_of(stamp)}.state();
    const bool has_exited = live(other.cluster_arrivals) < waits;
    return has_exited || stamp & IS_COPY || time_of(stamp) < live(other.arrived_at[(waits - 1) % 2]);
}

// How far away an earlier access was made, unless a meeting orders it before the present one.
INLINE Distance distance_to(Who me, Word stamp) {
    if (!stamp) return ORDERED;
    if (block_of(stamp) != me.block) return cluster_met_since(me, stamp) ? ORDERED : BLOCKS;
    const unsigned thread = thread_of(stamp);
    const Distance distance = thread / 32 == me.thread / 32 ? LANES : WARPS;
    if (!me.is_followed()) return thread == me.thread || setup.has_meetings ? ORDERED : distance;
    return (IS_ASYNC && stamp & IS_COPY ? has_ended(me, stamp) : came_before(me, thread, time_of(stamp))) ? ORDERED : distance;
}

// Whether a fence came after the earlier access, and this block has looked at a flag or a counter.
// That is how locks, tickets and grid barriers order accesses. It is not proved that both used the same flag.
INLINE bool may_be_fenced(Who me, Word stamp, bool was_atomic) {
    if (!setup.has_fences || stamp & IS_COPY) return false;
    if (me.is_followed() && !live(me.block_state().acquired)) return false;
    const Who other = {place_of(block_of(stamp)), block_of(stamp), thread_of(stamp)};
    if (was_atomic || !other.is_followed()) return true;
    const unsigned time = time_of(stamp);
    return time < live(other.state().released) || time < live(other.block_state().released) ||
           time < live(other.block_state().warp_released[other.thread / 32]);
}

// For each pair of sites, only reports from a lower thread than before are kept. So racing kernels fill no log.
INLINE bool is_worth_reporting(Word stamp, Word other_stamp, Distance distance) {
    const Word key = (stamp & SITE_MASK) << 32 | (other_stamp & SITE_MASK) << 2 | distance;
    const Word rank = ~(stamp >> THREAD_SHIFT);
    const unsigned hash = key * 0x9E3779B97F4A7C15 >> 40;
#pragma unroll 1
    for (unsigned step = 0; step < 32; ++step) {
        Pair& pair = setup.results->pairs[(hash + step) % PAIRS];
        Word found = live(pair.key);
        if (!found) found = atomicCAS(&pair.key, 0, key);
        if (!found || found == key) return live(pair.lowest) < rank && atomicMax(&pair.lowest, rank) < rank;
    }
    return true;
}

struct Access {
    Word stamp, address, offset;
    bool is_shared;
};

// A read of shared memory that nothing wrote has no other stamp.
INLINE void report(const Access& access, Word other_stamp, Distance distance) {
    if (!is_worth_reporting(access.stamp, other_stamp, distance) || live(setup.results->count) > REPORTS) return;
    const unsigned number = atomicAdd(&setup.results->count, 1);
    if (number >= REPORTS) return;
    setup.results->reports[number] = {access.stamp, other_stamp, access.address, access.offset, distance, access.is_shared};
}

// Two stamps are enough: whoever comes next is at least as far from one of them as from any that was dropped.
INLINE void join(Who me, Word stamp, Recent& recent) {
    const Word previous = atomicExch(&recent.last, stamp);
    const Distance distance = distance_to(me, previous);
    if (distance == ORDERED) return;
    // On a GPU many threads come here at once. One that loses tries again only if its stamp is from further away.
    Word kept = live(recent.other);
#pragma unroll 1
    for (unsigned has_lost = 0; distance >= distance_to(me, kept) + has_lost; has_lost = 1) {
        const Word found = atomicCAS(&recent.other, kept, previous);
        if (found == kept) return;
        kept = found;
    }
}

INLINE void touch(Who me, const Access& access, Kind kind, const Region& region, Word cell) {
    Recent* const reads = region.reads ? region.reads + cell : nullptr;
    Recent* const atomics = region.atomics ? region.atomics + cell : nullptr;
    bool is_unwritten = access.is_shared && (kind == LOAD || kind == ATOMIC);
    if (is_unwritten && atomics) is_unwritten = !live(atomics->last);

    Recent* const own_kind = kind == STORE ? nullptr : kind == LOAD ? reads : atomics;
    if (own_kind) join(me, access.stamp, *own_kind);
    const Word write = kind == STORE ? atomicExch(region.writes + cell, access.stamp) : live(region.writes[cell]);

    // The last write, two reads and two atomics. A loop keeps the code short.
    const bool meets_reads = reads && kind != LOAD, meets_atomics = atomics && (kind == LOAD || kind == STORE);
    const int end = meets_atomics ? 5 : meets_reads ? 3 : 1;
#pragma unroll 1
    for (int which = 0; which < end; ++which) {
        const bool is_atomic = which >= 3;
        if (which && !is_atomic && !meets_reads) continue;
        Recent* const recent = is_atomic ? atomics : reads;
        const Word other = !which ? write : which % 2 ? live(recent->last) : live(recent->other);
        const Distance distance = distance_to(me, other);
        const bool needs_clusters_barrier = access.is_shared && distance == BLOCKS;
        if (distance != ORDERED && !needs_clusters_barrier && may_be_fenced(me, other, is_atomic))
            setup.results->trusted_a_fence = 1;
        else if (distance != ORDERED || (!which && is_unwritten && !write))
            report(access, other, distance);
    }
}

INLINE unsigned in_queue(unsigned queue, unsigned group) { return queue << QUEUE_SHIFT | min(group, LAST_GROUP); }

INLINE unsigned time_now(Who me, unsigned what) {
    if (!me.is_followed()) return 0;
    return what & IS_COPY ? in_queue(COPIES, me.state().committed[COPIES]) : me.state().time;
}

// `what` has the low bits of the stamp, and then two for the kind and the rest for the size in bytes.
INLINE void watch(Who me, unsigned what, unsigned time, Access access, const Region& region, Word first_cell) {
    if (me.is_followed()) me.state().last_access = what & SITE_MASK;
    access.stamp = Word(me.block) << BLOCK_SHIFT | Word(me.thread) << THREAD_SHIFT |
                   Word(min(time, LAST_TIME)) << TIME_SHIFT | (what & (SITE_MASK | IS_COPY));
    const Kind kind = Kind(what >> TIME_SHIFT & 3);
    const unsigned size = what >> (TIME_SHIFT + 2), cell_bytes = 1u << region.cell_shift;
#pragma unroll 1
    for (unsigned done = 0; done < size && access.address - region.start < region.size; done += cell_bytes) {
        touch(me, access, kind, region, first_cell + ((access.address - region.start) >> region.cell_shift));
        access.address += cell_bytes;
        access.offset += cell_bytes;
    }
}

// A first run only counts the calls, to learn how many blocks can be followed in good time.
INLINE bool only_counts(Who me, unsigned calls = 1) {
    if (!setup.only_counts) return false;
    if (me.is_followed()) me.state().calls += calls;
    return true;
}

// The block's place, which each other hook is given. -2 tells the thread to exit.
HOOK int __kl_place() {
    const int place = place_of(own_block());
    return place < 0 && setup.skips_others ? -2 : place;
}

// `owner` is the place of the block whose memory it is. `offset` counts from the start of the variable, for the report.
static __device__ __noinline__ void watch_shared(int place, int owner, unsigned what, unsigned time, unsigned address,
                                                 unsigned offset) {
    const Word cells = setup.shared.size >> setup.shared.cell_shift;
    const unsigned in_own_block = address & 0xffffff;  // in a cluster, the bits above hold the block's rank
    watch(who_at(place), what, time, {0, in_own_block, offset, true}, setup.shared, owner * cells);
}

HOOK void __kl_shared(int place, unsigned what, unsigned address, unsigned offset) {
    const Who me = who_at(place);
    if (!only_counts(me)) watch_shared(place, place, what, time_now(me, what), address, offset);
}

HOOK void __kl_shared_of(int place, unsigned what, unsigned address, unsigned offset, unsigned rank) {
    const Who me = who_at(place);
    if (only_counts(me) || rank >= cluster_size()) return;
    if (rank != me.rank()) {
        Thread& state = me.state();
        state.last_visit = {what & SITE_MASK, rank, state.cluster_arrivals};
        if (!state.cluster_waits) state.early_visit = state.last_visit;
    }
    watch_shared(place, place - me.rank() + rank, what, time_now(me, what), address, offset);
}

// The side of a bulk copy that is in shared memory. A load names its mbarrier, and a store gives ~0.
HOOK void __kl_bulk(int place, unsigned what, unsigned address, unsigned offset, unsigned size, unsigned mbarrier) {
    const Who me = who_at(place);
    if (only_counts(me, size / PIECE)) return;
    if (mbarrier == ~0u) {
        me.state().bulk_stores = me.state().committed[BULK_STORES] + 1;
        me.state().last_bulk_store = what & SITE_MASK;
    }
    const unsigned time = mbarrier == ~0u ? in_queue(BULK_STORES, me.state().committed[BULK_STORES])
                                          : in_queue(BULK_LOADS, begin_copy(me.channels(), key_of_mbarrier(mbarrier)));
#pragma unroll 1
    for (unsigned done = 0; done < size; done += PIECE)
        watch_shared(place, place, what, time, address + done, offset + done);
}

// A matrix that wgmma reads, as devices/cpu/warpgroups.py lays it out. A warpgroup's threads share out its pieces.
HOOK void __kl_matrix(int place, unsigned what, Word descriptor, unsigned rows, unsigned is_transposed) {
    const Who me = who_at(place);
    if (only_counts(me, 1 + rows / 64)) return;
    const unsigned start = 16 * (descriptor & 0x3fff), span = descriptor >> 62 ? 256 >> (descriptor >> 62) : PIECE;
    const unsigned leading = 16 * (descriptor >> 16 & 0x3fff), stride = 16 * (descriptor >> 32 & 0x3fff);
    const unsigned next_line = span > PIECE ? leading : stride, next_group = span > PIECE ? stride : leading;
#pragma unroll 1
    for (unsigned piece = me.thread % 128; piece < 2 * rows; piece += 128) {
        const unsigned row = piece / 2, k = piece % 16, along_rows = piece / 16 * PIECE;
        unsigned address = start;
        if (is_transposed)
            address += along_rows % span + next_line * (along_rows / span) + span * (k % 8) + next_group * (k / 8);
        else
            address += span * (row % 8) + stride * (row / 8) + piece % 2 * (span > PIECE ? PIECE : leading);
        address ^= (address >> 7) % (span / PIECE) << 4;
        watch_shared(place, place, what, in_queue(PRODUCTS, me.state().committed[PRODUCTS]), address, 0);
    }
}

HOOK void __kl_global(int place, unsigned what, Word address) {
    const Who me = who_at(place);
    if (only_counts(me)) return;
    const Region *region = setup.regions, *const end = region + setup.region_count;
#pragma unroll 1
    while (region != end && address - region->start >= region->size) ++region;
    if (region != end) {
        const Region found = *region;
        if (found.writes) watch(me, what, time_now(me, what), {0, address, 0, false}, found, 0);
    } else if ((what >> TIME_SHIFT & 3) == STORE) {
        setup.results->stored_elsewhere = 1;
    }
}

HOOK void __kl_before_barrier(int place, unsigned site) {
    const Who me = who_at(place);
    if (only_counts(me)) return;
    Thread& state = me.state();
    Block& block = me.block_state();
    const unsigned passed = state.barriers;
    atomicMax(&block.time[passed % 2], state.time + 1);
    if (atomicAdd(&block.arrivals, 1) < Word(passed) * block_size()) atomicCAS(&block.short_barrier, 0, state.last_barrier);
    const Word arrival = Word(passed + 1) << 32 | site << 10 | me.thread;
    const Word previous = atomicExch(&block.last_arrival, arrival);
    const bool is_elsewhere = previous >> 32 == arrival >> 32 && previous >> 10 != arrival >> 10;
    if (is_elsewhere && !atomicCAS(&block.mismatched[0], 0, previous)) block.mismatched[1] = arrival;
    state.last_barrier = site;
}

HOOK void __kl_after_barrier(int place) {
    const Who me = who_at(place);
    if (only_counts(me)) return;
    Thread& state = me.state();
    state.time = state.block_met = live(me.block_state().time[state.barriers % 2]);
    ++state.barriers;
}

HOOK void __kl_reach_cluster(int place) {
    const Who me = who_at(place);
    if (only_counts(me)) return;
    Thread& state = me.state();
    live(state.arrived_at[state.cluster_arrivals % 2]) = ++state.time;
    live(state.cluster_arrivals) = state.cluster_arrivals + 1;
    __threadfence();
}

HOOK void __kl_pass_cluster(int place) {
    const Who me = who_at(place);
    if (!only_counts(me)) ++me.state().cluster_waits;
}

HOOK void __kl_meet_lanes(int place, unsigned members) {
    const Who me = who_at(place);
    if (only_counts(me)) return;
    Thread& state = me.state();
    unsigned& warp_time = me.block_state().warp_time[me.thread / 32];
    atomicMax(&warp_time, state.time + 1);
    __syncwarp(members);
    const unsigned time = state.time = live(warp_time);
    if (members == ~0u) {
        state.warp_met = time;
        return;
    }
#pragma unroll 1
    for (; members; members &= members - 1) setup.lanes_met[me.number() * 32 + __ffs(members) - 1] = time;
}

// Before a fence. It publishes what the thread has done, and what others did before they met it.
HOOK void __kl_release(int place) {
    const Who me = who_at(place);
    if (only_counts(me)) return;
    Thread& state = me.state();
    atomicMax(&me.block_state().released, state.block_met);
    atomicMax(&me.block_state().warp_released[me.thread / 32], setup.lanes_met ? state.time : state.warp_met);
#pragma unroll 1
    for (unsigned warp = 0; IS_ASYNC && setup.channels && warp < 32; ++warp)
        atomicMax(&me.block_state().warp_released[warp], live(me.channels().of_warp[me.thread / 32].known[warp]));
    live(state.released) = ++state.time;
    __threadfence();
}

HOOK void __kl_acquire(int place) { live(setup.blocks[place].acquired) = 1; }

HOOK void __kl_commit(int place, unsigned queue) { ++who_at(place).state().committed[queue]; }

HOOK void __kl_wait_for_groups(int place, unsigned queue, unsigned may_be_pending) {
    const Who me = who_at(place);
    Thread& state = me.state();
    const unsigned before = state.landed[queue];
    if (state.committed[queue] <= before + may_be_pending) return;
    const unsigned landed = live(state.landed[queue]) = state.committed[queue] - may_be_pending;
#pragma unroll 1
    for (unsigned group = landed - min(landed - before, GROUPS); group < landed; ++group)
        live(me.landed_at(queue, group)) = state.time;
}

HOOK void __kl_init_mbarrier(int place, unsigned address, unsigned count) {
    Channels& all = who_at(place).channels();
    const unsigned number = find_channel(all, key_of_mbarrier(address));
    if (number == CHANNELS) {
        setup.results->has_too_many_channels = 1;
        return;
    }
    live(all.channels[number].expected) = count;
    live(all.channels[number].arrived) = 0;
}

HOOK void __kl_reach_mbarrier(int place, unsigned address, unsigned count) {
    const Who me = who_at(place);
    if (!only_counts(me)) arrive(me.channels(), key_of_mbarrier(address), ++me.state().time, count, 0);
}

HOOK void __kl_pass_mbarrier(int place, unsigned address) {
    const Who me = who_at(place);
    if (!only_counts(me)) pass(me.channels(), key_of_mbarrier(address));
}

// __syncthreads() has two channels in turn, since a thread may reach the next before another has left this one.
INLINE unsigned key_of_numbered(Who me, unsigned number) {
    return key_of_barrier(number == BLOCKS_BARRIER ? number + me.state().barriers % 2 : number);
}

// __syncthreads() gives 0 threads. It orders the threads by itself, and here only passes on what they know.
HOOK void __kl_reach_barrier(int place, unsigned number, unsigned threads) {
    const Who me = who_at(place);
    if (!only_counts(me)) arrive(me.channels(), key_of_numbered(me, number), threads ? ++me.state().time : 0, 1, threads);
}

HOOK void __kl_pass_barrier(int place, unsigned number) {
    const Who me = who_at(place);
    if (only_counts(me)) return;
    pass(me.channels(), key_of_numbered(me, number));
    if (live(me.channels().used) > CHANNELS) setup.results->has_too_many_channels = 1;
}

// It is never launched. The compiler would drop functions that no kernel calls.
extern "C" __global__ void hooks(int* place, unsigned a, unsigned b, unsigned c, Word address) {
    __kl_shared(*place, a, b, c);
    __kl_shared_of(*place, a, b, c, a + b);
    __kl_reach_cluster(*place);
    __kl_pass_cluster(*place);
    __kl_global(*place, a, address);
    __kl_before_barrier(*place, a);
    __kl_after_barrier(*place);
    __kl_meet_lanes(*place, a);
    __kl_release(*place);
    __kl_acquire(*place);
    __kl_commit(*place, a);
    __kl_wait_for_groups(*place, a, b);
    __kl_bulk(*place, a, b, c, a + b, b + c);
    __kl_matrix(*place, a, address, b, c);
    __kl_init_mbarrier(*place, a, b);
    __kl_reach_mbarrier(*place, a, b);
    __kl_pass_mbarrier(*place, a);
    __kl_reach_barrier(*place, a, b);
    __kl_pass_barrier(*place, a);
    *place = __kl_place();
}
