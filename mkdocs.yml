site_name: lanewise
site_description: A tensor compiler in pure Python, and fast operators written in it
site_dir: build/site
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  anchors: warn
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
  - index.md
  - Using it:
      - operators.md
      - fusion.md
      - nn.md
      - models.md
      - litert.md
      - quantized.md
      - tuning.md
      - ecosystem.md
      - gpus.md
      - layers.md
      - runtime.md
  - Your own kernels:
      - kernels.md
      - schedules.md
      - intrinsics.md
      - matmul.md
      - deployment.md
  - Coming from:
      - migration.md
      - tvm.md
  - Reference:
      - reference.md
      - onnx-operators.md
      - support.md
      - performance.md
      - model-performance.md
      - architecture.md
