"""The op behind `parallel`, whose graph runs once on each device."""
