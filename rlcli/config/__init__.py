"""From overrides and YAML files to plain settings. Only this and the command line know Hydra."""
