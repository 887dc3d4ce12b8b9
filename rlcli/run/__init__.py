"""One run: build, train, resume, load and evaluate it."""
