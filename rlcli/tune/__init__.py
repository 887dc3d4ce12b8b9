"""`rlcli tune`: searching for better settings."""
