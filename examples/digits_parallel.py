"""Train the network of digits.py with each batch split over every device, in one process or several.

    JAX_NUM_CPU_DEVICES=4 python examples/digits_parallel.py
    examples/launch_local.sh 2 python examples/digits_parallel.py --checkpoint digits.safetensors

With --checkpoint, a job that is started again goes on from the last epoch that it finished.
"""

import argparse
import functools
import os

import digits
import numpy as np

import tracer
from tracer import distributed


@functools.partial(tracer.parallel, in_axes=(None, 0, 0, None), out_axes=None)
def step(params, images, labels, rate):
    """Each replica takes the gradient on its own images, and all descend along the mean."""
    value, gradients = tracer.pmean(tracer.value_and_grad(digits.loss)(params, images, labels))
    pairs = zip(params, gradients, strict=True)
    return [{name: layer[name] - rate * gradient[name] for name in layer} for layer, gradient in pairs], value


def last_state(checkpoint):
    """Only process 0 reads the checkpoint, so the others need not share its disk."""
    state = {"epoch": 0, "params": digits.init_params()}
    if distributed.process_index() == 0 and checkpoint and os.path.exists(checkpoint):
        state = tracer.load(checkpoint)
    return distributed.publish(state)


def train(data, epochs=40, batch_size=40, rate=0.5, checkpoint=None):
    """Yield the number, the parameters and the mean loss of each epoch that is left to do."""
    shares = distributed.process_count(), len(tracer.devices(local=True))
    if batch_size % np.prod(shares) or len(data.labels) % batch_size:
        raise ValueError(f"the batch size must divide {len(data.labels)} and be a multiple of {np.prod(shares)}")
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(data.labels)) for _ in range(epochs)]
    state = last_state(checkpoint)
    params = tracer.to_device(state["params"])
    for epoch in range(state["epoch"], epochs):
        values = []
        for batch in orders[epoch].reshape(-1, batch_size):
            rows = batch.reshape(*shares, -1)[distributed.process_index()]
            params, value = step(params, data.images[rows], data.labels[rows], rate * (1 - epoch / epochs))
            values.append(float(value))
        if checkpoint:
            distributed.save(checkpoint, {"epoch": epoch + 1, "params": params})
        yield epoch + 1, [{name: np.asarray(x) for name, x in layer.items()} for layer in params], np.mean(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=40)
    parser.add_argument("--checkpoint", help="a local file to write after each epoch, and to resume from")
    options = parser.parse_args()
    if "TRACER_COORDINATOR_ADDRESS" in os.environ:
        distributed.initialize()
    training, held_out = digits.load_data()
    say = print if distributed.process_index() == 0 else lambda _: None
    say(f"devices: {len(tracer.devices())}, processes: {distributed.process_count()}")
    for epoch, params, loss in train(training, options.epochs, options.batch_size, checkpoint=options.checkpoint):
        say(f"epoch {epoch:3}   loss {loss:.12f}   held-out accuracy {digits.accuracy(params, *held_out):.1%}")


if __name__ == "__main__":
    main()
