site_name: hpcxai
site_description: Find the parts of a turbulent flow that drive its evolution
strict: true
use_directory_urls: false  # So that site/index.html opens without a server.
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Overview: index.md
  - Install: install.md
  - Tutorials:
      - A channel: tutorial-channel.md
      - A measured jet: tutorial-jet.md
      - Your own data: own-data.md
      - Your own model: own-model.md
  - Guides:
      - Running a study: studies.md
      - Running on a cluster: cluster.md
      - The report: report.md
      - Export: export.md
      - Python: python.md
  - Results:
      - The channel study: channel.md
      - The jet study: jet.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Methods: methods.md
      - Settings: settings.md
      - Python API: api.md
      - The run folder: files.md
      - Channel formats: import.md
      - PIV formats: piv-formats.md
      - Limits: limits.md
  - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # No web fonts: the manual reads offline.
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [manual.css]

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: [!relative $config_dir]
      check_paths: true

hooks:
  - docs/make_api.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
