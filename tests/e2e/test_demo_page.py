from urllib.parse import urlsplit

import pytest
from tensorboard.summary import Writer

from dev.node.page import open_page
from dev.tensorboard import TensorBoard


@pytest.fixture
def _on_the_nodes_network():
    """Overrides the usual fixture: this test is a browser on the host."""


def test_the_page_of_a_kept_demo_shows_curves_outside_the_node(node, tmp_path):
    writer = Writer(str(tmp_path))
    writer.add_scalar("loss", 0.5, 3)
    writer.close()
    (events,) = tmp_path.iterdir()
    with node.network():
        minio = node.minio
        bucket = minio.new_bucket()
        minio.client.put_object(Bucket=bucket, Key=f"team/run/{events.name}", Body=events.read_bytes())
    page = TensorBoard(urlsplit(open_page(node, f"s3://{bucket}/team")).port)
    assert page.steps_through(3, "run") == [3]
