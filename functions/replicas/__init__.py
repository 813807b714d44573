"""`parallel`: a function run once on each device, and the collectives that join those runs."""
