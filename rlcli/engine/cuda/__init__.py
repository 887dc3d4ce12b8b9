"""Running a step on a GPU: transfers and CUDA graphs."""
