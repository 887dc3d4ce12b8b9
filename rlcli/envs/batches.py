"""Reading the batches that a vector env returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcli.envs.frames import EnvFaultError
from rlcli.spaces import as_array


def info_values(info: Mapping[str, Any], keys: Sequence[str], rows: np.ndarray) -> np.ndarray:
    """[rows, keys], with NaN for what Gymnasium's `_key` flags say that an env did not give."""
    values = np.full((len(rows), len(keys)), np.nan)
    for number, key in enumerate(keys):
        if info.get(key) is not None:
            given = as_array(info[f"_{key}"])[rows] if f"_{key}" in info else True
            try:
                batch = as_array(info[key])
                own = batch[rows].reshape(len(rows)) if batch.ndim else batch  # or one for all envs
                values[:, number] = np.where(given, own.astype(float), np.nan)
            except (IndexError, TypeError, ValueError):
                problem = f'info["{key}"] is not a number for each env'
                raise EnvFaultError(int(rows[0]), problem) from None
    return values
