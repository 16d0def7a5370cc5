"""Vertex AI TensorBoard, as far as the controller and the agent both need it: calls, ids and instances."""
