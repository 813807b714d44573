"""What makes a tensor act like an array in memory: layouts, views, and handles on real arrays."""
