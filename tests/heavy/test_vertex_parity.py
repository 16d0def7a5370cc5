"""Needs TensorFlow, which it installs with Google's uploader into an environment of their own."""

import subprocess

from testkit.event_logs import write_every_kind
from testkit.official_uploader import contents, google, peer_python, run_agent, run_peer

WRITE_WITH_TENSORFLOW = """
import sys
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

@tf.function
def layer(x):
    return x * tf.constant([1.5] * 1000)

with tf.summary.create_file_writer(sys.argv[1]).as_default():
    hparams.hparams({"rate": 0.1, "optimizer": "adam"})
    tf.summary.graph(layer.get_concrete_function(tf.TensorSpec([1000])).graph)
    for step in (0, 1, 2, 1):
        tf.summary.scalar("loss", [0.1, float("nan"), float("inf")][step], step)
        tf.summary.histogram("weights", tf.random.normal([100]), step)
        tf.summary.text("note", [["a", "b"], ["c", "é"]], step)
        tf.summary.image("pictures", tf.random.uniform([2, 4, 4, 3]), step)
        tf.summary.audio("sound", tf.zeros([1, 10, 1]), 8000, step)
"""


def test_the_fake_holds_from_us_all_that_it_holds_from_the_official_uploader(tmp_path):
    write_every_kind(tmp_path)
    subprocess.run([peer_python(), "-c", WRITE_WITH_TENSORFLOW, tmp_path / "tensorflow"], check=True)

    def after(run):
        with google() as (fake, objects):
            run(fake, tmp_path)
            page = {
                name.rpartition("/")[2]: getattr(each, "schema_title", "")
                for name, each in fake.metadata.resources.items()
            }
            return contents(fake, objects), page

    (theirs, their_page), (ours, our_page) = after(run_peer), after(run_agent)

    plugins = {plugin for (_, plugin, _), _ in theirs.values()}
    assert plugins == {"scalars", "histograms", "text", "hparams", "images", "graphs", "profile"}
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        assert ours[key] == expected, key
    assert our_page == their_page
