#ifndef KERNELLAB_SUPPORT_1
#define KERNELLAB_SUPPORT_1
#ifdef __HIP__
#define KERNELLAB_API(name) hip##name
#else
#define KERNELLAB_API(name) cuda##name
#endif

namespace kernellab {

using Stream = KERNELLAB_API(Stream_t);
using Status = KERNELLAB_API(Error_t);

struct Error : std::runtime_error {
    explicit Error(Status code) : std::runtime_error(KERNELLAB_API(GetErrorString)(code)), status(code) {}
    Status status;
};

inline void check(Status status) {
    if (status != KERNELLAB_API(Success)) throw Error(status);
}

// Device memory that frees itself. It converts to a pointer, so it can be passed to a launcher as it is.
template <class T>
class Buffer {
  public:
    // Of zeros.
    explicit Buffer(size_t size) : size_(size) {
        if (size > SIZE_MAX / sizeof(T)) throw std::length_error("the buffer is too large");
        void* memory = nullptr;
        if (size) check(KERNELLAB_API(Malloc)(&memory, size * sizeof(T)));
        data_.reset(static_cast<T*>(memory));
        if (size) check(KERNELLAB_API(Memset)(memory, 0, size * sizeof(T)));
        check(KERNELLAB_API(StreamSynchronize)(nullptr));
    }
    explicit Buffer(const std::vector<T>& values) : Buffer(values.size()) { upload(values); }

    T* data() const { return data_.get(); }
    operator T*() const { return data(); }
    size_t size() const { return data_ ? size_ : 0; }

    // Both copies wait for all work on the device.
    void upload(const std::vector<T>& values) {
        if (values.size() != size()) throw std::length_error("the vector and the buffer differ in size");
        copy(data(), values.data());
    }
    std::vector<T> download() const {
        std::vector<T> values(size());
        copy(values.data(), data());
        return values;
    }

  private:
    void copy(T* to, const T* from) const {
        check(KERNELLAB_API(DeviceSynchronize)());
        if (size()) check(KERNELLAB_API(Memcpy)(to, from, size() * sizeof(T), KERNELLAB_API(MemcpyDefault)));
        check(KERNELLAB_API(DeviceSynchronize)());
    }
    struct Free {
        void operator()(T* memory) const { (void)KERNELLAB_API(Free)(memory); }
    };
    std::unique_ptr<T, Free> data_;
    size_t size_;
};

// The GPU's time between start and stop. The events themselves add a few microseconds.
class Timer {
  public:
    explicit Timer(Stream stream = nullptr) : stream_(stream) {}
    void start() { check(KERNELLAB_API(EventRecord)(start_.handle, stream_)); }
    // Waits for the stream, and returns microseconds.
    float stop() {
        float milliseconds;
        check(KERNELLAB_API(EventRecord)(stop_.handle, stream_));
        check(KERNELLAB_API(EventSynchronize)(stop_.handle));
        check(KERNELLAB_API(EventElapsedTime)(&milliseconds, start_.handle, stop_.handle));
        return 1000 * milliseconds;
    }

  private:
    struct Event {
        Event() { check(KERNELLAB_API(EventCreate)(&handle)); }
        ~Event() { (void)KERNELLAB_API(EventDestroy)(handle); }
        Event(const Event&) = delete;
        Event& operator=(const Event&) = delete;
        KERNELLAB_API(Event_t) handle;
    } start_, stop_;
    Stream stream_;
};

// The median of `repeats` runs in microseconds, after one that is not timed.
template <class Work>
float median_us(Stream stream, int repeats, Work work) {
    if (repeats < 1) throw std::invalid_argument("repeats must be at least 1");
    Timer timer(stream);
    std::vector<float> samples;
    work();
    while (repeats--) {
        timer.start();
        work();
        samples.push_back(timer.stop());
    }
    std::sort(samples.begin(), samples.end());
    return samples[samples.size() / 2];
}

inline int current_device() {
    int device;
    check(KERNELLAB_API(GetDevice)(&device));
    return device;
}

inline int sm_count() {
    int count;
#ifdef __HIP__
    check(hipDeviceGetAttribute(&count, hipDeviceAttributeMultiprocessorCount, current_device()));
#else
    check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, current_device()));
#endif
    return count;
}

// Lets a kernel have all the dynamic shared memory that the device has. AMD's need not ask.
inline void opt_in(const void* kernel) {
#ifdef __HIP__
    (void)kernel;
#else
    int limit;
    cudaFuncAttributes attributes;
    check(cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, current_device()));
    check(cudaFuncGetAttributes(&attributes, kernel));
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit - (int)attributes.sharedSizeBytes));
#endif
}

// Does some work once on each device.
class PerDevice {
  public:
    template <class Work>
    void once(Work work) {
        std::lock_guard<std::mutex> guard(lock_);
        const int device = current_device();
        if (std::count(done_.begin(), done_.end(), device)) return;
        work();
        done_.push_back(device);
    }

  private:
    std::mutex lock_;
    std::vector<int> done_;
};

template <size_t index, class... Types>
typename std::tuple_element<index, std::tuple<Types...>>::type parameter(void (*)(Types...));

}  // namespace kernellab
#endif
