"""Runs saved models without MXNet. The runtime-only wheel holds this folder (runtime_wheel.py)."""
