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
            # Many constructors take the parameters that their class declares, which no signature shows.
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            # The second pattern holds internals that a release offered by accident.
            filters:
              - "!^_"
              - "!^(adopt|select|plan|history|network|states|default_state|state_for|state_in|all_states|use_rule|observe)$"
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
nav:
  - index.md
  - installing.md
  - Tutorials:
      - tutorials/cognitive_model.md
      - tutorials/crossbar.md
      - tutorials/evolution.md
  - Guides:
      - compositions.md
      - training.md
      - functions.md
      - building.md
      - integrators.md
      - scheduling.md
      - control.md
      - learning.md
      - fitting.md
      - convolution.md
      - memory.md
      - pytorch.md
      - analog.md
      - crossbars.md
      - sweeps.md
      - particles.md
      - rules.md
      - search.md
  - errors.md
  - porting.md
  - files.md
  - upgrading.md
  - performance.md
  - architecture.md
  - extending.md
  - Reference:
      - api/ranvier.md
      - api/functions.md
      - api/families.md
      - api/fitting.md
      - api/keywords.md
      - api/analog.md
      - api/particles.md
      - api/rules.md
      - api/schedules.md
      - api/search.md
