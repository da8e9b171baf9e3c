/* Integers that round as Python's do. INT64_MIN stands for "no value", as after an overflow or a division by zero. */
static inline int kl_none(int64_t a, int64_t b) { return a == INT64_MIN || b == INT64_MIN; }

static inline int64_t kl_unsigned(uint64_t a) { return a > INT64_MAX ? INT64_MIN : (int64_t)a; }

static inline int64_t kl_count(int64_t a) { return a < 0 ? INT64_MIN : a; }

static inline int64_t kl_add(int64_t a, int64_t b) {
    return kl_none(a, b) || __builtin_add_overflow(a, b, &a) ? INT64_MIN : a;
}

static inline int64_t kl_sub(int64_t a, int64_t b) {
    return kl_none(a, b) || __builtin_sub_overflow(a, b, &a) ? INT64_MIN : a;
}

static inline int64_t kl_mul(int64_t a, int64_t b) {
    return kl_none(a, b) || __builtin_mul_overflow(a, b, &a) ? INT64_MIN : a;
}

static inline int64_t kl_div(int64_t a, int64_t b) {
    return kl_none(a, b) || !b ? INT64_MIN : a / b - (a % b && (a < 0) != (b < 0));
}

static inline int64_t kl_ceil_div(int64_t a, int64_t b) {
    return kl_none(a, b) || !b ? INT64_MIN : a / b + (a % b && (a < 0) == (b < 0));
}

static inline int64_t kl_mod(int64_t a, int64_t b) {
    return kl_none(a, b) || !b ? INT64_MIN : a % b + (a % b && (a < 0) != (b < 0) ? b : 0);
}

static inline int64_t kl_pow(int64_t a, int64_t b) {
    int64_t result = kl_none(a, b) || b < 0 || b > 256 ? INT64_MIN : 1;
    while (result != INT64_MIN && b--) result = kl_mul(result, a);
    return result;
}

static inline int64_t kl_shl(int64_t a, int64_t b) { return !a && b >= 0 && b <= 256 ? 0 : kl_mul(a, kl_pow(2, b)); }

static inline int64_t kl_shr(int64_t a, int64_t b) { return kl_none(a, b) || b < 0 ? INT64_MIN : a >> (b < 63 ? b : 63); }

static inline int64_t kl_bit_and(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a & b; }

static inline int64_t kl_bit_or(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a | b; }

static inline int64_t kl_bit_xor(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a ^ b; }

static inline int64_t kl_min(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t kl_max(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a > b ? a : b; }

static inline int64_t kl_eq(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a == b; }

static inline int64_t kl_ne(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a != b; }

static inline int64_t kl_lt(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a < b; }

static inline int64_t kl_le(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a <= b; }

static inline int64_t kl_gt(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a > b; }

static inline int64_t kl_ge(int64_t a, int64_t b) { return kl_none(a, b) ? INT64_MIN : a >= b; }

static inline int64_t kl_and(int64_t a, int64_t b) { return !a || a == INT64_MIN ? a : b; }

static inline int64_t kl_or(int64_t a, int64_t b) { return a ? a : b; }

static inline int64_t kl_if(int64_t test, int64_t a, int64_t b) { return test == INT64_MIN ? test : test ? a : b; }

/* Whether the driver can be told this launch. It checks the GPU's and the kernel's own limits. */
static inline int kl_fits(const int64_t* grid, const int64_t* block, int64_t shared) {
    for (int axis = 0; axis < 3; ++axis)
        if (grid[axis] < 0 || grid[axis] > INT32_MAX || block[axis] < 1 || block[axis] > 1024) return 0;
    return shared >= 0 && shared <= INT32_MAX;
}
