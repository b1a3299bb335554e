"""Learned policies: their file format, the pretrained policy, and ONNX export."""
