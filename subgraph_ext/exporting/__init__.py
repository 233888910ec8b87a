"""Regions as ONNX models, for backends that hand them to another runtime."""
