"""Every op: its kernel, shape rule, batching rule and lowering, and the thin helpers that apply it."""
