# Installs requirements.txt with the builds for the machine that will run the image:
#
#   docker build --build-arg SMARTINSTALL_MACHINE=h100 --build-arg SMARTINSTALL_DRIVER=550 .
#
# The build context holds requirements.txt and a checkout of smartinstall in ./smartinstall.
# Any base with Python 3.10 or later and venv will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS tool
COPY smartinstall /source
RUN python3 -m venv /opt/smartinstall && /opt/smartinstall/bin/pip install --no-cache-dir /source

FROM ${BASE}
# Left empty, a CUDA or ROCm base image sets the target, and any other gets the CPU build.
ARG SMARTINSTALL_MACHINE
ARG SMARTINSTALL_DRIVER
ARG SMARTINSTALL_MIRROR
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /app
COPY requirements.txt .
# Mounted for this step only, so that nothing of smartinstall stays in the image.
RUN --mount=type=bind,from=tool,source=/opt/smartinstall,target=/opt/smartinstall \
    /opt/smartinstall/bin/smartinstall -r requirements.txt --python /opt/venv --no-cache-dir
