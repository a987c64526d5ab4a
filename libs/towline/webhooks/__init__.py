"""Admission, conversion and certificates as pure decisions. The services do the I/O."""
