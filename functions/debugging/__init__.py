"""Finding where a function goes wrong, and where its time goes."""
