"""Finding, making and stepping environments. Nothing here imports torch."""
