"""How the training is doing: curves from the console, the latest values, and a verdict on its health."""
