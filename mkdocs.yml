# Zensical builds the manual from this file: run `make docs`.
site_name: lanewise
site_description: A compiler for whole models in pure Python, with a library of fast operators
site_dir: build/site
theme:
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  invalid_links: true
  invalid_link_anchors: true
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            merge_init_into_class: true
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 88
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
nav:
  - Home: index.md
  - Models:
      - models.md
      - faster.md
      - deployment.md
      - from-onnxruntime.md
      - from-litert.md
      - examples.md
  - More on models:
      - litert.md
      - quantized.md
      - gpus.md
      - tuning.md
  - Array code:
      - operators.md
      - Compile NumPy code: fusion.md
      - nn.md
      - ecosystem.md
      - migration.md
      - layers.md
  - Your own kernels:
      - kernels.md
      - schedules.md
      - intrinsics.md
      - matmul.md
      - tvm.md
  - Reference:
      - reference.md
      - command-line.md
      - runtime.md
      - onnx-operators.md
      - formats.md
      - support.md
      - model-performance.md
      - performance.md
  - How it works:
      - architecture.md
      - internals.md
