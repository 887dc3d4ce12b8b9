"""Take experience from a source, update, and fire events. It imports no algorithm."""
