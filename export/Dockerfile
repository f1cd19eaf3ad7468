# An image that holds its versions and needs no volume. Build it from this folder:
#   docker build --tag ctr-serving .
#   docker run --rm --publish 127.0.0.1:8501:8501 ctr-serving
ARG SERVING_TAG=2.20.0
FROM tensorflow/serving:${SERVING_TAG}

COPY config /config
COPY models/ctr /models/ctr

# The image's entry point opens the ports and appends these flags.
CMD ["--model_config_file=/config/models.config", "--allow_version_labels_for_unavailable_models=true"]
