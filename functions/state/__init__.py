"""The journal: what a function reads, stores and calls outside itself."""
