# The stock image: any of the four services, and the base of an operator's own image.
#
#   docker build -t towline:0.2.0 .
ARG PYTHON_IMAGE=python:3.13.11-slim

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY libs libs
COPY services services
# helm, for `towline.helm`, comes from the base image's PATH or else from conda-forge. With
# --build-arg HELM=no the image is 64 MB smaller, and its build needs no conda-forge.
ARG HELM=yes
# Crossplane compositions run on this image as it is, so it has the extras for their functions.
# The versions are those that the tests run on. What only the sandbox and `towline dev` use goes.
RUN python -m venv --without-pip /opt/towline \
    && pip --python /opt/towline/bin/python install --no-cache-dir --constraint requirements-dev.txt \
        ".[functions,gotemplate,kcl]" \
    && if [ "$HELM" != no ]; then /opt/towline/bin/python -c \
        "import shutil, towline.sandbox as s; shutil.copy(s.find_binary('helm'), '/opt/towline/bin')"; fi \
    && pip --python /opt/towline/bin/python uninstall --yes \
        anyio docker filelock py-rattler python-dotenv testcontainers watchfiles wrapt

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/towline /opt/towline
ENV PATH=/opt/towline/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
RUN useradd --uid 65532 --no-create-home --home-dir /tmp towline
WORKDIR /app
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["towline"]
CMD ["--help"]
