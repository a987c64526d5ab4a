# An operator's image: the stock image, the operator's folder at /app, and its requirements.txt if
# it has one. The build context is the folder that holds the operator's file:
#
#   docker build -f deploy/operator.Dockerfile -t shop:1.0.0 examples/01_web_app
ARG TOWLINE_IMAGE=towline:0.2.0
FROM ${TOWLINE_IMAGE}

USER 0
WORKDIR /app
COPY --chown=65532:65532 . .
RUN if [ -f requirements.txt ]; then \
        pip --python /opt/towline/bin/python install --no-cache-dir --requirement requirements.txt; \
    fi
USER 65532:65532
