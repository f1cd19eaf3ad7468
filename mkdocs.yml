site_name: keras-ctr
site_dir: build/site
exclude_docs: |
  *.py
  *.dot
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]
markdown_extensions:
  - admonition
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/call_arguments.py]
            filters:  # Keras, TensorFlow or the package itself calls these.
              - "!^(_|on_|compute_|from_config|get_config)"
              - "!^(build|call|read|arrange|folds|like|reduce|record|project|stepper|run|embed|terms|mlp)$"
              - "!^(outline|input_spec|only|without|describe|training_times|raw_columns|first_layer|remember)$"
            members_order: __all__
            merge_init_into_class: true
            inherited_members: [__init__]
            separate_signature: true
            show_signature_annotations: false
            show_bases: false
            show_source: false
            show_root_toc_entry: false
            docstring_section_style: list
            line_length: 90
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
nav:
  - index.md
  - Tutorials: [tutorials/table.md, tutorials/events.md, tutorials/behavior.md, tutorials/custom.md, from-deepctr.md]
  - Data: [files.md, features.md, event-logs.md, behavior.md]
  - Training: [training.md, recommending.md, several-labels.md, gpu.md, scale.md]
  - Models: [models.md, layers.md, drn.md, retrieval.md]
  - Measuring: [explaining.md, off-policy.md, accuracy.md, speed.md]
  - Shipping: [serving.md, after-launch.md]
  - Reference:
      - command-line.md
      - reference/training.md
      - reference/data.md
      - reference/layers.md
      - reference/models.md
      - reference/evaluation.md
      - reference/export.md
      - reference/agents.md
      - glossary.md
      - architecture.md
