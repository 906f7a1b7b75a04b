site_name: ranvier
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Guides:
      - compositions.md
      - building.md
      - memory.md
      - pytorch.md
      - analog.md
      - sweeps.md
      - particles.md
      - rules.md
      - search.md
  - porting.md
  - files.md
  - performance.md
  - architecture.md
  - extending.md
  - Reference:
      - api/ranvier.md
      - api/analog.md
      - api/particles.md
      - api/rules.md
      - api/search.md
