"""The one way to start, talk to, stop and watch a child process."""
