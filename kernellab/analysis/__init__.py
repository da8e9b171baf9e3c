"""What a kernel did to memory: races, barriers, and the profile. Both devices feed it."""
