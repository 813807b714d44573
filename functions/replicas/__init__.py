"""`parallel`: one op whose graph runs once on each device, and the collectives that join those runs."""
