# From the repository's root: docker build -f k8s/Dockerfile -t kgdist:0.4.0 .
# On Linux, torch's usual wheel brings CUDA and Triton, so this image serves CPUs and GPUs.
FROM python:3.14-slim

# Triton builds its launchers with a C compiler, and KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/kgdist
COPY . .
RUN pip install --no-cache-dir uv \
 && uv pip install --system --no-cache --compile-bytecode --constraints launch/constraints.txt ".[s3,gcs,ray,serve]" \
 && python -P -m kgdist.kernels.cpu.precompile

RUN useradd --create-home --uid 10001 kgdist
USER 10001
WORKDIR /home/kgdist
ENV PATH=/opt/kgdist/launch:$PATH RAY_USAGE_STATS_ENABLED=0
ENTRYPOINT ["kgdist"]
