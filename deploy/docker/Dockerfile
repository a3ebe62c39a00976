# From the top of the checkout:
#
#   docker build -f deploy/docker/Dockerfile -t lockstep .
#   docker build -f deploy/docker/Dockerfile -t lockstep:cuda . \
#     --build-arg BUILDER=nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04 \
#     --build-arg RUNTIME=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04
ARG BUILDER=debian:12-slim
ARG RUNTIME=debian:12-slim

FROM ${BUILDER} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.cache/lockstep \
    ./dev package && mkdir /opt/lockstep && \
    tar --extract --file dist/lockstep-*.tar.gz --directory /opt/lockstep --strip-components=1

FROM ${RUNTIME}
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && \
    rm -r /var/lib/apt/lists && \
    useradd --uid 10001 --create-home --home-dir /var/lib/lockstep lockstep
COPY --from=build /opt/lockstep /opt/lockstep
ENV PATH=/opt/lockstep/bin:${PATH}
USER 10001
WORKDIR /var/lib/lockstep
EXPOSE 7117 7118
ENTRYPOINT ["lockstep"]
