# The algorithm's first head that serves the action space. It takes that head's settings.
_target_: auto
