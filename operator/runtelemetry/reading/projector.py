"""The embedding projector's config, which names the files that the projector reads."""

from collections.abc import Container
from posixpath import join, normpath
from typing import Any

from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

CONFIG_NAME = "projector_config.pbtxt"
MOST_CONFIG_BYTES = 4 * 2**20


class Projector:
    def __init__(self, folder: str, config: bytes) -> None:
        """It raises ValueError for a config that cannot be read."""
        self._folder = folder
        try:
            self._config = text_format.Parse(config, ProjectorConfig(), allow_unknown_field=True)
        except text_format.ParseError as error:
            raise ValueError(str(error)) from error

    def keys(self) -> set[str]:
        return {key for embedding in self._config.embeddings for key in self._keys_of(embedding)}

    def config_for(self, present: Container[str]) -> bytes:
        """One missing file makes the whole projector fail, so only the complete embeddings are named."""
        config = ProjectorConfig()
        config.CopyFrom(self._config)
        del config.embeddings[:]
        config.embeddings.extend(
            each for each in self._config.embeddings if all(key in present for key in self._keys_of(each))
        )
        return text_format.MessageToBytes(config)

    def _keys_of(self, embedding: Any) -> list[str]:
        paths = (embedding.tensor_path, embedding.metadata_path, embedding.bookmarks_path)
        return [normpath(join(self._folder, path)) for path in (*paths, embedding.sprite.image_path) if path]
