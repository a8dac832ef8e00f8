site_name: jaxlasso
theme:
  name: material
  font: false
nav:
  - Getting started: index.md
  - The models: models.md
  - Classes, counts and other losses: losses.md
  - Groups and bounds: groups-and-bounds.md
  - Choosing alpha: choosing-alpha.md
  - Inference: inference.md
  - Measured rates: rates.md
  - Solvers and accuracy: solvers.md
  - Inside JAX programs: jax.md
  - Scale: scale.md
  - Operators: operators.md
  - Moving from other libraries: moving.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
  - API: api.md
validation:
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
