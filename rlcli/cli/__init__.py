"""Arguments in, exit status out. Imports stay light, so that help and errors come at once."""
