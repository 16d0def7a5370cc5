"""The two resources, as pydantic models. The CRDs and the reference are generated from them."""
