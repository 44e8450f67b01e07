# The eight images. `casulo images build` runs this once for each size; all but the labels is shared.
ARG BASE=debian:bookworm-slim
FROM $BASE
USER root

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash ca-certificates curl g++ gcc git less libc6-dev libstdc++6 make procps \
      python3 python3-pip python3-venv sudo tini unzip xz-utils \
 && apt-get clean

# The building host's Node, or nothing where that one is a distribution's and cannot run without its packages.
COPY node /opt/node
COPY set-up /tmp/set-up
RUN bash /tmp/set-up && rm /tmp/set-up

ENV LANG=C.UTF-8
WORKDIR /workspace

ARG SIZE
ARG CPUS
ARG MEMORY_BYTES
ARG INPUTS
ARG OWN_BASE
LABEL casulo.size=$SIZE casulo.cpus=$CPUS casulo.memory-bytes=$MEMORY_BYTES \
      casulo.inputs=$INPUTS casulo.base=$OWN_BASE
