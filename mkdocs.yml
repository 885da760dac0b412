site_name: probclust
site_description: Clustering as generative models in JAX
site_dir: build/manual
use_directory_urls: false  # so that it can be read from the files, without a server

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host; Pygments highlights at build time
  navigation_depth: 2
extra_css: [assets/manual.css]

exclude_docs: tools/
not_in_nav: |
  /inference/
  /models/
  /notebooks/
hooks: [docs/tools/hooks.py]
watch: [probclust, notebooks]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warnings: false}  # one entry may describe several arguments
            docstring_section_style: list
            extensions: [docs/tools/signatures.py]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Start:
      - models.md
      - notebooks.md
      - translations.md
      - limits.md
  - Fit:
      - fitting.md
      - tables.md
      - topics.md
      - networks.md
      - images.md
      - classical.md
      - posteriors.md
      - scale.md
  - Judge:
      - selection.md
      - checks.md
      - validation.md
  - Use:
      - reports.md
      - plots.md
      - saving.md
      - command-line.md
      - scikit-learn.md
  - Extend:
      - families.md
      - engines.md
  - Inside:
      - numerics.md
      - benchmarks.md
      - architecture.md
  - API reference:
      - reference/api.md
      - reference/models.md
      - reference/families.md
      - reference/inference.md
      - reference/results.md
      - reference/selection.md
      - reference/classical.md
      - reference/metrics.md
      - reference/plot.md
      - reference/sklearn.md
      - reference/testing.md
