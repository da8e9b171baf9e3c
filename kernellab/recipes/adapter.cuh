// Finds the types in a handler's signature, and passes each argument in the way that it is declared.

template <class T> struct kl_bare { typedef T type; };
template <class T> struct kl_bare<const T> : kl_bare<T> {};
template <class T> struct kl_bare<volatile T> : kl_bare<T> {};
template <class T> struct kl_bare<const volatile T> : kl_bare<T> {};
template <class T> struct kl_bare<T&> : kl_bare<T> {};
template <class T> struct kl_bare<T*> : kl_bare<T> {};

template <class A, class... Rest> struct kl_list { typedef A first; typedef kl_list<Rest..., char> rest; };
// The result's type, and then the parameters'.
template <class R, class... A> __device__ kl_list<R, A...> kl_types_of(R (*)(A...));

template <class T> struct kl_argument {
    T& value;
    __device__ operator T&() const { return value; }
    __device__ operator T*() const { return &value; }
};
