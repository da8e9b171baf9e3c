"""Builds the device code of a whole .cu file, leaving its host code out."""
