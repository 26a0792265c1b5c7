# Try the enforcer from a Mac, or wherever Docker runs:
#
#   docker build -t enforcer .
#   docker run --rm -it -v "$PWD:/home/agent/project" enforcer
#
# That gives a confined shell in the mounted folder. Arguments go to the enforcer:
#
#   docker run --rm enforcer doctor
#   docker run --rm enforcer run --allow-domain example.com -- curl -I https://example.com
#
# The container needs no extra privileges. It has no namespaces to give, so its kernel must have Landlock;
# `doctor` says whether it does.
FROM debian:12-slim AS build

RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev python3-venv

COPY pyproject.toml hatch_build.py constraints.txt README.md LICENSE /usr/src/enforcer/
COPY bpf /usr/src/enforcer/bpf
COPY enforcer /usr/src/enforcer/enforcer
COPY native /usr/src/enforcer/native
COPY netfilter /usr/src/enforcer/netfilter
COPY policies /usr/src/enforcer/policies
ENV ENFORCER_REQUIRE_NATIVE=1
RUN python3 -m venv /opt/enforcer \
    && /opt/enforcer/bin/pip install --no-cache-dir -c /usr/src/enforcer/constraints.txt /usr/src/enforcer

FROM debian:12-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git libseccomp2 python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY --from=build /opt/enforcer /opt/enforcer
RUN ln -s /opt/enforcer/bin/enforcer /usr/local/bin/enforcer

RUN useradd --create-home agent && install --directory --owner agent --group agent /home/agent/project
USER agent
WORKDIR /home/agent/project
ENTRYPOINT ["enforcer"]
CMD ["run", "--", "bash"]
