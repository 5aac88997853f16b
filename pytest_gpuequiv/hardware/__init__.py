"""Arch names and load rules, devices, the driver, vendor profiles, and reading binaries."""
