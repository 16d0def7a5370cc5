import keras
import numpy as np

model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
inputs = np.random.default_rng(0).random((6000, 8))
model.fit(inputs, inputs.sum(axis=1), batch_size=1, epochs=2, verbose=1)
