"""Control flow as ops whose attributes are graphs, so that a branch or a loop body is traced once."""
