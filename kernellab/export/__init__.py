"""Launchers in C and C++, for a kernel that leaves the notebook."""
