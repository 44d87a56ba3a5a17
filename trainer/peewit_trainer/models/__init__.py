"""Fits classifiers and writes them as ONNX graphs."""
