# One image for the webhook, the controller, the agent and the relay's installer.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/runtelemetry/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1

# Bytecode is compiled here, the standard library's too: the root file system is read-only in a pod,
# so every agent would otherwise compile it again at each start.
COPY requirements/image.txt /src/requirements.txt
RUN python -m compileall -q -j0 -x '/(test|tests|site-packages)/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')" \
    && python -m venv /opt/runtelemetry \
    && pip install uv==0.14.0 \
    && uv pip install --python /opt/runtelemetry --system-certs --no-cache --compile-bytecode -r /src/requirements.txt \
    && pip uninstall --yes uv

COPY pyproject.toml README.md /src/
COPY operator /src/operator
RUN pip install --no-deps /src

# A pod may run as any user, with no entry in /etc/passwd, and libraries then take the name from here.
ENV USER=runtelemetry
USER 65532:65532
ENTRYPOINT ["runtelemetry"]
