"""Timing and occupancy."""
