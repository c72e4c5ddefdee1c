# `make docs` builds the site. It needs no server and no network to read.
site_name: slca_sim
site_dir: build/site
use_directory_urls: false
strict: true

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/tools/pages.py
  - docs/tools/reference.py
  - docs/tools/equations.py
  - docs/tools/offline_search.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [docs/tools/style.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/tools/field_comments.py]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            # The second are for the package's own use.
            filters: ["!^_", "!^(apply|check|extended|geometry|invert)$"]
            inherited_members: true
            line_length: 110
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

# Paths are those of the repository. docs/tools/reference.py writes the pages in reference/.
nav:
  - Home: README.md
  - Start here:
      - Tutorial: docs/tutorial.md
      - docs/model.md
      - docs/coming-from.md
      - examples/README.md
  - Simulate:
      - docs/data.md
      - docs/simulating.md
      - docs/conditions.md
      - docs/own-models.md
      - docs/spikes.md
      - docs/files.md
  - Look and measure:
      - docs/viewer.md
      - docs/figures.md
      - docs/convergence.md
      - docs/adversarial.md
      - docs/evaluating.md
  - Learn:
      - docs/learning.md
      - docs/hierarchies.md
      - docs/gradients.md
  - Scale up:
      - docs/commands.md
      - docs/studies.md
      - docs/backends.md
      - docs/gpu.md
      - docs/api.md
  - Results:
      - Speed: docs/results/performance.md
      - Hierarchies: docs/results/hierarchies.md
      - Convergence: docs/results/convergence.md
      - Thresholds: docs/results/thresholds.md
      - Spikes and bits: docs/results/spikes.md
      - Learning: docs/results/learning.md
      - Attacks: docs/results/attacks.md
      - Inpainting: docs/results/inpainting.md
      - Other tools: docs/results/agreement.md
  - Reference:
      - docs/glossary.md
      - reference/slca_sim.md
      - reference/analysis.md
      - reference/plots.md
      - reference/adapters.md
      - reference/commands.md
      - docs/recipes.md
      - docs/study-files.md
      - docs/numerics.md
      - docs/reading.md
      - docs/formats.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/extending.md
      - docs/derivation.md
      - slca_sim/data/shipped/README.md
