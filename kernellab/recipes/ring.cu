// The ring's kernel. It follows the user's source, after the types and KL_ macros for its handler.

// In mapped memory. Heads count what was put into a queue, and tails what was taken out.
struct kl_Control {
    unsigned long long active, should_terminate, input_head, output_tail;  // the host writes these
    unsigned long long gap[12];
    unsigned long long has_terminated, messages_processed, input_tail, output_head;
};

static __device__ unsigned long long kl_acquire(const unsigned long long* address) {
    unsigned long long value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

static __device__ void kl_publish(unsigned long long* address, unsigned long long value) {
    *(volatile unsigned long long*)address = value;
}

static __device__ unsigned long long kl_nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return __shfl_sync(~0u, now, 0);
}

// The warp copies items together, so that one trip over the bus carries many.
template <class Word, class T>
static __device__ void kl_copy_as(T* to, const T* from, unsigned count) {
    for (unsigned i = threadIdx.x; i < count * (sizeof(T) / sizeof(Word)); i += 32)
        ((volatile Word*)to)[i] = ((const volatile Word*)from)[i];
    __syncwarp();
}

template <class T>
static __device__ void kl_copy(T* to, const T* from, unsigned count) {
    if (sizeof(T) % 4) kl_copy_as<unsigned char>(to, from, count);
    else kl_copy_as<unsigned>(to, from, count);
}

template <class T> constexpr unsigned kl_batch = sizeof(T) > 16384 / 128 ? 16384 / sizeof(T) : 128;

// One warp. It leaves when told to, or after `idle_ns` with nothing that it can do.
extern "C" __global__ void kl_ring(void* control_block, const void* inbox, void* outbox, void* user_state,
                                   unsigned long long capacity, unsigned long long idle_ns) {
    kl_Control* control = (kl_Control*)control_block;
    constexpr unsigned batch = kl_batch<kl_Message> < kl_batch<kl_Reply> ? kl_batch<kl_Message> : kl_batch<kl_Reply>;
    __shared__ __align__(16) unsigned char in_bytes[batch * sizeof(kl_Message)], out_bytes[batch * sizeof(kl_Reply)];
    kl_Message* in = (kl_Message*)in_bytes;
    kl_Reply* out = (kl_Reply*)out_bytes;
    unsigned long long done = kl_acquire(&control->input_tail), slot = done % capacity, busy_at = kl_nanoseconds();

    for (bool is_leaving = false;;) {
        const unsigned long long word = threadIdx.x < 4 ? kl_acquire(&control->active + threadIdx.x) : 0;
        if (__shfl_sync(~0u, word, 1)) break;
        const unsigned long long waiting = __shfl_sync(~0u, word, 0) ? __shfl_sync(~0u, word, 2) - done : 0;
        const unsigned long long room = KL_REPLIES ? capacity - (done - __shfl_sync(~0u, word, 3)) : capacity;
        const unsigned count = min(min(waiting, room), min(capacity - slot, (unsigned long long)batch));
        __syncwarp();
        if (!count) {
            if (is_leaving) break;
            // Say so, and look once more: either this sees a new message, or its sender sees this.
            if ((is_leaving = kl_nanoseconds() - busy_at > idle_ns)) {
                if (!threadIdx.x) kl_publish(&control->has_terminated, KL_DECIDING);
                __threadfence_system();
                __syncwarp();
            }
            continue;
        }
        if (is_leaving && !threadIdx.x) kl_publish(&control->has_terminated, 0);
        is_leaving = false;

        kl_copy(in, (const kl_Message*)inbox + slot, count);
        for (unsigned i = 0; !threadIdx.x && i < count; ++i) {
            memset(out + i, 0, sizeof *out);
            KL_HANDLE(in[i], out[i], *(kl_State*)user_state);
        }
        __syncwarp();
        if (KL_REPLIES) kl_copy((kl_Reply*)outbox + slot, out, count);
        done += count;
        slot = slot + count == capacity ? 0 : slot + count;
        asm volatile("fence.acq_rel.sys;" ::: "memory");
        __syncwarp();
        if (threadIdx.x < 2 + KL_REPLIES) kl_publish(&control->messages_processed + threadIdx.x, done);
        busy_at = kl_nanoseconds();
    }
    __syncwarp();
    __threadfence_system();
    if (!threadIdx.x) kl_publish(&control->has_terminated, 1);
}

// Never launched. Its signature tells Python the handler's types.
extern "C" __global__ void kl_signature(kl_Message* message, kl_Reply* reply, kl_State* state) {}
