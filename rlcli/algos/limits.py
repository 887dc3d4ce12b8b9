"""Upper limits on the settings that an update's length or memory grows with."""

from typing import Annotated

from msgspec import Meta

# An update is unrolled over these many steps, so they bound the time that a build takes.
ReturnSteps = Annotated[int, Meta(ge=1, le=100)]
SequenceLength = Annotated[int, Meta(ge=1, le=256)]
BurnIn = Annotated[int, Meta(ge=0, le=256)]

Fractions = Annotated[int, Meta(ge=1, le=1024)]
Ensemble = Annotated[int, Meta(ge=1, le=100)]
Epochs = Annotated[int, Meta(ge=1, le=1000)]
