"""What the controller holds in memory: the pods, and the resources that report on them."""
