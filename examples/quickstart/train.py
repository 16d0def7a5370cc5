"""A two-layer network learns to tell two spirals apart. Nothing here knows where its curves go."""

import os
import sys

import numpy as np
from tensorboard.summary import Writer

STEPS, BATCH, HIDDEN, MOMENTUM = 2000, 256, 64, 0.9
LEARNING_RATE = float(sys.argv[1]) if sys.argv[1:] else 0.1
random = np.random.default_rng(0)


def spirals(count):
    labels = random.integers(2, size=count)
    radius = random.uniform(0.1, 1, count)
    angle = 7 * radius + np.pi * labels + random.normal(0, 0.25, count)
    return 3 * radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), labels


weights = [random.normal(0, 1, (2, HIDDEN)), random.normal(0, 1, HIDDEN), random.normal(0, 0.05, HIDDEN)]
velocities = [np.zeros_like(weight) for weight in weights]
writer = Writer(os.getenv("RUNTELEMETRY_DIR", "runs"))

for step in range(STEPS):
    points, labels = spirals(BATCH)
    first, bias, second = weights
    hidden = np.tanh(points @ first + bias)
    logits = hidden @ second
    loss = np.mean(np.logaddexp(0, logits) - labels * logits)
    accuracy = np.mean((logits > 0) == labels)
    if loss > 100:
        raise FloatingPointError(f"the loss has diverged to {loss:.0f}")

    error = (1 / (1 + np.exp(-logits)) - labels) / BATCH
    hidden_error = np.outer(error, second) * (1 - hidden**2)
    gradients = [points.T @ hidden_error, hidden_error.sum(axis=0), hidden.T @ error]
    for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
        velocity *= MOMENTUM
        velocity -= LEARNING_RATE * gradient
        weight += velocity

    writer.add_scalar("loss", loss, step)
    writer.add_scalar("accuracy", accuracy, step)
    if (step + 1) % 500 == 0:
        print(f"step {step + 1}: loss {loss:.3f}, accuracy {accuracy:.0%}", flush=True)

writer.close()
