"""Translates a verified ONNX graph into C99, for one row at a time."""
