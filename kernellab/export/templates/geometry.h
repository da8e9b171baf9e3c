    const int64_t kl_block[3] = { {{- launcher.block | join(", ") -}} };
    const int64_t kl_grid[3] = { {{- launcher.grid | join(", ") -}} };
    const int64_t kl_shared = {{ launcher.shared }};
