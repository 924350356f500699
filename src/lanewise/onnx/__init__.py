"""ONNX Runtime's spellings, and ONNX's backend API."""
