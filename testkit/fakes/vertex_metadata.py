"""The Metadata service of the fake Vertex AI: what the console's Experiments page is drawn from."""

import re

from grpc import StatusCode

from runtelemetry.vertex.sdk import message
from testkit.fakes.vertex_tensorboard import finished, numbered, require


class MetadataService:
    def __init__(self):
        self.resources = {}  # stores, contexts and artifacts, by full name
        self.artifacts_of = {}  # by context name

    def find(self, name):
        require(numbered(name) in self.resources, f"{name} is not found.", StatusCode.NOT_FOUND)
        return self.resources[numbered(name)]

    def get(self, request):
        return self.find(request.name)

    get_metadata_store = get_context = get_artifact = get_execution = get

    def create_metadata_store(self, request):
        store = request.metadata_store
        self._keep(store, f"{numbered(request.parent)}/metadataStores", request.metadata_store_id)
        return finished(f"{store.name}/operations/1", store)

    def create_context(self, request):
        require(len(request.context_id) >= 4, "A context's id has 4 to 128 characters.")
        return self._keep(request.context, f"{self.find(request.parent).name}/contexts", request.context_id)

    def create_artifact(self, request):
        return self._keep(
            request.artifact, f"{self.find(request.parent).name}/artifacts", request.artifact_id
        )

    def update_context(self, request):
        context = self.find(request.context.name)
        context.metadata.MergeFrom(request.context.metadata)
        return context

    def add_context_children(self, request):
        parent = self.find(request.context).name
        for child in map(self.find, request.child_contexts):
            if parent not in child.parent_contexts:
                child.parent_contexts.append(parent)
        return message("AddContextChildrenResponse")()

    def add_context_artifacts_and_executions(self, request):
        names = {self.find(name).name for name in request.artifacts}
        self.artifacts_of.setdefault(self.find(request.context).name, set()).update(names)
        return message("AddContextArtifactsAndExecutionsResponse")()

    def _keep(self, resource, collection, chosen):
        require(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,127}", chosen), f"{chosen!r} is not a valid id.")
        resource.name = f"{collection}/{chosen}"
        require(resource.name not in self.resources, f"{chosen} already exists.", StatusCode.ALREADY_EXISTS)
        self.resources[resource.name] = resource
        return resource
