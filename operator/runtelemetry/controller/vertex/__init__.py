"""Creating and deleting Vertex TensorBoard instances for resources and policies."""
