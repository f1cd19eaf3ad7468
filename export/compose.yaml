# Serves ./models/ctr, or the folder of versions in MODEL_DIR, and follows changes to config/models.config.
services:
  serving:
    image: tensorflow/serving:${SERVING_TAG:-2.20.0}
    command:
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=5
      - --allow_version_labels_for_unavailable_models=true
      # Read "Server batching" in README.md before you add these two.
      # - --enable_batching=true
      # - --batching_parameters_file=/config/batching.config
    ports:
      # The server has no authentication. Put a gateway in front before you open this to a network.
      - 127.0.0.1:8501:8501
    volumes:
      - ${MODEL_DIR:-./models/ctr}:/models/ctr:ro
      # The folder and not the file, which editors replace and a file mount would not follow.
      - ./config:/config:ro
    restart: unless-stopped
