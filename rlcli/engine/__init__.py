"""Devices, optimiser steps, and running a step eagerly, compiled or as a CUDA graph."""
